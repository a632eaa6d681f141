"""A bridge with a compliant agent or model behind it, for cases that test the bridge's own rules."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal

from typing_extensions import override

from conformance.bridge.compare.diff import diff_of, leaves
from conformance.bridge.drivers import acp_variables
from conformance.bridge.drivers.bridge_process import BridgeUnderTest, Socket
from conformance.bridge.drivers.environment import SuiteEnvironment
from conformance.bridge.rules.expectations import RuleBrokenError, expect
from conformance.bridge.transcript.format import BRIDGE_DIR, OWN_RECORDER, WORK_DIR, AdapterName, Config, Header, Line
from harness._util.json_values import JsonObject
from harness.bridge.host.process import parse_object
from harness.protocol.order import TERMINAL
from mock_sandbox import call_tool, fail, hold, reply, say
from mock_sandbox.model.steps import Answer

HOST_TOOL = {"name": "lookup", "inputSchema": {"type": "object", "properties": {}}}
_FLAGS = ["--workdir", WORK_DIR, "--bridge-state-dir", f"{BRIDGE_DIR}/state"]
_CONFIGS: Mapping[AdapterName, Config] = {
    "acp": Config(
        args=[*_FLAGS, "--implementation-dir", f"{BRIDGE_DIR}/implementation", "--bridge-type", "scripted"],
        env={acp_variables.APP_NAME: "conformance", acp_variables.APP_VERSION: "1"},
    ),
    "deepagents": Config(args=_FLAGS, env={"ANTHROPIC_API_KEY": "dummy-api-key"}),
}

_Action = Literal["talk", "fail", "host-tool", "approval", "approval-without-options"]
"""What the agent or model does when a turn reaches it. Only an ACP agent can do the last."""


def of_type(socket: Socket, *types: str) -> list[JsonObject]:
    """The frames that the socket has had of any of these types."""
    return [frame for frame in socket.frames if frame.get("type") in types]


def sequenced(socket: Socket) -> list[JsonObject]:
    """The frames that the socket has had with a `seq`."""
    return [frame for frame in socket.frames if "seq" in frame]


class ScriptedBridge(BridgeUnderTest, ABC):
    """In an ordinary turn, the agent or model says `one`, waits for `complete_answer`, says `two` and ends."""

    adapter: AdapterName
    bridge_type: str

    def __init__(self, environment: SuiteEnvironment) -> None:
        config = _CONFIGS[self.adapter]
        header = Header(kind="header", scenario="", adapter=self.adapter, recorded_from=OWN_RECORDER, config=config)
        super().__init__(environment, header)
        self._was_launched = False

    @override
    async def launch(self, env: Mapping[str, str] | None = None) -> None:
        self._was_launched = True
        await super().launch(env)

    @abstractmethod
    def start_frame(self, **fields: Any) -> JsonObject:
        """A valid `start` for this adapter, with `fields` on top."""

    @abstractmethod
    async def answer_prompt(self, action: _Action) -> None:
        """Wait for the turn to reach the agent or model, which then begins its answer with `action`."""

    @abstractmethod
    async def complete_answer(self) -> None:
        """Have the agent or model say `two` and end the turn."""

    async def open_socket(self, target: str | None = None) -> Socket:
        """Connect, and wait for the first frame or a close. The bridge is launched if it has not been."""
        if not self._was_launched:
            await self.launch()
        socket = await self.connect(target)
        await self.until(lambda: socket.frames or socket.closed, "bridge-hello")
        return socket

    async def wait_for_frame(self, socket: Socket, *types: str, number: int = 1) -> JsonObject:
        """The socket's `number`th frame, counted from 1, among those of these types."""
        found = await self.until(lambda: of_type(socket, *types)[number - 1 :], " or ".join(types))
        return found[0]

    async def start_turn(self, socket: Socket, action: _Action = "talk", **fields: Any) -> None:
        """Send a `start` with `fields`, and have it answered with `action`. With `talk`, wait for the text."""
        said = len(of_type(socket, "text-delta"))
        await self.send(socket, self.start_frame(**fields))
        await self.answer_prompt(action)
        if action == "talk":
            await self.wait_for_frame(socket, "text-delta", number=said + 1)

    async def finish_turn(self, socket: Socket) -> JsonObject:
        """Complete the answer, and return the turn's `finish` or `error` frame."""
        ended = len(of_type(socket, *TERMINAL))
        await self.complete_answer()
        return await self.wait_for_frame(socket, *TERMINAL, number=ended + 1)

    async def run_turn(self, socket: Socket, **fields: Any) -> JsonObject:
        """Run an ordinary turn and return its `finish`. Raises `RuleBrokenError` if it ends otherwise."""
        await self.start_turn(socket, **fields)
        end = await self.finish_turn(socket)
        expect(end["type"], "finish", "the end of an ordinary turn")
        return end

    async def wait_until_handled(self, socket: Socket) -> None:
        """Wait until the bridge has dealt with all that this socket has sent, by way of a frame it must answer."""
        seen = len(socket.frames)
        await socket.connection.send("settle")

        def parse_errors() -> list[JsonObject]:
            return [frame for frame in socket.frames[seen:] if frame.get("type") == "error" and "seq" not in frame]

        answers = await self.until(parse_errors, "a parse error")
        socket.frames.remove(answers[-1])

    async def shut_down(self, socket: Socket, command: str) -> None:
        """Send `stop` or `destroy`, and wait until the socket has closed and the bridge has exited."""
        await self.send(socket, {"type": command})
        await self.until(lambda: socket.closed and self.exit_code is not None, "its exit", outlives_exit=True)

    async def wait_for_hello(self, **wanted: Any) -> JsonObject:
        """The first hello on a new socket that has these fields."""
        async for _ in self.poll():
            hello = await self.peek()
            if wanted.items() <= hello.items():
                return hello
        raise RuleBrokenError(f"No bridge-hello has {wanted}.")

    async def wait_for_state_file(self, name: str, **wanted: Any) -> JsonObject:
        """The file's JSON once it has these fields. A bridge may write it a little after the fact."""
        content: JsonObject = {}
        async for _ in self.poll():
            content = parse_object(await self.sandbox.read_bytes(f"{self.state_dir}/{name}"))
            if content and not any(leaves(wanted, {key: content.get(key) for key in wanted})):
                return content
        raise RuleBrokenError(f"Wrong: {name}.", diff_of(wanted, content))

    async def run_logged_turn(self, socket: Socket) -> JsonObject:
        """A whole turn, once it is on disk. Upstream's writes would otherwise race with what comes next (BX-08)."""
        end = await self.run_turn(socket)
        async for _ in self.poll():
            if (await self.read_event_log())[-1:] == [end]:
                break
        return end

    async def read_event_log(self) -> list[JsonObject]:
        """The frames in the log on disk, or none if there is no log."""
        content = await self.sandbox.read_bytes(f"{self.state_dir}/event-log.ndjson")
        if content is None:
            return []
        return [parse_object(line) for line in content.splitlines()]

    async def wait_for_reply(self, direction: str, request_id: str) -> None:
        """Wait until a message with this JSON-RPC id has gone in this direction."""

        def replied() -> bool:
            return any(line.dir == direction and line.msg.get("id") == request_id for line in self.lines)

        await self.until(replied, f"the reply to {request_id}")

    def times_passed_on(self, output: str) -> int:
        """How many messages have carried this tool output to the agent or model."""
        return sum(output in str(line.msg) for line in self.lines if line.dir in ("mcp>agent", "bridge>model"))

    async def shell(self, command: str) -> str:
        """The output of a command that is run in the bridge's own directory."""
        return (await self.sandbox.run(f"cd {shlex.quote(self.folder)}{BRIDGE_DIR} && {command}")).stdout


