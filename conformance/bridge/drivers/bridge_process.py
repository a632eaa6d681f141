"""One bridge process and the parties around it, with a log of all that passes between them."""

import asyncio
import re
import secrets
import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeVar

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake

from conformance.bridge.drivers.environment import SuiteEnvironment
from conformance.bridge.drivers.message_log import MessageLog, NoProgressError, parse_message
from conformance.bridge.drivers.proxy_client import ProxyClient, proxied_agent
from conformance.bridge.transcript.format import BRIDGE_DIR, HOST_TOOL_SERVER, WORK_DIR, Header
from conformance.bridge.transcript.model_traffic import UNRECORDED
from conformance.core.json_text import map_strings
from harness import limits
from harness._util import codec
from harness._util.json_values import JsonObject, objects
from harness._util.redaction import Secrets
from harness.bridge.host.process import BridgeProcess
from harness.errors import BridgeError
from harness.sandbox.contract import Process
from mock_sandbox import ModelRequest
from mock_sandbox.model.steps import Answer

T = TypeVar("T")

_SETTLE = "_conformance/settle"
_STDERR_BYTES = 8000
_DESCRIPTOR = {"privateHome": False, "args": [], "envKeys": []}
_RECORDED_PATH = re.compile(rf"({WORK_DIR}|{BRIDGE_DIR})(?![\w-]|\.\w)")


@dataclass(eq=False)
class Socket:
    """A connection to the bridge, with the frames that have come on it."""

    connection: ClientConnection
    logged: bool
    frames: list[JsonObject] = field(default_factory=list)
    closed: bool = False
    closed_by_host: bool = False


@dataclass(frozen=True)
class ModelCall:
    """A request to the model that waits for the replay to answer it."""

    request: ModelRequest
    answer: "asyncio.Future[Answer]"


