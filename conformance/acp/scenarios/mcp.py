"""MCP servers over each transport. The servers run in the sandbox and keep a log of what they were asked."""

import asyncio
import re
from dataclasses import dataclass
from pathlib import Path

from conformance.acp.findings import FIX_FIRST, NO_MODEL_REMEDY
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import ScenarioStopped, not_provoked
from conformance.acp.live.turn import ScenarioSession
from conformance.acp.scenarios.mcp_calls import McpCall
from conformance.acp.traffic import TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject

_PROGRAM = Path(__file__).with_name("mcp_server.py")
_SECRET = "tapir-6071"


@dataclass(frozen=True)
class ProbeServer:
    """One copy of `mcp_server.py` in the sandbox."""

    name: str
    folder: str

    @property
    def tool(self) -> str:
        """The name of its one tool."""
        return f"{self.name}_lookup"

    @property
    def log(self) -> str:
        """The path of its log."""
        return f"{self.folder}/{self.name}.log"

    @property
    def args(self) -> list[str]:
        """The arguments for Python that start it."""
        return ["-I", "-S", f"{self.folder}/server.py", self.tool, self.log]

    def stdio_entry(self, python: str) -> JsonObject:
        """Describe it for `mcpServers`."""
        env = [{"name": "PROBE_SECRET", "value": _SECRET}]
        return {"name": self.name, "command": python, "args": self.args, "env": env}


@scenario("turn", "mcp.stdio", "mcp.all-servers", "mcp.on-load")
async def over_stdio(context: ScenarioContext) -> None:
    """The agent starts each stdio server with its variables and lists its tools, and the model can call them."""
    context.require("mcpCapabilities.stdio")
    servers = await install(context, "almanac", "atlas")
    await _use(context, "mcp.stdio", servers, [server.stdio_entry(context.python) for server in servers])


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
    [server] = await install(context, "gazetteer")
    process = await context.sandbox.spawn([context.python, *server.args, "listen"])
    port = int(await anext(process.stdout))
    url = f"http://127.0.0.1:{port}/{transport}"
    entry = {"type": transport, "name": server.name, "url": url, "headers": [{"name": "X-Secret", "value": _SECRET}]}
    await _use(context, f"mcp.{transport}", [server], [entry])


async def install(context: ScenarioContext, *names: str) -> list[ProbeServer]:
    """Put the server's program in the sandbox, and return a server for each name."""
    folder = await context.new_directory("mcp")
    await context.sandbox.write_bytes(f"{folder}/server.py", _PROGRAM.read_bytes())
    return [ProbeServer(name, folder) for name in names]


async def _use(context: ScenarioContext, id: str, servers: list[ProbeServer], entries: list[JsonObject]) -> None:
    try:
        session = await context.new_session(requirement=id, mcpServers=entries)
    except ScenarioStopped:
        await _judge_path(context, id, servers[0])
        raise
    *_, opening = context.traffic.calls("session/new")
    await context.turn(session)  # an agent may connect only when it first needs its tools
    await judge_servers(context, id, session, servers, opening)


async def judge_servers(
    context: ScenarioContext, id: str, session: ScenarioSession, servers: list[ProbeServer], opening: TrafficEntry
) -> None:
    """Judge, after a turn, the servers that the request `opening` gave. Only a call and its result make a pass."""
    logs = await asyncio.gather(*(_log_once_listed(context, server) for server in servers))
    connected = [server for server, log in zip(servers, logs, strict=True) if "tools/list" in log]
    if not context.has_model and not any(logs):
        remedy = "An agent without a model may put off connecting. Connect when the session opens to be checked."
        raise not_provoked("The agent calls no model, and did not connect to the MCP server.", remedy)
    if not connected:
        what = "connected, but never listed the server's tools" if any(logs) else "never connected to the server"
        if await _judge_path(context, id, servers[0]):
            context.judge(id, False, f"The agent accepted {opening.method}, and {what}.", opening)
        raise not_provoked(f"An earlier step failed, under {id}.", FIX_FIRST)
    if len(servers) > 1:
        detail = f"The agent connected to {len(connected)} of {len(servers)} servers."
        context.judge("mcp.all-servers", connected == servers, detail, opening)
    server = connected[-1]  # which shows up an agent that offers, or calls, only the first
    if f"tools/list {_SECRET}" not in logs[servers.index(server)]:
        context.judge(id, False, "The server did not get the variable or header that the client gave.", opening)
    if not context.has_model:
        raise not_provoked("The agent listed the server's tools, but has no model to call one.", NO_MODEL_REMEDY)
    await McpCall(context, server.name, server.tool).judge(id, session, server.log)


async def _judge_path(context: ScenarioContext, id: str, server: ProbeServer) -> bool:
    """For an agent that could not use a server: report a request to another URL, and return whether there was none."""
    paths = re.findall(r"(?m)^wrong-path (.*)", await context.sandbox.read_text(server.log) or "")
    if paths:
        *_, opening = context.traffic.calls("session/new")
        context.judge(id, False, f"The agent posted to {quote(paths[0])}, and not to the URL that it got.", opening)
    return not paths


async def _log_once_listed(context: ScenarioContext, server: ProbeServer) -> str:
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
