"""The loop of `harness chat`, and its slash commands."""

from mock_sandbox.conversation.conversation import Conversation

_HELP = "/diff shows the agent's changes, /apply brings them out, /exit or Ctrl-D leaves. Ctrl-C aborts a turn."


async def chat_until_exit(conversation: Conversation) -> int:
    """Run a turn for each prompt. Through a pipe, the exit code is the worst of the turns'."""
    keyboard = conversation.keyboard
    view = conversation.view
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
