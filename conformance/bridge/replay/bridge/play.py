"""The bridge end: play a transcript's host, agent and model to a live bridge, and write down what it does.

Each recorded input is sent once the bridge has sent what led up to it. Whether that was right is for the comparison.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Any

from conformance.bridge.drivers.bridge_process import BridgeUnderTest, ModelCall, Socket
from conformance.bridge.drivers.environment import SuiteEnvironment
from conformance.bridge.drivers.message_log import NoProgressError
from conformance.bridge.transcript.call_names import QUESTIONS
from conformance.bridge.transcript.format import Line, Transcript, frames_of
from conformance.bridge.transcript.model_traffic import OUTPUT_TOOL, exchanges_in, input_pieces, opening_of
from conformance.bridge.transcript.progress import BridgeProgress, Cue
from conformance.core.json_text import map_strings
from harness._util.json_values import JsonObject, as_object
from harness.errors import HarnessError
from mock_sandbox import fail, hold, replay

_CORRELATION_KEY = "ai-sdk-harness-acp-correlation"


@dataclass(frozen=True)
class BridgeRun:
    transcript: Transcript
    """What happened, with the recording's paths."""
    stuck: str | None = None
    """Why the replay stopped early."""
    stuck_at: int = 0
    stderr: str = ""


async def play_to_bridge(environment: SuiteEnvironment, script: Transcript, awaited: Container[int]) -> BridgeRun:
    """Replay `script`. Of the bridge's own lines, only those whose number is in `awaited` are waited for."""
    bridge = BridgeUnderTest(environment, script.header, len(script.lines))
    player = _PeerPlayer(bridge, script)
    stuck = None
    async with bridge.prepared():
        try:
            await bridge.launch()
            await player.play(awaited)
        except HarnessError as error:
            stuck = str(error)
        return BridgeRun(replace(script, lines=list(player.heard)), stuck, player.line_number, await bridge.stderr())


