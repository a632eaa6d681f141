"""Against the AI SDK's own HarnessAgent: its parts and its saved states."""

import json

from harness import HarnessAgent
from tests.support.node_scripts import run_node
from tests.support.scripted import (
    Scripted,
    agent_for,
    builtin,
    drain,
    finish,
    host_call,
    result,
    step,
    text,
    usage,
)


async def upstream(**request):
    return await run_node("upstream-agent.mjs", json.dumps(request))


async def test_parts_are_those_of_upstreams_agent(tmp_path):
    used = {"inputTokens": {"total": 9, "cacheRead": 4}, "outputTokens": {"total": 2, "reasoning": 1}}
    events = [
        *text("hm", id="r", kind="reasoning"),
        {"type": "tool-input-start", "id": "a", "toolName": "bash", "providerExecuted": True},
        {"type": "tool-input-delta", "id": "a", "delta": '{"command": "ls"}'},
        {"type": "tool-input-end", "id": "a"},
        builtin("a"),
        builtin("b", "mcp_tool", dynamic=True),
        result("a", "bash", {"files": []}),
        result("b", "mcp_tool", "no", isError=True, dynamic=True),
        step("tool-calls", used),
        *text("a", "b"),
        step("stop", usage(1, 1)) | {"harnessMetadata": {"x": {"y": 1}}},
        finish("stop", used),
    ]
    async with agent_for(tmp_path, events).create_session() as session:
        ours = [part.to_wire() for part in await drain(session.stream("go"))]
    theirs = (await upstream(events=events))["parts"]
    for part in theirs:
        for placeholder in ("request", "response", "performance"):
            part.pop(placeholder, None)
    # We add the call's input and executor to its result.
    for part in ours:
        if part["type"] in ("tool-result", "tool-error"):
            assert (part.pop("input"), part["providerExecuted"]) == ({"command": "ls"}, True)
        if part["type"] == "tool-result":
            del part["providerExecuted"]
    assert ours == theirs


async def test_a_paused_turn_moves_between_upstream_and_us(tmp_path):
    script = [*host_call("c", "pay", {"sum": 3}), finish()]
    settings = {"tools": {"pay": lambda sum: sum * 2}, "tool_approval": {"pay": "user-approval"}}
    agent = agent_for(tmp_path, script, **settings)
    session = await agent.create_session(session_id="s")
    (request,) = (await session.generate("go")).pending_approvals
    ours = (await session.stop()).model_dump(mode="json")
    continued = await upstream(events=[step(), finish()], state=ours, approve=request.approval_id)
    assert continued["submitted"] == [{"toolCallId": "c", "output": 6}]

    theirs = (await upstream(events=script[:1]))["state"]
    agent = HarnessAgent(harness=Scripted(script[1:]), **settings)
    own = session.sandbox
    async with agent.create_session(session_id="s", resume_from=theirs, sandbox_session=own, rerun=True) as session:
        done = await session.continue_generate(session.pending_approvals[0].approve())
    assert done.tool_results[0].output == 6
