import pytest

from harness.errors import SettingsError
from mock_sandbox.conversation.slash_commands import as_prompt
from tests.support.acp import script
from tests.support.command_line import events, harness


@pytest.mark.parametrize(
    "text", ["/etc/hosts is wrong", "/tmp is full", "/workspace", "/a.txt", "/review it", "// TODO", "/* x */", "a /b"]
)
def test_paths_code_and_the_agents_commands_are_sent(text):
    assert as_prompt(text, ["/review"]) == text


@pytest.mark.parametrize("text", ["/reveiw it", " /clear", "/", "/?", "/a:b\nmore"])
def test_any_other_command_is_refused(text):
    with pytest.raises(SettingsError, match="is not a known command"):
        as_prompt(text, ["/review"])


def test_a_chat_sends_only_what_the_agent_has_announced_and_remembers_that(acp_agent):
    announce = script(
        ("update", {"sessionUpdate": "available_commands_update", "availableCommands": [{"name": "plan"}]})
    )
    lines = ["/plan early", "/dif", "/apply now", announce, "/plan late", "//other"]
    chat = harness("chat", "--json", "--engine", "process", *acp_agent, input="\n".join(lines))
    *parts, session = events(chat.stdout)
    run = harness("run", "--resume", session["id"], "--no-keep", "/plan again")
    assert [part["text"] for part in parts if part["type"] == "text-delta"] == ["/plan late", "/other"]
    assert (chat.returncode, "did you mean '/diff'" in chat.stderr, "takes no argument" in chat.stderr) == (
        2,
        True,
        True,
    )
    assert (run.returncode, run.stdout) == (0, "/plan again\n"), run.stderr