class _PeerPlayer:
    def __init__(self, bridge: BridgeUnderTest, script: Transcript) -> None:
        self.line_number = 1
        self.heard: list[Line] = []
        self._bridge = bridge
        self._script = script
        self._whole, self._recorded, self._live = (BridgeProgress(script.adapter) for _ in range(3))
        for line in script.lines:
            self._whole.take(line)
        self._due: Counter[Cue] = Counter()
        self._owed: set[Cue] = set()
        self._surprised = False
        self._socket: Socket | None = None
        self._recorded_tokens = {repr(line.msg.get("id")): token for line in script.lines if (token := _token_in(line))}
        self._live_tokens: dict[str, str] = {}
        self._restored_tokens: dict[str, str] = {}
        self._given = {line.msg.get(key) for line in frames_of(script.lines) for key in QUESTIONS.values()}
        self._requests = {exchange.reply: exchange.request for exchange in exchanges_in(script.lines)}
        self._openings = {opening_of(request.msg) for request in self._requests.values()}
        bridge.add_listener(self._hear)

    async def play(self, awaited: Container[int]) -> None:
        lines = self._script.lines
        for index, line in enumerate(lines):
            self.line_number = line.number
            cues = self._recorded.take(line)
            if line.number in awaited:
                self._due.update(cues)
                self._owed.update(cues)
            if not cues and not line.frame_type:
                await self._act(line, lines[min(index + 1, len(lines) - 1)])
        await self._catch_up(held_too=True)
        if self._socket and not self._socket.closed:
            await self._until(lambda: not self._live.turns.running, "the end of the turn")

    def _hear(self, line: Line) -> None:
        if (token := _token_in(line)) and (recorded := self._recorded_tokens.get(repr(line.msg.get("id")))):
            self._live_tokens[recorded], self._restored_tokens[token] = token, recorded
        self.heard.append(heard := Line(line.number, line.dir, map_strings(line.msg, self._as_recorded)))
        # Nobody would answer a question that the recording lacks, so there is no use in waiting.
        questions = [cue for cue in self._live.take(heard) if cue.role == "question"]
        self._surprised |= any(self._live.counts[cue] > self._whole.counts[cue] for cue in questions)

    def _as_recorded(self, text: str) -> str:
        return self._restored_tokens.get(text) or text.replace(self._bridge.folder, "")

    def _as_live(self, message: JsonObject) -> JsonObject:
        changed: JsonObject = map_strings(self._bridge.live(message), lambda text: self._live_tokens.get(text, text))
        return changed

    async def _until(self, condition: Callable[[], Any], what: str, *, within_turn: bool = False) -> None:
        def in_vain() -> bool:
            return self._surprised or (within_turn and not self._live.turns.running)

        await self._bridge.until(lambda: condition() or in_vain(), what)
        if not condition():
            raise NoProgressError(f"The bridge took another course, without {what}.")

    async def _reach(self, cue: Cue, count: int) -> bool:
        """Wait for the bridge to send this many. False if their turn ends first."""
        await self._until(lambda: self._live.counts[cue] >= count or 0 < cue.turn <= self._live.turns.ended, cue.what)
        return self._live.counts[cue] >= count

    async def _catch_up(self, *, held_too: bool = False) -> None:
        """Wait for what the recording has by now. Tool frames may be held back, so only an interruption awaits them."""
        for cue in sorted(cue for cue in self._owed if held_too or cue.role != "may be held"):
            await self._reach(cue, self._due[cue])
            self._owed.remove(cue)

    async def _live_id(self, direction: str, recorded_id: Any) -> Any:
        """The id under which the bridge asks the same question now."""
        if not (question := self._recorded.question(direction, recorded_id)):
            # A bridge may count its approvals, so an id that the recording never gives could match a live one.
            return recorded_id if direction != "bridge>host" or recorded_id in self._given else f"unasked-{recorded_id}"
        if not await self._reach(*question):
            raise NoProgressError(f"The bridge ended the turn without {question[0].what}.")
        return self._live.id_of(question)

    async def _act(self, line: Line, following: Line) -> None:
        if line.dir == "model>bridge":
            await self._answer_as_model(line)
        elif line.is_command(*QUESTIONS):
            if self._script.adapter == "acp":  # the answer must not overtake what the agent has said before it
                await self._catch_up()
            key = QUESTIONS[line.msg["type"]]
            await self._send(line.msg | {key: await self._live_id("bridge>host", line.msg[key])})
        elif line.dir in ("agent>bridge", "agent>mcp") or line.is_event("pause", "agent-exit"):
            await self._catch_up()
            await self._act_as_agent(line)
        else:
            await self._catch_up(held_too=True)
            await self._act_as_host(line, following)

    async def _act_as_host(self, line: Line, following: Line) -> None:
        bridge = self._bridge
        if line.is_event("connect"):
            if following.frame_type == "bridge-hello" and following.msg.get("lastSeq", 0) > self._recorded.last_seq:
                await self._await_unseen_work(following.msg.get("state"))
            self._socket = await bridge.connect()
        elif line.is_event("files-after"):
            await self._until(lambda: not self._live.turns.running or bridge.exit_code == 0, "the end of the turn")
            bridge.log(
                "event", {"type": "files-after", "files": await bridge.environment.resources.files_in(bridge.work_dir)}
            )
        elif line.is_event("disconnect"):
            await bridge.disconnect(self._connected)
        elif line.is_command("resume"):
            frames, cursor = self._connected.frames, self._recorded.counterpart(line.msg["lastSeenEventId"], self._live)
            await self._send(line.msg | {"lastSeenEventId": cursor})
            if cursor < (last := frames[0].get("lastSeq", 0) if frames else 0):
                await self._until(lambda: frames[-1].get("seq", 0) >= last, f"the replay up to seq {last}")
        else:
            await self._send(line.msg)
            if line.is_command("user-message"):  # nothing acknowledges it, and the agent must not overtake it
                await bridge.peek()

    @property
    def _connected(self) -> Socket:
        if not self._socket:
            raise NoProgressError("The host acts before its connect event.")
        return self._socket

    async def _send(self, command: JsonObject) -> None:
        await self._bridge.send(self._connected, self._as_live(command))

    async def _await_unseen_work(self, state: str | None) -> None:
        """While the host is away the bridge works unseen. Spare sockets show when it has come as far as recorded."""
        async for _ in self._bridge.poll():
            hello = await self._bridge.peek()
            if hello.get("state") == state and hello.get("lastSeq", 0) > self._live.last_seq:
                return

    async def _act_as_agent(self, line: Line) -> None:
        bridge, message = self._bridge, self._as_live(line.msg)
        await self._until(lambda: bridge.agents, "the agent's start", within_turn=True)
        if line.is_event("pause"):
            await asyncio.sleep(message["ms"] / 1000)
        elif line.is_event("agent-exit"):
            bridge.log("event", message)
            bridge.agents[-1].exit(message.get("code") or 0)
        elif line.dir == "agent>mcp":
            bridge.start_mcp_server()
            bridge.tell_mcp_server(message)
        elif "method" in message:
            bridge.tell_bridge(message)
            if not self._live.turns.running:
                await bridge.settle_agent()
        else:
            bridge.tell_bridge(message | {"id": await self._live_id("bridge>agent", message["id"])})

    async def _answer_as_model(self, line: Line) -> None:
        if not (request := self._requests.get(line)):
            raise NoProgressError("The model replies to no request.")
        await self._until(lambda: self._model_call_like(request), "a model request", within_turn=True)
        call = self._model_call_like(request)
        assert call
        output_tool = next((tool.name for tool in call.request.tools if OUTPUT_TOOL.fullmatch(tool.name)), None)
        reply = self._as_live(_with_whole_inputs(line.msg))
        reply = map_strings(reply, lambda text: output_tool if output_tool and OUTPUT_TOOL.fullmatch(text) else text)
        self._bridge.log("model>bridge", reply)
        if "body" in reply or reply["status"] != 200:
            call.answer.set_result(fail(reply["status"], body=reply.get("body")))
        else:
            call.answer.set_result(replay(reply.get("events", ()), hold=hold() if reply.get("open") else None))
        if reply.get("open"):
            self._bridge.spawn(self._notice_closing(call))

    def _model_call_like(self, request: Line) -> ModelCall | None:
        """Subagents ask at the same time and in any order. Any other request is answered, whatever it says."""
        for call in (call for call in self._bridge.model_calls if not call.answer.done()):
            opening = self._as_recorded(opening_of(call.request.body))
            if opening == opening_of(request.msg) or opening not in self._openings:
                return call
        return None

    async def _notice_closing(self, call: ModelCall) -> None:
        await call.request.finished.wait()
        self._bridge.log("event", {"type": "model-request-closed"})


def _token_in(line: Line) -> str | None:
    """The token in a host tool's result, which the agent may repeat to the bridge."""
    token = as_object(line.msg, "result", "_meta").get(_CORRELATION_KEY) if line.dir == "mcp>agent" else None
    return token if isinstance(token, str) else None


def _with_whole_inputs(reply: JsonObject) -> JsonObject:
    """Gather each tool's input in its last delta, since a path in it may be cut in two."""
    whole: JsonObject = map_strings(reply, str)
    for *earlier, last in input_pieces(whole).values():
        last["partial_json"] = "".join(piece["partial_json"] for piece in (*earlier, last))
        for piece in earlier:
            piece["partial_json"] = ""
    return whole
