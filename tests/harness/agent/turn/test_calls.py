"""Pauses: approvals, tools that the caller answers, questions, and filtering."""

import pytest

from harness import CapabilityUnsupportedError, Questions, SessionStateError, SettingsError, Tool
from tests.support.scripted import (
    Scripted,
    agent_for,
    builtin,
    call,
    drain,
    echo,
    finish,
    gated,
    host_call,
    reply,
    step,
    text,
    types,
    usage,
)

pytestmark = pytest.mark.usefixtures("no_stray_tasks")


@pytest.fixture
def runs():
    return []


@pytest.fixture
def deploying(tmp_path, runs):
    async def deploy(to: str):
        runs.append(to)
        return "deployed"

    def make(status="user-approval"):
        script = [*host_call("c", "deploy", {"to": "prod"}), *reply("ok")]
        return agent_for(tmp_path, script, tools=[deploy], tool_approval={"deploy": status})

    return make


async def test_an_approved_tool_runs_once_and_streams_one_result(deploying, runs):
    async with deploying().create_session() as session:
        paused = await session.generate("go")
        assert (paused.finish_reason, paused.finished, runs) == ("tool-calls", False, [])
        assert session.turn_state == "awaiting-approval"
        (request,) = paused.pending_approvals
        assert request.tool_call.input == {"to": "prod"}
        parts = await drain(session.continue_stream(request.approve()))
    assert types(parts)[:5] == ["start", "start-step", "tool-approval-response", "tool-result", "finish-step"]
    assert [part.output for part in parts if part.type == "tool-result"] == ["deployed"]
    assert runs == ["prod"]


async def test_a_refusal_reaches_the_model_and_is_no_error(deploying, runs):
    agent = deploying()
    async with agent.create_session() as session:
        paused = await session.generate("go")
        done = await session.continue_generate(paused.pending_approvals[0].deny("not today"))
    assert agent.harness.bridge.sent("result") == [
        ("c", {"type": "execution-denied", "reason": "not today"}, False, None)
    ]
    assert (runs, done.tool_results[0].denied, done.text) == ([], True, "ok")


async def test_a_denied_tool_is_refused_without_a_pause(deploying, runs):
    async with deploying({"type": "denied", "reason": "policy"}).create_session() as session:
        done = await session.generate("go")
    _, request, response, outcome = done.steps[0].content
    assert (request.is_automatic, response.approved, response.reason) == (True, False, "policy")
    assert (outcome.output, runs) == ({"type": "execution-denied", "reason": "policy"}, [])


async def test_a_wrong_or_missing_answer_is_refused_and_the_turn_still_waits(deploying, runs):
    async with deploying().create_session() as session:
        (request,) = (await session.generate("go")).pending_approvals
        with pytest.raises(SessionStateError, match=rf"without approval '{request.approval_id}' \(deploy\)"):
            await session.continue_generate()
        with pytest.raises(SessionStateError, match="Nothing pending matches 'other'"):
            await session.continue_generate({"approvalId": "other", "approved": True})
        with pytest.raises(SettingsError, match="approved: Input should be a valid boolean"):
            await session.continue_generate({"approvalId": request.approval_id, "approved": "no"})
        with pytest.raises(SettingsError, match=r"approve\(\)"):
            await session.continue_generate(request)
        with pytest.raises(SessionStateError, match="awaiting-approval"):
            await session.generate("something else")
        upstream = {"approvalResponse": {"approvalId": request.approval_id, "approved": True}, "toolCall": {}}
        assert (await session.continue_generate(tool_approval_continuations=[upstream])).text == "ok"
    assert runs == ["prod"]


async def test_messages_can_carry_the_approval(deploying, runs):
    async with deploying().create_session() as session:
        paused = await session.generate("go")
        response = {"type": "tool-approval-response", "approvalId": paused.pending_approvals[0].approval_id}
        answer = {"role": "tool", "content": [response | {"approved": True}]}
        with pytest.raises(SessionStateError, match="matches no earlier request"):
            await session.generate([answer])
        assert (await session.generate([*paused.response_messages, answer])).text == "ok"
    assert runs == ["prod"]


