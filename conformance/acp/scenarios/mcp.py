"""MCP servers over each transport. The servers run in the sandbox and keep a log of what they were asked."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from conformance.acp.findings import MEND
from conformance.acp.live.context import ScenarioContext, not_provoked
from conformance.acp.live.scheduler import scenario
from conformance.acp.live.turn import ScenarioSession
from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject
from mock_sandbox import ModelRequest, NoSuchToolError, call_mcp_tool, say
from mock_sandbox.model.steps import Answer

_PROGRAM = Path(__file__).with_name("mcp_server.py")
_SECRET = "tapir-6071"
_GATEWAY = re.compile("mcp|tool", re.IGNORECASE)


@dataclass(frozen=True)
class Server:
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
async def over_stdio(scene: ScenarioContext) -> None:
    servers = await _install(scene, "almanac", "atlas")
    env = [{"name": "PROBE_SECRET", "value": _SECRET}]
    entries = [{"name": s.name, "command": scene.stage.python, "args": s.args, "env": env} for s in servers]
    await _use(scene, "mcp.stdio", servers, entries)


@scenario("turn", "mcp.http")
async def over_http(scene: ScenarioContext) -> None:
    await _over_network(scene, "http")


@scenario("turn", "mcp.sse")
async def over_sse(scene: ScenarioContext) -> None:
    await _over_network(scene, "sse")


async def _over_network(scene: ScenarioContext, transport: str) -> None:
    scene.require(f"mcpCapabilities.{transport}")
    [server] = await _install(scene, "gazetteer")
    process = await scene.box.spawn([scene.stage.python, *server.args, "listen"])
    url = f"http://127.0.0.1:{int(await anext(process.stdout))}/{transport}"
    entry = {"type": transport, "name": server.name, "url": url, "headers": [{"name": "X-Secret", "value": _SECRET}]}
    await _use(scene, f"mcp.{transport}", [server], [entry])


async def _install(scene: ScenarioContext, *names: str) -> list[Server]:
    folder = await scene.stage.new_directory("mcp")
    await scene.box.write_bytes(f"{folder}/server.py", _PROGRAM.read_bytes())
    return [Server(name, folder) for name in names]


async def _use(scene: ScenarioContext, id: str, servers: list[Server], entries: list[JsonObject]) -> None:
    session = await scene.new_session(blame=id, mcpServers=entries)
    *_, opening = scene.agent.traffic.calls("session/new")
    await scene.turn(session)  # an agent may connect only when it first needs its tools
    logs = await asyncio.gather(*(_log_once_listed(scene, server) for server in servers))
    connected = [server for server, log in zip(servers, logs, strict=True) if "tools/list" in log]
    if not scene.survey.request and not any(logs):
        remedy = "An agent without a model may put off connecting. Connect when the session opens to be checked."
        raise not_provoked("The agent calls no model, and did not connect to the MCP server.", remedy)
    what = "connected, but never listed the server's tools" if any(logs) else "never connected to the server"
    scene.judge(id, connected, f"The agent accepted the session, and {what}.", opening)
    if not connected:
        raise not_provoked(f"An earlier step failed, under {id}.", MEND)
    if len(servers) > 1:
        detail = f"The agent connected to {len(connected)} of {len(servers)} servers."
        scene.judge("mcp.all-servers", connected == servers, detail, opening)
    server, log = connected[0], logs[servers.index(connected[0])]
    scene.judge(id, _SECRET in log, "The server did not get the variable or header that the client gave.", opening)
    if scene.survey.request:
        await _call(scene, id, session, server)


async def _call(scene: ScenarioContext, id: str, session: ScenarioSession, server: Server) -> None:
    call = call_mcp_tool(server.name, server.tool, key="capital")

    def call_if_offered(request: ModelRequest) -> Answer:
        with suppress(NoSuchToolError):
            scene.stage.model.call_for(call, request)
            return call
        return say("I have no such tool.")

    turn = await scene.turn(session, call_if_offered, say("I have looked it up."))
    if "tools/call" in (await scene.box.read_text(server.log) or ""):
        scene.judge(id, turn.model_saw("capital is Ulaanbaatar"), "The model did not get the result.", turn.prompt)
    elif any(request.calls for request in turn.script.requests):
        scene.judge(id, not turn.permissions, "The tool was allowed, but the server was not called.", turn.prompt)
    else:
        # Some agents keep MCP tools behind a tool of their own, for searching or calling them.
        first = turn.script.requests[0] if turn.script.requests else scene.offer
        is_reachable = server.name in dumps_text(first.body) or any(_GATEWAY.search(t.name) for t in first.tools)
        scene.judge(id, is_reachable, "The agent listed the server's tools, but hid them from the model.", turn.prompt)


async def _log_once_listed(scene: ScenarioContext, server: Server) -> str:
    """A server that has been reached gets more time. A file cannot be waited on, so this polls."""
    waited, step = 0.0, scene.patience.moment
    while "tools/list" not in (log := await scene.box.read_text(server.log) or "") and not scene.agent.ended:
        if waited > (2 if log else 1 if scene.survey.request else 1 / 4) * scene.patience.grace:
            break
        await scene.linger()
        waited += step
    return log
