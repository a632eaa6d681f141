"""`harness record`."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

from conformance.cli.options import OUTPUT_FILE, make_room_for, write_output
from mock_sandbox.cli.conversation_options import conversation_options, read_options


@click.command()
@click.argument("prompts", metavar="PROMPT...", nargs=-1, required=True)
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="The transcript to write.")
@click.option("--description", default="", help="What the transcript shows.")
@conversation_options
def record(prompts: tuple[str, ...], output: Path, description: str, **options: Any) -> None:
    """Run one turn for each PROMPT, and save the session as a golden transcript with its secrets masked.

    `harness conformance --transcript FILE` replays it with no agent, model or key.
    """
    if options["resume"] or options["keep"]:
        raise click.UsageError("A transcript holds a whole session, so --resume and --keep do not apply.")
    options |= {"keep": False, "needs_anthropic_api": True}
    make_room_for(output)

    from conformance.bridge.record.recorder import TranscriptRecorder
    from conformance.bridge.transcript.files import dump_transcript
    from mock_sandbox.conversation.conversation import Conversation, converse

    recorder = TranscriptRecorder()

    async def take_turns(conversation: Conversation) -> int:
        await recorder.begin()
        codes = [await conversation.turn(prompt) for prompt in prompts]
        write_output(output, dump_transcript(await recorder.transcript(output.stem, description)))
        conversation.view.notice(f"Replay it with: harness conformance --transcript {shlex.quote(str(output))}")
        return max(codes)

    sys.exit(converse(read_options(options), take_turns, interactive=False, adapt=recorder.wrap))
