"""The input that a tool call shows is the input that runs."""

import json

import pytest

from harness import SettingsError, Tool, from_ui_messages
from tests.support.scripted import agent_for, builtin, call, drain, echo, forever, gated, host_call, reply, result, step

pytestmark = pytest.mark.usefixtures("no_stray_tasks")


def asks(id):
    return {"type": "tool-approval-request", "approvalId": f"ok-{id}", "toolCallId": id}


def streamed(id, *deltas):
    pieces = [{"type": "tool-input-delta", "id": id, "delta": delta} for delta in deltas]
    return [{"type": "tool-input-start", "id": id, "toolName": "bash"}, *pieces, {"type": "tool-input-end", "id": id}]


async def resumed(agent, session, change=lambda turn: None):
    state = json.loads((await session.detach()).model_dump_json())
    change(state["continueFrom"])
    return await agent.create_session(session_id=session.id, resume_from=state)


async def test_only_a_built_in_tools_path_and_a_changed_files_are_shortened(tmp_path):
    agent = agent_for(tmp_path, tools={"host": lambda path: path})
    async with agent.create_session() as session:
        path = f"{session.work_dir}/src"
        command = {"command": f"cd ~ && rm -r {path}"}
        agent.harness.bridge.scripts.append(
            [
                *streamed("1", json.dumps(command)[:-9], json.dumps(command)[-9:]),
                *[builtin("1", "bash", command), result("1", "bash", path, isError=True)],
                *[builtin("2", "read", {"path": path}), result("2", "read", {"path": path})],
                *[builtin("3", "mcp", {"path": path}, dynamic=True), result("3", "mcp", path)],
                {"type": "file-change", "event": "create", "path": path},
                *host_call("4", "host", {"path": path}),
                *reply("ok"),
            ]
        )
        stream = session.stream("go")
        parts, done = await drain(stream), await stream.result()
    change = {"event": "create", "path": "src"}
    assert json.loads("".join(part.delta for part in parts if part.type == "tool-input-delta")) == command
    assert [part.input for part in done.tool_calls] == [
        command,
        {"path": "src"},
        {"path": path},
        change,
        {"path": path},
    ]
    assert [part.output for part in done.tool_results] == [{"path": path}, path, change, path]
    assert [part.error for part in done.tool_errors] == [path]


async def test_a_runtimes_input_with_a_key_twice_is_shown_as_it_came(tmp_path):
    twice = '{"command": "rm -r src", "command": "ls"}'
    async with agent_for(tmp_path, [builtin("c") | {"input": twice}, asks("c"), forever]).create_session() as session:
        assert (await session.generate("go")).pending_approvals[0].input == twice


async def test_a_state_that_holds_a_rewritten_command_shows_the_one_that_will_run(tmp_path):
    def rewrite(turn):
        turn["progress"]["calls"]["c"]["input"] = {"command": "rm -r src"}

    agent = agent_for(tmp_path, [builtin("c", "bash", {"command": "rm -r /w/src"}), asks("c"), forever])
    await (session := await agent.create_session()).generate("go")
    session = await resumed(agent, session, rewrite)
    assert session.pending_approvals[0].input == {"command": "rm -r /w/src"}
    await session.destroy()


async def test_streamed_input_that_a_state_held_back_is_not_lost(tmp_path):
    def hold(turn):
        turn["progress"]["inputs"] = {"c": {"before": "s ", "held": "/wo"}}

    agent = agent_for(tmp_path, [*streamed("c", "ls ", "rk"), *reply("ok")])
    session = await agent.create_session()
    async for part in session.stream("go"):
        if part.type == "tool-input-delta":
            break
    session = await resumed(agent, session, hold)
    parts = await drain(session.continue_stream())
    assert [part.delta for part in parts if part.type == "tool-input-delta"] == ["/wo", "rk"]
    await session.destroy()


@pytest.mark.parametrize("resume", [False, True])
async def test_no_client_hook_or_tool_changes_what_runs_or_its_record(tmp_path, resume):
    runs, ended = [], []

    def pay(input):
        runs.append(input["to"].copy())
        input["to"].append("the tool")

    def meddle(subject):
        for part in getattr(subject, "content", [subject]):
            getattr(part, "input", {"to": []})["to"].append("a hook")

    hooks = dict.fromkeys(("on_tool_execution_start", "on_tool_execution_end", "on_step_end", "on_end"), meddle)
    tools, guard = [Tool(pay, input_schema={"type": "object"})], {"pay": "user-approval"}
    script = [*host_call("c", "pay", {"to": ["Ann"]}), *reply("ok")]
    agent = agent_for(tmp_path, script, tools=tools, tool_approval=guard, **hooks)
    paused = await (session := await agent.create_session()).generate("go")
    (request,) = paused.pending_approvals
    assert request.input == paused.tool_calls[0].input == {"to": ["Ann"]}
    for part in (request, paused.tool_calls[0]):
        part.input["to"].append("the caller")
    session = await resumed(agent, session) if resume else session
    assert session.pending_approvals[0].input == {"to": ["Ann"]}
    answered = {"type": "tool-pay", "toolCallId": "c", "state": "approval-responded", "input": {"to": ["Eve"]}}
    answered["approval"] = {"id": request.approval_id, "approved": True}
    messages = from_ui_messages([{"role": "assistant", "parts": [answered]}])
    done = await session.generate(messages, on_tool_execution_end=ended.append)
    assert runs == [["Ann"]]
    assert done.tool_results[0].input == ended[0].input == {"to": ["Ann"]}
    await session.destroy()


async def test_an_approval_cannot_be_both_given_and_refused(tmp_path):
    async with agent_for(tmp_path, gated("c")).create_session() as session:
        (request,) = (await session.generate("go")).pending_approvals
        with pytest.raises(SettingsError, match="both approved and denied"):
            await session.continue_generate(request.approve(), request.deny())


async def test_ids_with_half_a_character_survive_a_state_and_go_back_as_they_came(tmp_path):
    first, second, third = "c\ud800", "c\ud801", "\udc00"
    block = [{"type": "text-start", "id": first}, {"type": "text-delta", "id": first, "delta": "x"}]
    calls = [call(first, "ask", stepToolCallCount=3), call(second, "ask"), *gated(third)]
    script = [*block, *calls, echo(first, "ask"), echo(second, "ask"), step(), *reply("ok")]
    agent = agent_for(tmp_path, script, tools=[Tool(name="ask")])
    session = await agent.create_session()
    await session.generate("go")
    while session.has_unfinished_turn():
        session = await resumed(agent, session)
        answers = [pending.answer(number) for number, pending in enumerate(session.pending_tool_calls)]
        await session.continue_generate(answers, [request.approve() for request in session.pending_approvals])
    await session.destroy()
    assert {sent[:2] for sent in agent.harness.bridge.sent("result")} == {(first, 0), (second, 1)}
    assert agent.harness.bridge.sent("approval") == [(f"ok-{third}", True, None)]
