"""History that an agent replays late is not shown, and new output is never taken for it."""

import asyncio

import pytest

from harness.adapters.acp.bridge.history import TURN_CHARACTERS, History, HistoryReplay
from tests.support.acp import agent_for, script, scripted_acp, tool_call, tool_update

LOADS = {"initialize": {"agentCapabilities": {"loadSession": True}}}
TURN = [("say", "Looking."), tool_call("c", rawInput={"n": 1}), tool_update("c", status="completed"), ("say", "Done.")]


@pytest.mark.parametrize(
    ("behaviour", "steps"),
    [
        (LOADS | {"replays_late": "after the answer"}, [("sleep", 0.15)]),
        ({"replays_late": "by script"}, [("replay", 1)]),
        ({"replays_late": "by script"}, []),
    ],
    ids=["after the answer", "after the prompt", "never"],
)
async def test_a_restored_agent_that_does_the_same_again_is_shown_once(box, behaviour, steps):
    agent = agent_for(scripted_acp(behaviour))
    session = await box.open(agent)
    await session.generate(script(*TURN))
    session = await box.open(agent, resume_from=await session.stop())
    result = await session.generate(script(*steps, *TURN))
    assert [step.text for step in result.steps] == ["Looking.", "Done."]
    assert [call.tool_call_id for call in result.tool_calls] == ["c"]


def chunk(text):
    kind = "user_message_chunk" if text.startswith(">") else "agent_message_chunk"
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text.removeprefix(">")}}


@pytest.mark.parametrize(
    ("prompt", "sent", "shown"),
    [
        ("c", [">a", "One two.", ">b", "Three.", "New."], "New."),
        ("c", [">a", "One", " two.\n", ">b", "Th", "ree.", "Three."], "Three."),
        ("c", [">b", "Three.", "One two."], "One two."),
        ("c", [">a", "One two.", "New", ">b", "Three.", " words."], "New words."),
        ("c", [">a", "One two.", "Th", "en."], "Then."),
        ("c", [">a", "One two.", "Th"], "Th"),
        ("c", [">c", "One two.", "Three."], "One two.Three."),
        ("c", ["One two.", "Three.", "More."], "One two.Three.More."),
        ("a", [">a", "One two.", ">b", "Three.", "New."], "New."),
    ],
)
async def test_only_what_repeats_the_record_after_a_replayed_prompt_is_history(tmp_path, prompt, sent, shown):
    history = History(tmp_path / "history")
    for asked, pieces in (("a", ["One ", "two."]), ("b", ["Three."])):
        history.begin_turn(asked)
        for piece in pieces:
            history.note(chunk(piece))
        history.end_turn()
    replay = HistoryReplay(history.read(), asyncio.Future(), is_due=False)
    replay.note_prompt(prompt)
    kept = [update for text in sent for update in replay.filter(chunk(text))] + replay.release()
    assert "".join(one["content"]["text"] for one in kept if one["sessionUpdate"] == "agent_message_chunk") == shown


def test_the_record_of_a_long_turn_stops_growing_and_the_next_turn_is_whole(tmp_path):
    history = History(tmp_path / "history.ndjson")
    for pieces in (["x" * 1000] * 2000, ["é", "\ud83d"]):
        history.begin_turn("Go.")
        for text in pieces:
            history.note({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})
        history.end_turn()
    assert [text for _, text in history.read()] == ["Go.", "x" * TURN_CHARACTERS, "Go.", "é\ud83d"]
