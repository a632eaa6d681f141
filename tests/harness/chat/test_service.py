"""The synchronous service, and a sandbox that stops under it. tests/system/test_web_service.py has the workers."""

import json

import pytest

from harness import SessionStateError, SqliteChatStore, sync
from mock_sandbox.cli import sandbox_actions
from mock_sandbox.sync import LocalSandbox
from tests.support.acp import script, scripted_acp


def said(*steps):
    return [{"id": "m", "role": "user", "parts": [{"type": "text", "text": script(*steps)}]}]


def chunks(events):
    return [json.loads(event.removeprefix(b"data: ")) for event in events if b"[DONE]" not in event]


def text_of(events):
    return "".join(chunk.get("delta", "") for chunk in chunks(events))


@pytest.mark.slow
def test_a_chat_goes_on_after_its_sandbox_has_stopped_between_turns_or_in_one(tmp_path):
    agent = sync.HarnessAgent(harness=scripted_acp(), sandbox=LocalSandbox(engine="process"))
    with sync.ChatService(agent, SqliteChatStore(tmp_path / "chats.db")) as chats:
        with pytest.raises(SessionStateError, match="no chat 'a'"):
            chats.abort("a")
        try:
            assert text_of(chats.send("a", said(("say", "one")))) == "one"
            with chats.session("a") as session:
                pass
            sync.run(sandbox_actions.stop([session.id], force=True))
            assert (text_of(chats.resume("a")), chats.messages("a")) == ("one", said(("say", "one")))

            events = chats.send("a", said(("say", "two"), ("await_file", "never")))
            next(event for event in events if b"two" in event)
            sync.run(sandbox_actions.stop([session.id], force=True))
            assert chunks(events)[-1]["type"] == "error"
            assert chunks(chats.resume("a"))[-1]["type"] == "error"
            assert text_of(chats.send("a", said(("say", "three")))) == "three"
        finally:
            chats.delete("a")
        assert chats.resume("a") is None