class ScriptedAcpBridge(ScriptedBridge):
    """An ACP bridge, whose agent is scripted through a stdio proxy."""

    adapter = "acp"
    bridge_type = "scripted"

    def __init__(self, environment: SuiteEnvironment) -> None:
        super().__init__(environment)
        self.add_listener(self._answer)
        self._prompt_ids: list[Any] = []
        self._prompts_answered = 0
        self._open_prompt_id: Any = None

    @override
    def start_frame(self, **fields: Any) -> JsonObject:
        shared = {"prompt": [{"type": "text", "text": "Go."}], "tools": [], "builtinTools": []}
        return {"type": "start", **shared, "permissionMode": "allow-all"} | fields

    @override
    async def answer_prompt(self, action: _Action) -> None:
        await self.until(lambda: len(self._prompt_ids) > self._prompts_answered, "session/prompt")
        self._open_prompt_id = self._prompt_ids[self._prompts_answered]
        self._prompts_answered += 1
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

    @override
    async def complete_answer(self) -> None:
        self._say("two")
        self._reply(result={"stopReason": "end_turn"})

    async def _call_host_tool(self) -> None:
        self.start_mcp_server()
        client = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bridge", "version": "1"}}
        for method, params in (("initialize", client), ("tools/list", {})):
            self.tell_mcp_server({"jsonrpc": "2.0", "id": method, "method": method, "params": params})
            await self.wait_for_reply("mcp>agent", method)
        call = {"name": HOST_TOOL["name"], "arguments": {}}
        self.tell_mcp_server({"jsonrpc": "2.0", "id": "call", "method": "tools/call", "params": call})

    def _answer(self, line: Line) -> None:
        if line.dir != "bridge>agent":
            return
        request_id = line.msg.get("id")
        match line.msg.get("method"):
            case "initialize":
                self._tell(id=request_id, result={"protocolVersion": 1, "agentCapabilities": {}})
            case "session/new":
                self._tell(id=request_id, result={"sessionId": "bridge"})
            case "session/prompt":
                self._prompt_ids.append(request_id)
            case "session/cancel" if self._open_prompt_id is not None:
                self._reply(result={"stopReason": "cancelled"})
            case None if request_id == "ask":
                self._update(sessionUpdate="tool_call_update", toolCallId="call", status="completed")

    def _say(self, text: str) -> None:
        self._update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})

    def _update(self, **update: Any) -> None:
        self._tell(method="session/update", params=self._in_session(update=update))

    def _reply(self, **outcome: Any) -> None:
        self._tell(id=self._open_prompt_id, **outcome)
        self._open_prompt_id = None

    def _tell(self, **message: Any) -> None:
        self.tell_bridge({"jsonrpc": "2.0", **message})

    def _in_session(self, **params: Any) -> JsonObject:
        return {"sessionId": "bridge", **params}


