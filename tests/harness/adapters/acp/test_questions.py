import json
import secrets

import pytest

from harness.errors import TurnError
from tests.support.acp import agent_for, script, scripted_acp, tool_call, tool_update

ANSWER = {"action": "answered", "answers": {"q": {"optionIds": [], "freeform": "blue"}}}
ASKING = script(
    tool_call("native", name="Ask"),
    ("request", "_ask", {"toolCallId": "native", "text": "Colour?"}),
    tool_update("native", status="completed"),
    ("say", " done"),
)


def from_native_request(*, native_request, native_tool_call):
    if "text" not in native_request:
        return None
    question = {"id": "q", "question": native_request["text"], "header": (native_tool_call or {}).get("title")}
    input = {"allowPartialAnswers": False, "questions": [question]}
    return {"type": "tool-call", "toolCallId": secrets.token_hex(4), "toolName": "askUserQuestions", "input": input}


def asking_agent(**overrides):
    callbacks = {
        "request_method": "_ask",
        "from_native_request": from_native_request,
        "to_native_response": lambda *, native_request, tool_result: {
            native_request["text"]: tool_result["output"]["value"]["answers"]["q"]["freeform"]
        },
        "is_native_tool_call": lambda *, native_tool_call: native_tool_call["title"] == "native",
    }
    return agent_for(scripted_acp(ask_user_questions=callbacks | overrides))


async def test_a_question_pauses_the_turn_in_place_of_the_agents_own_call(box):
    session = await box.open(asking_agent())
    paused = await session.generate(ASKING)
    (call,) = paused.tool_calls
    assert (call.tool_name, call.invalid) == ("askUserQuestions", None)
    assert call.input["questions"] == [{"id": "q", "question": "Colour?", "header": "native"}]
    assert call.provider_metadata["scripted"]["nativeRequest"]["text"] == "Colour?"

    session = await box.open(asking_agent(), continue_from=(await session.suspend_turn()).model_dump_json())
    result = await session.continue_generate(call.answer(ANSWER))
    assert "".join(step.text for step in result.steps) == '{"Colour?": "blue"} done'
    assert [(one.tool_name, one.output) for one in result.tool_results] == [("askUserQuestions", ANSWER)]
    assert result.tool_calls == []


async def test_other_calls_and_unhandled_questions_go_their_usual_way(box):
    session = await box.open(asking_agent())
    result = await session.generate(script(tool_call("c", name="Bash", status="completed"), ("request", "_ask", {})))
    assert [one.tool_name for one in result.tool_results] == ["Bash"]
    assert json.loads(result.text)["code"] == -32601


async def test_a_hidden_call_that_needs_approval_is_shown_after_all(box):
    agent = agent_for(asking_agent().harness, permission_mode="allow-reads")
    paused = await (await box.open(agent)).generate(script(("permission", {"toolCallId": "c", "title": "native"})))
    assert paused.pending_approvals[0].tool_call.tool_call_id == "c"


async def test_an_answer_waits_for_a_rerun_to_ask_again(box):
    agent = asking_agent(
        matches_native_request=lambda *, previous_native_request, native_request: (
            previous_native_request["text"] == native_request["text"]
        )
    )
    session = await box.open(agent)
    (call,) = (await session.generate(ASKING)).pending_tool_calls
    state = await session.suspend_turn()
    await box.kill_bridge()
    result = await (await box.open(agent, continue_from=state, rerun=True)).continue_generate(call.answer(ANSWER))
    assert result.finished
    assert "".join(step.text for step in result.steps) == '{"Colour?": "blue"} done'


async def test_a_translation_that_is_no_question_fails_the_turn(box):
    wrong = {"toolCallId": "x", "toolName": "bash", "input": "{}"}
    session = await box.open(asking_agent(from_native_request=lambda **_: wrong))
    with pytest.raises(TurnError, match="must return a call of askUserQuestions"):
        await session.generate(ASKING)
    assert (await session.generate("next")).text == "next"


async def test_a_response_that_cannot_be_made_fails_the_turn(box):
    session = await box.open(asking_agent(to_native_response=lambda **_: 1 / 0))
    (call,) = (await session.generate(ASKING)).pending_tool_calls
    with pytest.raises(ZeroDivisionError):
        await session.continue_generate(call.answer(ANSWER))
    assert (await session.generate("next")).text == "next"