async def test_a_reader_may_leave_at_the_request_and_answer_it(deploying, runs):
    async with deploying().create_session() as session:
        async for part in session.stream("go"):
            if part.type == "tool-approval-request":
                break
        assert session.turn_state == "awaiting-approval"
        assert (await session.continue_generate(part.approve())).text == "ok"
    assert runs == ["prod"]


async def test_a_paused_turn_can_be_aborted(deploying, runs):
    agent = deploying()
    agent.harness.bridge.scripts.append(reply("next"))
    async with agent.create_session() as session:
        await session.generate("go")
        session.abort()
        assert (session.turn_state, session.pending_approvals) == ("idle", [])
        assert (await session.generate("again")).text == "next"
    assert (runs, agent.harness.bridge.sent("abort")) == ([], [()])


async def test_what_comes_during_a_pause_is_kept_and_so_is_the_step_after_it(tmp_path):
    (call_a, ask_a, wait_a), (call_b, ask_b, wait_b) = gated("a"), gated("b")
    script = [call_a, ask_a, call_b, ask_b, wait_a, wait_b, *text("both"), step("stop", usage(5, 1)), finish()]
    agent = agent_for(tmp_path, script)
    async with agent.create_session() as session:
        first = await session.generate("go")
        second = await session.continue_generate(first.pending_approvals[0].approve())
        last = await session.continue_generate([request.deny("no") for request in second.pending_approvals])
    assert agent.harness.bridge.sent("approval") == [("ok-a", True, None), ("ok-b", False, "no")]
    assert types(last.content) == ["tool-approval-response", "tool-result", "tool-error", "text"]
    assert last.steps[0].usage.total_tokens == 6


async def test_a_runtime_that_repeats_an_answered_request_is_not_heard_twice(tmp_path):
    the_call, ask, wait = gated("a")
    async with agent_for(tmp_path, [the_call, ask, the_call, ask, wait, step(), finish()]).create_session() as session:
        paused = await session.generate("go")
        done = await session.continue_generate(paused.pending_approvals[0].approve())
    assert types(done.content) == ["tool-approval-response", "tool-result"]


async def test_a_pause_waits_for_all_of_the_steps_calls(tmp_path):
    calls = [call(id, name, stepToolCallCount=3) for id, name in (("a", "ask"), ("b", "auto"), ("c", "ask"))]
    script = [*calls, echo("a", "ask"), echo("b", "auto"), echo("c", "ask"), step(), finish()]
    agent = agent_for(tmp_path, script, tools={"ask": Tool(), "auto": lambda: "ran"})
    agent.harness.batch = 1
    async with agent.create_session() as session:
        a, c = (await session.generate("go")).pending_tool_calls
        assert session.turn_state == "awaiting-tool-result"
        with pytest.raises(SessionStateError, match="the result of call 'c'"):
            await session.continue_generate(a.answer(1))
        done = await session.continue_generate(a.answer(1), c.answer("bad", is_error=True))
    assert [outcome.output for outcome in done.tool_results] == [1, "ran"]
    assert [outcome.error for outcome in done.tool_errors] == ["bad"]


async def test_an_approved_tool_without_a_function_pauses_again(tmp_path):
    script = [*host_call("c", "ask"), finish()]
    agent = agent_for(tmp_path, script, tools=[Tool(name="ask")], tool_approval={"ask": "user-approval"})
    async with agent.create_session() as session:
        first = await session.generate("go")
        second = await session.continue_generate(first.pending_approvals[0].approve())
        done = await session.continue_generate(second.pending_tool_calls[0].answer(4))
    assert [outcome.output for outcome in done.tool_results] == [4]


