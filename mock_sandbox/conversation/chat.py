"""The loop of `harness chat`, and its slash commands."""

from harness.errors import SettingsError
from mock_sandbox.conversation.conversation import BAD_USAGE, Conversation
from mock_sandbox.conversation.slash_commands import as_prompt

_COMMANDS = ("/apply", "/diff", "/exit", "/help", "/quit")
_HELP = (
    "/diff shows the agent's changes (/diff PATH or /diff all in full), /apply brings them out, "
    "/exit or Ctrl-D leaves. Ctrl-C aborts a turn."
)


async def chat_until_exit(conversation: Conversation) -> int:
    """Run a turn for each prompt. Through a pipe, the exit code is the worst of the turns'."""
    keyboard = conversation.keyboard
    view = conversation.view
    if keyboard.is_terminal:
        view.notice(_HELP)
    worst = 0
    while (line := await keyboard.prompt()) is not None:
        match line.strip().split(maxsplit=1):
            case []:
                pass
            case ["/exit" | "/quit"]:
                break
            case ["/help"]:
                view.notice(_HELP)
                if conversation.agent_commands:
                    view.notice(f"The agent's commands: {' '.join(conversation.agent_commands)}")
            case ["/apply"]:
                await conversation.apply()
            case ["/diff"]:
                await conversation.diff()
            case ["/diff", path]:
                await conversation.diff(in_full="." if path == "all" else path)
            case [command, _] if command in _COMMANDS:
                view.error(SettingsError(f"Nothing was done, because {command} takes no argument."))
                worst = max(worst, BAD_USAGE)
            case _:
                worst = max(worst, await _send(conversation, line.strip()))
    return 0 if keyboard.is_terminal else worst


async def _send(conversation: Conversation, line: str) -> int:
    try:
        prompt = as_prompt(line, conversation.agent_commands, _COMMANDS)
    except SettingsError as error:
        conversation.view.error(error)
        return BAD_USAGE
    return await conversation.turn(prompt)
