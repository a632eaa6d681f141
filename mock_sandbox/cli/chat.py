"""`harness chat`: a conversation with an agent."""

import sys
from typing import TYPE_CHECKING, Any

import click

from mock_sandbox.conversation.options import Options, conversation_options

if TYPE_CHECKING:
    from mock_sandbox.conversation.conversation import Conversation

_HELP = "/diff shows the agent's changes, /apply brings them out, /exit or Ctrl-D leaves. Ctrl-C aborts a turn."


@click.command()
@conversation_options
def chat(**options: Any) -> None:
    """Talk with an agent in a sandbox. Through a pipe, each line is one prompt."""
    from mock_sandbox.conversation.conversation import converse

    sys.exit(converse(Options(**options), _talk, interactive=True))


async def _talk(conversation: "Conversation") -> int:
    keyboard, view = conversation.keyboard, conversation.view
    if keyboard.is_terminal:
        view.notice(_HELP)
    worst = 0
    while (line := await keyboard.prompt()) is not None:
        match line.strip():
            case "":
                pass
            case "/exit" | "/quit":
                break
            case "/help":
                view.notice(_HELP)
            case "/diff" | "/apply" as command:
                await conversation.review(apply=command == "/apply")
            case prompt:
                worst = max(worst, await conversation.turn(prompt))
    return 0 if keyboard.is_terminal else worst
