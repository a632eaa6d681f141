"""A bridge with a compliant agent or model behind it, for cases that test the bridge's own rules."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from conformance.bridge.compare.diff import diff_of, leaves
from conformance.bridge.drivers.bridge_process import BridgeUnderTest, Socket
from conformance.bridge.drivers.environment import SuiteEnvironment
from conformance.bridge.transcript.format import BRIDGE_DIR, OWN_RECORDER, WORK_DIR, AdapterName, Config, Header, Line
from harness._util.json_values import JsonObject
from harness.bridge.host.process import parse_object
from harness.errors import HarnessError
from harness.protocol.order import TERMINAL
from mock_sandbox import call_tool, fail, hold, reply, say

HOST_TOOL = {"name": "lookup", "inputSchema": {"type": "object", "properties": {}}}
_FLAGS = ["--workdir", WORK_DIR, "--bridge-state-dir", f"{BRIDGE_DIR}/state"]
_CONFIGS: Mapping[AdapterName, Config] = {
    "acp": Config(
        args=[*_FLAGS, "--implementation-dir", f"{BRIDGE_DIR}/implementation", "--bridge-type", "scripted"],
        env={"AI_SDK_ACP_CLIENT_APP_NAME": "conformance", "AI_SDK_ACP_CLIENT_APP_VERSION": "1"},
    ),
    "deepagents": Config(args=_FLAGS, env={"ANTHROPIC_API_KEY": "dummy-api-key"}),
}


class Unmet(HarnessError):
    def __init__(self, problem: str, diff: str = "") -> None:
        super().__init__(problem)
        self.diff = diff


def expect(found: Any, expected: Any, what: str) -> None:
    if any(leaves(expected, found)):
        raise Unmet(f"Wrong: {what}.", diff_of(expected, found))


def of_type(socket: Socket, *types: str) -> list[JsonObject]:
    return [frame for frame in socket.frames if frame.get("type") in types]


def sequenced(socket: Socket) -> list[JsonObject]:
    return [frame for frame in socket.frames if "seq" in frame]


class ScriptedBridge(BridgeUnderTest, ABC):
    """Each turn says `one`, waits for `go_on`, says `two` and ends."""

    adapter: AdapterName
    bridge_type: str

    def __init__(self, environment: SuiteEnvironment) -> None:
        config = _CONFIGS[self.adapter]
        header = Header(kind="header", scenario="", adapter=self.adapter, recorded_from=OWN_RECORDER, config=config)
        super().__init__(environment, header)

    @abstractmethod
    def start_frame(self, **fields: Any) -> JsonObject: ...

    @abstractmethod
    async def on_prompt(self, action: str) -> None:
        """Wait for the turn to reach the agent or model, which then does `talk`, `fail`, `host-tool` or `approval`."""

    @abstractmethod
    async def go_on(self) -> None: ...

    async def host(self, target: str | None = None) -> Socket:
        """A socket that has had its first frame. The bridge is launched if it has not been."""
        if not hasattr(self, "process"):
            await self.launch()
        socket = await self.connect(target)
        await self.until(lambda: socket.frames or socket.closed, "bridge-hello")
        return socket

    async def frame(self, socket: Socket, *types: str, number: int = 1) -> JsonObject:
        found = await self.until(lambda: of_type(socket, *types)[number - 1 :], " or ".join(types))
        return found[0]

    async def begin(self, socket: Socket, action: str = "talk", **fields: Any) -> None:
        said = len(of_type(socket, "text-delta"))
        await self.send(socket, self.start_frame(**fields))
        await self.on_prompt(action)
        if action == "talk":
            await self.frame(socket, "text-delta", number=said + 1)

    async def finish(self, socket: Socket) -> JsonObject:
        ended = len(of_type(socket, *TERMINAL))
        await self.go_on()
        return await self.frame(socket, *TERMINAL, number=ended + 1)

    async def turn(self, socket: Socket, **fields: Any) -> JsonObject:
        await self.begin(socket, **fields)
        expect((end := await self.finish(socket))["type"], "finish", "the end of an ordinary turn")
        return end

    async def settle(self, socket: Socket) -> None:
        """Wait until the bridge has dealt with all that this socket has sent, by way of a frame it must answer."""
        seen = len(socket.frames)
        await socket.connection.send("settle")
        answers = await self.until(
            lambda: [f for f in socket.frames[seen:] if f.get("type") == "error" and "seq" not in f], "a parse error"
        )
        socket.frames.remove(answers[-1])

    async def exit(self, socket: Socket, command: str) -> None:
        await self.send(socket, {"type": command})
        await self.until(lambda: socket.closed and self.exit_code is not None, "its exit", outlives_exit=True)

    async def hello(self, **wanted: Any) -> JsonObject:
        """The first hello on a new socket that has these fields."""
        async for _ in self.poll():
            if wanted.items() <= (hello := await self.peek()).items():
                return hello
        raise Unmet(f"No bridge-hello has {wanted}.")

    async def state_file(self, name: str, **wanted: Any) -> JsonObject:
        """The file's JSON once it has these fields. A bridge may write it a little after the fact."""
        content: JsonObject = {}
        async for _ in self.poll():
            content = parse_object(await self.sandbox.read_bytes(f"{self.state_dir}/{name}"))
            if content and not any(leaves(wanted, {key: content.get(key) for key in wanted})):
                return content
        raise Unmet(f"Wrong: {name}.", diff_of(wanted, content))

    async def logged_turn(self, socket: Socket) -> JsonObject:
        """A whole turn, once it is on disk. Upstream's writes would otherwise race with what comes next (BX-08)."""
        end = await self.turn(socket)
        async for _ in self.poll():
            if (await self.event_log())[-1:] == [end]:
                break
        return end

    async def event_log(self) -> list[JsonObject]:
        content = await self.sandbox.read_bytes(f"{self.state_dir}/event-log.ndjson") or b""
        return [parse_object(line) for line in content.splitlines()]

    async def reply_to(self, direction: str, request_id: str) -> None:
        def replied() -> bool:
            return any(line.dir == direction and line.msg.get("id") == request_id for line in self.lines)

        await self.until(replied, f"the reply to {request_id}")

    def told_of(self, output: str) -> int:
        """How many messages have carried this tool output to the agent or model."""
        return sum(output in str(line.msg) for line in self.lines if line.dir in ("mcp>agent", "bridge>model"))

    async def shell(self, command: str) -> str:
        return (await self.sandbox.run(f"cd {shlex.quote(self.folder)}{BRIDGE_DIR} && {command}")).stdout