class BridgeUnderTest(MessageLog):
    """A bridge in a folder of its own, with a stand-in for its agent or its model."""

    subject = "bridge"

    def __init__(self, environment: SuiteEnvironment, header: Header, expected_lines: int = 0) -> None:
        super().__init__(environment.deadline, expected_lines)
        self.environment = environment
        self.header = header
        self.sandbox = environment.sandbox
        self._resources = environment.resources
        self.folder = self._resources.new_folder()
        self.work_dir = self.folder + WORK_DIR
        self.state_dir = f"{self.folder}{BRIDGE_DIR}/state"
        self.token = secrets.token_hex(32)
        self.agents: list[ProxyClient] = []
        self.model_calls: list[ModelCall] = []
        self._env: dict[str, str] = {}
        self._settled = False

    @asynccontextmanager
    async def prepared(self) -> AsyncIterator[None]:
        """Lay out the work directory and the agent or model. Leaving ends all that the bridge has started."""
        async with self.running():
            await self.sandbox.run(f"mkdir -p {shlex.quote(self.work_dir)}")
            for path, content in self.header.files.items():
                await self.sandbox.write_text(f"{self.work_dir}/{path}", codec.mend(self.live(content)))
            if self.header.adapter == "acp":
                descriptor = _DESCRIPTOR | (self.header.config.implementation or {})
                folder = f"{self.folder}{BRIDGE_DIR}/implementation"
                arrivals = await self.cleanup.enter_async_context(proxied_agent(self._resources, folder, descriptor))
                self.spawn(self._accept_agents(arrivals))
            else:
                model, url = await self.cleanup.enter_async_context(self.environment.model())
                model.otherwise = self._on_model_request
                self._env = {"ANTHROPIC_BASE_URL": url}
            yield

    def live(self, value: T) -> T:
        """A recorded value, with the paths of this bridge."""
        changed: T = map_strings(value, lambda text: _RECORDED_PATH.sub(lambda path: self.folder + path[0], text))
        return changed

    async def spawn_bridge(self, env: Mapping[str, str] | None = None) -> Process:
        """Start the bridge's process, with `env` on top of its usual variables, and do not wait for it."""
        program = await self.environment.program(self.header.adapter, self.header.scenario)
        flags = shlex.join(self.live(self.header.config.args))
        link = {"BRIDGE_WS_PORT": "0", "BRIDGE_WS_HOST": self.sandbox.bridge_bind_address}
        variables = {**self.live(self.header.config.env), **program.env, **self._env, **link}
        process = await self.sandbox.spawn(
            f"exec 2>>{shlex.quote(self.folder)}/stderr; {program.command} {flags}",
            working_directory=program.directory,
            env=variables | {"BRIDGE_CHANNEL_TOKEN": self.token} | dict(env or {}),
        )
        self.cleanup.push_async_callback(process.kill)
        return process

    async def launch(self, env: Mapping[str, str] | None = None) -> None:
        """Start the bridge and wait for its ready line."""
        self.exit_code = None
        self.process = await self.spawn_bridge(env)
        watched = BridgeProcess(self.process, self.header.adapter, Secrets())
        self.cleanup.push_async_callback(watched.release)
        self.port = await watched.ready(self.sandbox, f"{self.folder}/no-meta-file", self.deadline)
        self.url = (await self._resources.expose_port(self.port)).url.rstrip("/")
        self.spawn(self._watch_exit(self.process))

    async def connect(self, target: str | None = None, *, logged: bool = True) -> Socket:
        """Open a socket to `target`, a path and query that by default holds the right token."""
        url = self.url + (f"/?agent_bridge_token={self.token}" if target is None else target)
        try:
            connection = await connect(
                url,
                max_size=limits.FRAME_BYTES,
                open_timeout=self.deadline,
                proxy=None,
                compression=None,
                ping_interval=None,
            )
        except (OSError, InvalidHandshake) as error:
            raise BridgeError(f"Cannot connect to the bridge: {error or 'it did not answer'}") from None
        self.cleanup.callback(connection.transport.abort)
        socket = Socket(connection, logged)
        if logged:
            self.log("event", {"type": "connect"})
        self.spawn(self._read_socket(socket))
        return socket

    async def disconnect(self, socket: Socket) -> None:
        """Close a socket from the host's side, and wait until it is closed."""
        socket.closed_by_host = True
        await socket.connection.close()
        await self.until(lambda: socket.closed, "the socket to close", outlives_exit=True)
        if socket.logged:
            self.log("event", {"type": "disconnect", "by": "host"})

    async def peek(self) -> JsonObject:
        """The hello on a spare socket, which claims nothing and stays out of the log."""
        spare = await self.connect(logged=False)
        await self.until(lambda: spare.frames, "bridge-hello")
        await self.disconnect(spare)
        return spare.frames[0]

    async def send(self, socket: Socket, command: JsonObject) -> None:
        """Log a command and send it. If the socket has closed, it is lost as a real host's would be."""
        self.log("host>bridge", command)
        with suppress(ConnectionClosed):
            await socket.connection.send(codec.dumps(command), text=True)

    def tell_bridge(self, message: JsonObject) -> None:
        """Send a JSON-RPC message as the latest agent."""
        self.log("agent>bridge", message)
        self.agents[-1].write("stdio", codec.dumps(message))

    async def settle_agent(self) -> None:
        """Wait until the bridge has read all that the agent has sent, by way of a request that it must refuse."""
        self._settled = False
        self.agents[-1].write("stdio", codec.dumps({"jsonrpc": "2.0", "id": _SETTLE, "method": _SETTLE, "params": {}}))
        await self.until(lambda: self._settled, "a reply to a request for an unknown method")

    def start_mcp_server(self) -> None:
        """Start the host-tool MCP server as the bridge told the agent to, unless this agent has done so."""
        if self.agents[-1].has_child:
            return
        requests = (line.msg for line in reversed(self.lines) if line.dir == "bridge>agent")
        servers = (server for request in requests for server in objects(request, "params", "mcpServers"))
        server = next((one for one in servers if one.get("name") == HOST_TOOL_SERVER and "command" in one), None)
        if not server:
            raise NoProgressError(f"The bridge named no stdio MCP server {HOST_TOOL_SERVER} to the agent.")
        env = {variable["name"]: variable["value"] for variable in server.get("env", ())}
        self.agents[-1].start_child([server["command"], *server.get("args", ())], env)

    def tell_mcp_server(self, message: JsonObject) -> None:
        """Send a JSON-RPC message to the host-tool MCP server that the latest agent started."""
        self.log("agent>mcp", message)
        self.agents[-1].write("child", codec.dumps(message))

    def end_agent(self, event: JsonObject) -> None:
        """Make the agent exit as an `agent-exit` event says."""
        self.log("event", event)
        self.agents[-1].exit(event.get("code") or 0)

    async def log_files(self) -> None:
        """Log what is in the work directory, as a `files-after` event."""
        self.log("event", {"type": "files-after", "files": await self._resources.files_in(self.work_dir)})

    async def stderr(self) -> str:
        """The last of what the bridge, and the agent through it, wrote to stderr."""
        return (await self.sandbox.run(f"tail -c {_STDERR_BYTES} {shlex.quote(self.folder)}/stderr")).stdout

    async def _watch_exit(self, process: Process) -> None:
        code = await process.wait()
        await asyncio.sleep(0.05)  # its last frames may still be on their way
        if process is self.process:
            self.exit_code = code
            self.log("event", {"type": "bridge-exit", "code": code})

    async def _read_socket(self, socket: Socket) -> None:
        with suppress(ConnectionClosed):
            async for data in socket.connection:
                frame = parse_message(data)
                socket.frames.append(frame)
                if socket.logged:
                    self.log("bridge>host", frame)
                self.notify()
        socket.closed = True
        if socket.logged and not socket.closed_by_host:
            closing = {"code": socket.connection.close_code, "reason": socket.connection.close_reason}
            self.log("event", {"type": "disconnect", "by": "bridge", **closing})

    async def _accept_agents(self, arrivals: AsyncIterator[ProxyClient]) -> None:
        async for agent in arrivals:
            self.cleanup.callback(agent.close)
            self.agents.append(agent)
            self.spawn(self._read_agent(agent))

    async def _read_agent(self, agent: ProxyClient) -> None:
        async for stream, data in agent.lines():
            message = parse_message(data)
            if message.get("id") == _SETTLE:
                self._settled = True
                self.notify()
            else:
                self.log("bridge>agent" if stream == "stdio" else "mcp>agent", message)
        if agent.child_exit_code is not None:
            raise NoProgressError(f"The host-tool MCP server exited with code {agent.child_exit_code}.")

    async def _on_model_request(self, request: ModelRequest) -> Answer:
        call = ModelCall(request, asyncio.get_running_loop().create_future())
        self.model_calls.append(call)
        self.cleanup.callback(call.answer.cancel)
        unrecorded = {key: request.body[key] for key in ("system", "tools") if key in request.body}
        self.log("bridge>model", summary_of(request.body) | {UNRECORDED: unrecorded})
        return await call.answer


def summary_of(request: JsonObject) -> JsonObject:
    """What a transcript keeps of an Anthropic Messages request."""
    kept = {key: request[key] for key in ("model", "tools", "thinking", "messages") if key in request}
    return kept | {"tools": [tool["name"] for tool in request.get("tools", ())]}
