"""Against the AI SDK's own code: its HarnessAgent, and the client behind `useChat`."""

import asyncio
import json
import runpy
import sys
from contextlib import AsyncExitStack

import pytest
from aiohttp.test_utils import TestServer

from harness import HarnessAgent, SettingsError, Tool, from_ui_messages
from harness.protocol.events import File, Plan
from tests.support import needs
from tests.support.scripted import (
    Scripted,
    agent_for,
    builtin,
    drain,
    finish,
    gated,
    host_call,
    reply,
    result,
    step,
    text,
    usage,
)

EXAMPLE = needs.ROOT / "examples" / "ui_server.py"


async def node(script, *arguments):
    process = await asyncio.create_subprocess_exec(needs.node(), needs.PEERS / script, *arguments, stdout=-1, stderr=-1)
    stdout, stderr = await process.communicate()
    assert process.returncode == 0, stderr.decode()
    return json.loads(stdout)


async def upstream(**request):
    return await node("upstream-agent.mjs", json.dumps(request))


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


def shapes(message):
    return [(part["type"], part.get("state"), part.get("text", part.get("output"))) for part in message["parts"]]


@pytest.mark.parametrize("verdict", ["approve", "deny"])
async def test_the_chat_client_reads_every_kind_of_part_and_answers_pauses(tmp_path, verdict):
    everything = [
        *text("hm", id="r", kind="reasoning"),
        Plan(entries=[]),
        Plan(entries=[{"content": "x"}]),
        {"type": "tool-input-start", "id": "a", "toolName": "bash", "providerExecuted": True},
        {"type": "tool-input-delta", "id": "a", "delta": '{"comm'},
        builtin("a"),
        result("a", "bash", None),
        builtin("i", "mystery"),
        result("i", "mystery", "failed", isError=True),
        File(media_type="image/png", data="AA=="),
        *text("be", "fore\n\ndata: x")[:-1],
        *gated("g"),
        *text("after")[1:],
        *host_call("h", "pick"),
        *reply("done"),
    ]
    agent = agent_for(tmp_path, everything, [{"type": "error", "error": "/secret/path"}], tools=[Tool(name="pick")])
    async with AsyncExitStack() as stack, TestServer(runpy.run_path(EXAMPLE)["chat_app"](agent, stack)) as server:
        chat = await node("use-chat.mjs", str(server.make_url("/api/chat")), verdict, "first", "second")
    gated_call = ("output-available", "ran") if verdict == "approve" else ("output-denied", None)
    assert [shape for shape in shapes(chat["messages"][1]) if shape[0] != "step-start"] == [
        ("reasoning", "done", "hm"),
        ("data-plan", None, None),
        ("tool-bash", "output-available", None),
        ("dynamic-tool", "output-error", None),
        ("file", None, None),
        ("text", "done", "before\n\ndata: x"),
        ("tool-bash", *gated_call),
        ("text", "done", "after"),
        ("tool-pick", "output-available", "from the browser"),
        ("text", "done", "done"),
    ]
    assert chat["errors"] == ["An error occurred."]
    assert [prompt for prompt, _ in agent.harness.bridge.sent("start")] == [["first"], ["second"]]
    assert [sent[1] for sent in agent.harness.bridge.sent("result")] == ["from the browser"]


@pytest.mark.parametrize("messages", [[], None, [{"role": "user"}]])
def test_a_malformed_chat_request_is_refused(messages):
    with pytest.raises(SettingsError, match="The last UI message"):
        from_ui_messages(messages)


async def test_the_example_server_works_with_the_chat_client():
    needs.node()
    server = await asyncio.create_subprocess_exec(sys.executable, EXAMPLE, "0", stdout=-1)
    try:
        url = (await server.stdout.readline()).decode().strip()
        chat = await node("use-chat.mjs", url, "approve", "A table for two, please.")
    finally:
        server.terminate()
        await server.communicate()
    assert [shape for shape in shapes(chat["messages"][1]) if shape[0] != "step-start"] == [
        ("tool-book_table", "output-available", "Booked for 2."),
        ("text", "done", "Your table is booked."),
    ]
    assert (chat["errors"], server.returncode) == ([], 0)
