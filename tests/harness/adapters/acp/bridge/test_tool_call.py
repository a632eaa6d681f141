"""Input that comes late, and ids that come again."""

import pytest

from tests.harness.adapters.acp.bridge.test_translator import HOST_TOOLS, JOINED, KEY, Rig
from tests.support.acp import agent_for, script, tool_call, tool_update

PART, WHOLE = {"command": "wc"}, {"command": "wc -l a.txt"}


@pytest.mark.parametrize("status", ["pending", "in_progress", None])
@pytest.mark.parametrize("first", [None, {}])
@pytest.mark.parametrize("kind", ["tool_call", "tool_call_update"])
def test_input_that_grows_gives_one_call_with_all_of_it(status, first, kind):
    rig, stated = Rig(), {"toolCallId": "c"} | ({"status": status} if status else {})
    rig.update({"sessionUpdate": "tool_call", "rawInput": first} | stated)
    for input in (PART, WHOLE):
        rig.update({"sessionUpdate": kind, "rawInput": input} | stated)
    assert rig.shown == []
    rig.change(status="completed", rawInput={})
    rig.end()
    assert rig.values("tool-call", "input") == ['{"command":"wc -l a.txt"}']


def test_a_call_that_runs_with_its_input_is_not_held_and_follows_those_before_it():
    rig = Rig()
    rig.call("bare")
    rig.call("whole", rawInput=WHOLE)
    assert rig.shown == ["bare", "whole"]


async def test_a_held_call_is_shown_while_it_runs():
    prompt = script(tool_call("c", rawInput={}), tool_update("c", rawInput=WHOLE), ["await_cancel"])
    async with agent_for().create_session() as session, session.stream(prompt) as stream:
        assert await anext(part.input async for part in stream if part.type == "tool-call") == WHOLE


async def test_a_stream_waits_longer_for_an_input_that_is_known_to_be_missing():
    late = [("sleep", 0.6), tool_update("c", rawInput=WHOLE), tool_update("c", status="completed")]
    prompt = script(tool_call("c", rawInput={}), *late)
    async with agent_for().create_session() as session:
        assert [dict(part.input) async for part in session.stream(prompt) if part.type == "tool-call"] == [WHOLE]


async def test_input_that_changes_after_its_call_was_shown_reaches_the_approval_the_result_and_the_ui():
    shown = tool_call("c", kind="execute", rawInput=PART)
    grown = script(shown, tool_update("c", rawInput=WHOLE), tool_update("c", status="completed"))
    async with agent_for(permission_mode="allow-reads").create_session() as session:
        result = await session.generate(grown)
        assert [part.input for part in (*result.tool_calls, *result.tool_results)] == [WHOLE, WHOLE]

        asking = script(shown, ("permission", {"toolCallId": "c", "rawInput": WHOLE}))
        chunks = [chunk async for chunk in session.stream(asking).to_ui_message_stream()]
        *_, call, request = (chunk for chunk in chunks if chunk["type"].startswith("tool-"))
        assert (call["input"], request["type"]) == (WHOLE, "tool-approval-request")


async def test_an_approval_holds_only_for_the_input_that_it_showed():
    asking = {"toolCallId": "c", "kind": "execute", "rawInput": PART}
    prompt = script(("ask", asking, tool_update("c", rawInput=WHOLE)[1]), ["await_answer"])
    async with agent_for(permission_mode="allow-reads").create_session() as session:
        [first] = (await session.generate(prompt)).pending_approvals
        [second] = (await session.continue_generate(first.approve())).pending_approvals
        result = await session.continue_generate(second.deny())
    assert (first.input, second.input, result.text) == (PART, WHOLE, "reject_once")
    assert [error.input for error in result.tool_errors] == [WHOLE]


@pytest.mark.parametrize(
    ("asked", "shown"), [({}, PART), (None, PART), (WHOLE, WHOLE), ({"diff": "+"}, PART | {"diff": "+"})]
)
def test_a_request_corrects_an_input_or_adds_to_it_and_never_empties_it(asked, shown):
    rig = Rig()
    rig.call(rawInput=PART)
    assert rig.subject_of({"toolCallId": "c", "rawInput": asked}).input == shown


@pytest.mark.parametrize("announced", [True, False])
@pytest.mark.parametrize("next_turn", [True, False])
def test_an_id_that_is_used_again_is_a_new_call(announced, next_turn):
    rig, results = Rig(), []
    for number in (1, 2, 3):
        if next_turn:
            rig.ids.end_turn()
            rig = Rig(ids=rig.ids)
        (rig.call if announced else rig.change)(status="in_progress", rawInput=WHOLE)
        rig.change(status="completed", rawOutput=number)
        rig.change(status="completed")
        results.append(rig.values("tool-result", "toolCallId", "result")[-1])
    rig.end()
    assert results == list(zip(["c"] * 3 if next_turn else ["c", "c-2", "c-3"], (1, 2, 3), strict=True))


def test_a_request_under_the_id_of_a_refused_call_is_a_new_call():
    rig = Rig()
    rig.ask_approval(first := rig.subject_of({"toolCallId": "c", "rawInput": PART}), "a1")
    first.refused = True
    rig.ask_approval(rig.subject_of({"toolCallId": "c", "rawInput": WHOLE}), "a2")
    rig.change(status="completed")
    rig.end()
    assert rig.values("tool-result", "toolCallId", "isError") == [("c", True), ("c-2", None)]


@pytest.mark.parametrize(("asked", "shown"), [(WHOLE, ["c", "c-2"]), (PART | {"diff": "+"}, ["c"]), (None, ["c"])])
def test_a_request_for_something_else_does_not_replace_a_call_that_was_allowed(asked, shown):
    rig = Rig()
    rig.allowed(rig.subject_of({"toolCallId": "c", "rawInput": PART}))
    rig.ask_approval(rig.subject_of({"toolCallId": "c", "rawInput": asked}), "a1")
    rig.change(status="completed")
    rig.end()
    assert rig.shown == shown


def test_an_announcement_that_comes_after_its_call_is_no_new_call():
    rig = Rig()
    rig.change(status="completed")
    rig.call(status="pending")
    rig.end()
    assert rig.shown == ["c"]


@pytest.mark.parametrize("ended", [True, False])
def test_a_call_does_not_pass_for_the_host_tool_that_had_its_id(ended):
    rig = Rig(host_tools=HOST_TOOLS)
    rig.call(name=JOINED, rawInput=KEY)
    rig.invoke()
    if ended:
        rig.change(status="completed")
    rig.call(name="WebFetch", rawInput=KEY)
    assert not rig.correlation.is_surely_host_tool(rig.subject_of({"toolCallId": "c"}))
    rig.end()
    assert rig.shown == ["host", "c-2"]


def test_the_report_of_a_host_tool_is_hidden_under_the_name_that_the_agent_gives_it():
    rig = Rig(host_tools=[{"name": "look.up"}])
    rig.call(name=JOINED.replace("lookup", "look_up"), rawInput=KEY)
    assert rig.correlation.is_surely_host_tool(rig.calls["c"])
    assert rig.shown == []