class ScriptedDeepAgentsBridge(ScriptedBridge):
    """A Deep Agents bridge, whose model is scripted."""

    adapter = "deepagents"
    bridge_type = "deepagents"

    @override
    def start_frame(self, **fields: Any) -> JsonObject:
        return {
            "type": "start",
            "prompt": "Go.",
            "tools": [],
            "model": "scripted",
            "permissionMode": "allow-all",
        } | fields

    @override
    async def answer_prompt(self, action: _Action) -> None:
        self._hold = None
        if action == "talk":
            self._hold = hold("one")
            await self._answer(reply(self._hold, say("two")))
        elif action == "host-tool":
            await self._answer(call_tool("lookup"))
        elif action == "approval":
            await self._answer(call_tool("execute", command="true"))
        else:
            await self._answer(fail(400, "It broke"))

    @override
    async def complete_answer(self) -> None:
        if self._hold:
            self._hold.release()
        else:
            await self._answer(say("two"))

    async def _answer(self, step: Answer) -> None:
        waiting = await self.until(lambda: [c for c in self.model_calls if not c.answer.done()], "a model request")
        waiting[0].answer.set_result(step)


SCRIPTED_BRIDGES: Mapping[AdapterName, type[ScriptedAcpBridge | ScriptedDeepAgentsBridge]] = {
    "acp": ScriptedAcpBridge,
    "deepagents": ScriptedDeepAgentsBridge,
}
