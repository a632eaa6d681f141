"""The service in one process. tests/system/test_web_service.py has the workers."""

import asyncio
import json

import pytest

from harness import ChatService, SessionStateError, SqliteChatStore, sync
from mock_sandbox.cli import sandbox_actions
from mock_sandbox.sync import LocalSandbox
from tests.support.acp import agent_for, script, scripted_acp
from tests.support.engines import eventually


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


async def read(events):
    return chunks([event async for event in await events])


async def test_abort_ends_a_paused_turn_whose_sandbox_another_request_holds(tmp_path):
    agent = agent_for(tools={"pay": lambda: 1}, tool_approval={"pay": "user-approval"})
    async with ChatService(agent, SqliteChatStore(tmp_path / "chats.db")) as chats:
        try:
            await read(chats.send("a", said(("host_tool", "pay", {}))))
            async with chats.session("a") as session:
                await session.sandbox.hold()
                await asyncio.wait_for(chats.abort("a"), 10)
            assert (await read(chats.resume("a")))[-1]["type"] == "abort"
        finally:
            await chats.delete("a")


async def test_abort_runs_no_tool_that_was_waiting_for_a_worker(tmp_path):
    paid, gate = [], tmp_path / "gate"
    agent = agent_for(tools={"pay": lambda: paid.append(1)})
    async with ChatService(agent, SqliteChatStore(tmp_path / "chats.db")) as chats:
        try:
            await chats.send("a", said(("await_file", str(gate)), ("host_tool", "pay", {})))
            await chats.aclose()
            gate.touch()
            async with chats.session("a") as session:
                await eventually(lambda: session._following._latest.calls.needs_host)
            await chats.abort("a")
            assert ((await read(chats.resume("a")))[-1]["type"], paid) == ("abort", [])
        finally:
            await chats.delete("a")
