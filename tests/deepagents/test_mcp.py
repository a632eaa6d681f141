import asyncio
import sys
from pathlib import Path

import pytest

from harness.errors import TurnError
from mock_sandbox import call_mcp_tool, say

SERVER = str(Path(__file__).with_name("mcp_server.py"))
STDIO = {"calc": {"command": sys.executable, "args": [SERVER], "env": {"FLAVOUR": "mint"}}}
ADD = call_mcp_tool("calc", "add", a=1, b=2)


async def test_a_stdio_server_is_gated_restarted_when_it_dies_and_ended_with_the_session(rig):
    session = await rig.session(mcp_servers=STDIO, permission_mode="allow-edits")

    async def outcome_of(step):
        rig.model.add(step, say("Done."))
        [approval] = (await session.generate("Go.")).pending_approvals
        assert approval.tool_call.dynamic
        await session.continue_generate(approval.approve())
        return rig.model.requests[-1].tool_results[-1]

    assert (await outcome_of(ADD)).text == "3"
    assert (await outcome_of(call_mcp_tool("calc", "add", a="x"))).is_error
    assert (await outcome_of(call_mcp_tool("calc", "crash"))).is_error
    pid, *variables = (await outcome_of(call_mcp_tool("calc", "whoami"))).text.split()
    assert variables == ["mint", "None"]
    await session.destroy()
    await rig.gone(int(pid))


@pytest.mark.parametrize(("transport", "path"), [("http", "mcp"), ("sse", "sse")])
async def test_a_url_is_reached_over_whichever_transport_it_speaks(rig, transport, path):
    server = await asyncio.create_subprocess_exec(sys.executable, SERVER, transport, stdout=asyncio.subprocess.PIPE)
    try:
        url = f"http://127.0.0.1:{int(await server.stdout.readline())}/{path}"
        session = await rig.session(ADD, say("Done."), mcp_servers={"calc": {"url": url}})
        [result] = (await session.generate("Go.")).tool_results
        assert (result.tool_name, result.output, result.dynamic) == ("mcp__calc__add", "3", True)
        await session.destroy()
    finally:
        server.kill()
        await server.wait()


@pytest.mark.parametrize("command", ["no-such-program", "false"])
async def test_a_server_that_does_not_start_fails_the_turn_by_name(rig, command):
    session = await rig.session(mcp_servers={"broken": {"command": command}})
    with pytest.raises(TurnError, match="MCP server 'broken'"):
        await session.generate("Go.")