class ScriptedAcpBridge(ScriptedBridge):
    adapter = "acp"
    bridge_type = "scripted"

    def __init__(self, environment: SuiteEnvironment) -> None:
        super().__init__(environment)
        self.add_listener(self._answer)
        self._prompts: list[Any] = []
        self._taken = 0
        self._open: Any = None

    def start_frame(self, **fields: Any) -> JsonObject:
        shared = {"prompt": [{"type": "text", "text": "Go."}], "tools": [], "builtinTools": []}
        return {"type": "start", **shared, "permissionMode": "allow-all"} | fields

    async def on_prompt(self, action: str) -> None:
        await self.until(lambda: len(self._prompts) > self._taken, "session/prompt")
        self._open = self._prompts[self._taken]
        self._taken += 1
        if action == "talk":
            self._say("one")
        elif action == "fail":
            self._reply(error={"code": -32603, "message": "It broke"})
        elif action == "host-tool":
            await self._call_host_tool()
        else:
            kinds = ("allow_once", "reject_once") if action == "approval" else ()
            options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
            call = {"toolCallId": "call", "title": "Run", "kind": "execute", "rawInput": {"command": "true"}}
            self._tell(
                id="ask", method="session/request_permission", params=self._in_session(toolCall=call, options=options)
            )

    async def go_on(self) -> None:
        self._say("two")
        self._reply(result={"stopReason": "end_turn"})

    async def _call_host_tool(self) -> None:
        self.start_mcp_server()
        client = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bridge", "version": "1"}}
        for method, params in (("initialize", client), ("tools/list", {})):
            self.tell_mcp_server({"jsonrpc": "2.0", "id": method, "method": method, "params": params})
            await self.reply_to("mcp>agent", method)
        call = {"name": HOST_TOOL["name"], "arguments": {}}
        self.tell_mcp_server({"jsonrpc": "2.0", "id": "call", "method": "tools/call", "params": call})

    def _answer(self, line: Line) -> None:
        request_id = line.msg.get("id")
        match line.msg.get("method") if line.dir == "bridge>agent" else None:
            case "initialize":
                self._tell(id=request_id, result={"protocolVersion": 1, "agentCapabilities": {}})
            case "session/new":
                self._tell(id=request_id, result={"sessionId": "bridge"})
            case "session/prompt":
                self._prompts.append(request_id)
            case "session/cancel" if self._open is not None:
                self._reply(result={"stopReason": "cancelled"})
            case None if line.dir == "bridge>agent" and request_id == "ask":
                self._update(sessionUpdate="tool_call_update", toolCallId="call", status="completed")

    def _say(self, text: str) -> None:
        self._update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})

    def _update(self, **update: Any) -> None:
        self._tell(method="session/update", params=self._in_session(update=update))

    def _reply(self, **outcome: Any) -> None:
        self._tell(id=self._open, **outcome)
        self._open = None

    def _tell(self, **message: Any) -> None:
        self.tell_bridge({"jsonrpc": "2.0", **message})

    def _in_session(self, **params: Any) -> JsonObject:
        return {"sessionId": "bridge", **params}


class ScriptedDeepAgentsBridge(ScriptedBridge):
    adapter = "deepagents"
    bridge_type = "deepagents"

    def start_frame(self, **fields: Any) -> JsonObject:
        return {
            "type": "start",
            "prompt": "Go.",
            "tools": [],
            "model": "scripted",
            "permissionMode": "allow-all",
        } | fields

    async def on_prompt(self, action: str) -> None:
        self._hold = hold("one") if action == "talk" else None
        tools = {"host-tool": call_tool("lookup"), "approval": call_tool("execute", command="true")}
        await self._answer(reply(self._hold, say("two")) if self._hold else tools.get(action) or fail(400, "It broke"))

    async def go_on(self) -> None:
        if self._hold:
            self._hold.release()
        else:
            await self._answer(say("two"))

    async def _answer(self, step: Any) -> None:
        waiting = await self.until(lambda: [c for c in self.model_calls if not c.answer.done()], "a model request")
        waiting[0].answer.set_result(step)


SCRIPTED_BRIDGES: Mapping[AdapterName, type[ScriptedAcpBridge | ScriptedDeepAgentsBridge]] = {
    "acp": ScriptedAcpBridge,
    "deepagents": ScriptedDeepAgentsBridge,
}
