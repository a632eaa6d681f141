"""`harness run`: one turn of an agent."""

import sys
from typing import Any

import click

from mock_sandbox.cli.conversation_options import conversation_options, read_options


@click.command()
@click.argument("prompt", required=False)
@conversation_options
def run(prompt: str | None, **options: Any) -> None:
    """Run an agent on PROMPT in a sandbox. With `-`, the prompt is read from stdin.

    The answer goes to stdout and the rest to stderr. With --resume and no prompt, it only shows or applies changes.
    """
    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    only_resumes = prompt is None and options["resume"]
    if not only_resumes and not (prompt or "").strip():
        raise click.UsageError("Give a PROMPT, or - to read it from stdin.")

    from mock_sandbox.conversation.conversation import Conversation, converse
    from mock_sandbox.conversation.saved import SavedConversation
    from mock_sandbox.conversation.slash_commands import as_prompt

    if prompt:
        agent_commands = SavedConversation.find(options["resume"]).agent_commands if options["resume"] else []
        prompt = as_prompt(prompt, agent_commands)

    async def one_turn(conversation: Conversation) -> int:
        assert prompt
        return await conversation.turn(prompt)

    sys.exit(converse(read_options(options), one_turn if prompt else None, interactive=False))