@pytest.mark.parametrize(
    ("output", "sent", "is_error"),
    [
        ({"type": "text", "value": "a"}, "a", False),
        ({"type": "json", "value": None}, None, False),
        ({"type": "error-text", "value": "a"}, "a", True),
        ({"type": "error-json", "value": [1]}, [1], True),
        ({"type": "execution-denied", "reason": "r"}, {"type": "execution-denied", "reason": "r"}, False),
        ({"type": "content", "value": []}, {"type": "content", "value": []}, False),
    ],
)
async def test_a_result_in_a_message_is_unwrapped(tmp_path, output, sent, is_error):
    agent = agent_for(tmp_path, [*host_call("c", "ask"), finish()], tools=[Tool(name="ask")])
    part = {"type": "tool-result", "toolCallId": "c", "toolName": "ask", "output": output}
    async with agent.create_session() as session:
        await session.generate("go")
        await session.generate([{"role": "tool", "content": [part]}])
    assert agent.harness.bridge.sent("result") == [("c", sent, is_error, part)]


async def test_a_question_always_pauses_and_its_answer_is_checked(tmp_path):
    asked = {"allowPartialAnswers": False, "questions": [{"id": "q", "question": "Which?"}]}
    script = [call("c", "askUserQuestions", asked), step(), finish()]
    agent = agent_for(tmp_path, script)
    answer = {"action": "answered", "answers": {"q": {"optionIds": [], "freeform": "this"}}}
    async with agent.create_session() as session:
        (pending,) = (await session.generate("go")).pending_tool_calls
        assert Questions.model_validate(pending.input).questions[0].question == "Which?"
        with pytest.raises(SettingsError, match="answers: Field required"):
            await session.continue_generate(pending.answer({"action": "answered"}))
        await session.continue_generate(pending.answer(answer))
    ((_, output, _, part),) = agent.harness.bridge.sent("result")
    assert (output, part["output"]) == (answer, {"type": "json", "value": answer})


@pytest.mark.parametrize(
    ("settings", "filtering"),
    [
        ({"active_tools": ["read", "on"]}, {"mode": "allow", "toolNames": ["read"]}),
        ({"inactive_tools": ["bash", "off"]}, {"mode": "deny", "toolNames": ["bash"]}),
    ],
)
async def test_inactive_tools_are_hidden_and_refused(tmp_path, settings, filtering):
    script = [*gated("b"), *host_call("h", "off"), finish()]
    agent = agent_for(tmp_path, script, tools={"on": lambda: 1, "off": lambda: pytest.fail("ran")}, **settings)
    async with agent.create_session() as session:
        done = await session.generate("go")
    reason = "Tool '{}' is inactive due to the HarnessAgent tool filtering policy."
    assert agent.harness.starts[0].builtin_filtering.to_wire() == filtering
    assert [spec.name for spec in agent.harness.bridge.sent("start")[0][1].tools] == ["on"]
    assert types(done.content) == ["tool-call", "tool-error", "tool-call", "tool-result"]
    assert done.tool_errors[0].error == reason.format("bash")
    assert done.tool_results[0].output == {"type": "execution-denied", "reason": reason.format("off")}


@pytest.mark.parametrize("settings", [{"permission_mode": "allow-reads"}, {"inactive_tools": ["bash"]}])
def test_a_policy_that_the_adapter_cannot_enforce_is_refused(tmp_path, settings):
    adapter = Scripted()
    adapter.supports_builtin_approvals = False
    with pytest.raises(CapabilityUnsupportedError, match="'scripted' cannot"):
        agent_for(tmp_path, harness=adapter, **settings)


async def test_a_host_tool_overrides_a_builtin_of_its_name(tmp_path):
    agent = agent_for(tmp_path, [builtin("b"), *host_call("c", "bash"), finish()], tools={"bash": lambda: "mine"})
    async with agent.create_session() as session:
        done = await session.generate("go")
    assert isinstance(agent.tools["bash"], Tool)
    assert ([c.invalid for c in done.tool_calls], done.tool_results[0].output) == ([None, None], "mine")
