"""MCP servers over each transport. The servers run in the sandbox and keep a log of what they were asked."""

import asyncio
import re
from dataclasses import dataclass
from pathlib import Path

from conformance.acp.findings import FIX_FIRST
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import not_provoked
from conformance.acp.live.turn import ScenarioSession
from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject
from mock_sandbox import ModelRequest, call_mcp_tool, say
from mock_sandbox.model.steps import Answer

_PROGRAM = Path(__file__).with_name("mcp_server.py")
_SECRET = "tapir-6071"
_TOOL_FINDER = re.compile("mcp|tool", re.IGNORECASE)


@dataclass(frozen=True)
class _ProbeServer:
    """One copy of `mcp_server.py` in the sandbox."""

    name: str
    folder: str

    @property
    def tool(self) -> str:
        return f"{self.name}_lookup"

    @property
    def log(self) -> str:
        return f"{self.folder}/{self.name}.log"

    @property
    def args(self) -> list[str]:
        return ["-I", "-S", f"{self.folder}/server.py", self.tool, self.log]


@scenario("turn", "mcp.stdio", "mcp.all-servers")
async def over_stdio(context: ScenarioContext) -> None:
    """The agent starts each stdio server with its variables and lists its tools, and the model can call them."""
    context.require("mcpCapabilities.stdio")
    servers = await _install(context, "almanac", "atlas")
    env = [{"name": "PROBE_SECRET", "value": _SECRET}]
    entries = [{"name": s.name, "command": context.python, "args": s.args, "env": env} for s in servers]
    await _use(context, "mcp.stdio", servers, entries)


@scenario("turn", "mcp.http")
async def over_http(context: ScenarioContext) -> None:
    """The agent connects to a Streamable HTTP server with its headers, and the model can call its tool."""
    await _over_network(context, "http")


@scenario("turn", "mcp.sse", versions=(1,))
async def over_sse(context: ScenarioContext) -> None:
    """The agent connects to an SSE server with its headers, and the model can call its tool."""
    await _over_network(context, "sse")


async def _over_network(context: ScenarioContext, transport: str) -> None:
    context.require(f"mcpCapabilities.{transport}")
    [server] = await _install(context, "gazetteer")
    process = await context.sandbox.spawn([context.python, *server.args, "listen"])
    port = int(await anext(process.stdout))
    url = f"http://127.0.0.1:{port}/{transport}"
    entry = {"type": transport, "name": server.name, "url": url, "headers": [{"name": "X-Secret", "value": _SECRET}]}
    await _use(context, f"mcp.{transport}", [server], [entry])


async def _install(context: ScenarioContext, *names: str) -> list[_ProbeServer]:
    folder = await context.new_directory("mcp")
    await context.sandbox.write_bytes(f"{folder}/server.py", _PROGRAM.read_bytes())
    return [_ProbeServer(name, folder) for name in names]


async def _use(context: ScenarioContext, id: str, servers: list[_ProbeServer], entries: list[JsonObject]) -> None:
    session = await context.new_session(requirement=id, mcpServers=entries)
    *_, opening = context.traffic.calls("session/new")
    await context.turn(session)  # an agent may connect only when it first needs its tools
    logs = await asyncio.gather(*(_log_once_listed(context, server) for server in servers))
    connected = [server for server, log in zip(servers, logs, strict=True) if "tools/list" in log]
    if not context.has_model and not any(logs):
        remedy = "An agent without a model may put off connecting. Connect when the session opens to be checked."
        raise not_provoked("The agent calls no model, and did not connect to the MCP server.", remedy)
    what = "connected, but never listed the server's tools" if any(logs) else "never connected to the server"
    context.judge(id, connected, f"The agent accepted the session, and {what}.", opening)
    if not connected:
        raise not_provoked(f"An earlier step failed, under {id}.", FIX_FIRST)
    if len(servers) > 1:
        detail = f"The agent connected to {len(connected)} of {len(servers)} servers."
        context.judge("mcp.all-servers", connected == servers, detail, opening)
    server = connected[0]
    log = logs[servers.index(server)]
    context.judge(id, _SECRET in log, "The server did not get the variable or header that the client gave.", opening)
    if context.has_model:
        await _call(context, id, session, server)


async def _call(context: ScenarioContext, id: str, session: ScenarioSession, server: _ProbeServer) -> None:
    call = call_mcp_tool(server.name, server.tool, key="capital")

    def call_if_offered(request: ModelRequest) -> Answer:
        return call if context.can_call(call, request) else say("I have no such tool.")

    turn = await context.turn(session, call_if_offered, say("I have looked it up."))
    if "tools/call" in (await context.sandbox.read_text(server.log) or ""):
        context.judge(id, turn.model_saw("capital is Ulaanbaatar"), "The model did not get the result.", turn.prompt)
    elif any(request.calls for request in turn.model_requests):
        context.judge(id, not turn.permissions, "The tool was allowed, but the server was not called.", turn.prompt)
    else:
        # Some agents keep MCP tools behind a tool of their own, for searching or calling them.
        first = turn.model_requests[0] if turn.model_requests else context.sample_request
        is_reachable = server.name in dumps_text(first.body) or any(_TOOL_FINDER.search(t.name) for t in first.tools)
        context.judge(
            id, is_reachable, "The agent listed the server's tools, but hid them from the model.", turn.prompt
        )


async def _log_once_listed(context: ScenarioContext, server: _ProbeServer) -> str:
    """Poll a server's log until the agent has listed its tools or the time is up, and return the log."""
    waited = 0.0
    while True:
        log = await context.sandbox.read_text(server.log) or ""
        if log:  # a server that has been reached gets more time
            limit = 2 * context.timeouts.grace
        elif context.has_model:
            limit = context.timeouts.grace
        else:
            limit = context.timeouts.grace / 4
        if "tools/list" in log or context.agent.ended or waited > limit:
            return log
        await context.listen()
        waited += context.timeouts.quiet
