"""The bridge end: replay a transcript's host, agent and model to a live bridge, and write down what it does.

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
from conformance.bridge.transcript.progress import BridgeProgress, Milestone
from conformance.core.json_text import map_strings
from harness._util.json_values import JsonObject, as_object
from harness.errors import HarnessError
from mock_sandbox import fail, hold, replay

_CORRELATION_KEY = "ai-sdk-harness-acp-correlation"


@dataclass(frozen=True)
class BridgeRun:
    """The outcome of replaying a transcript to a bridge."""

    transcript: Transcript
    """What happened, with the recording's paths."""
    stuck: str | None = None
    """Why the replay stopped early."""
    stuck_at: int = 0
    stderr: str = ""


async def replay_to_bridge(environment: SuiteEnvironment, transcript: Transcript, awaited: Container[int]) -> BridgeRun:
    """Replay `transcript`. Of the bridge's own lines, only those whose number is in `awaited` are waited for."""
    bridge = BridgeUnderTest(environment, transcript.header, len(transcript.lines))
    replayer = _Replayer(bridge, transcript)
    stuck = None
    async with bridge.prepared():
        try:
            await bridge.launch()
            await replayer.run(awaited)
        except HarnessError as error:
            stuck = str(error)
        return BridgeRun(
            replace(transcript, lines=list(replayer.live_lines)), stuck, replayer.line_number, await bridge.stderr()
        )


class _Replayer:
    def __init__(self, bridge: BridgeUnderTest, transcript: Transcript) -> None:
        self.line_number = 1
        self.live_lines: list[Line] = []
        self._bridge = bridge
        self._transcript = transcript
        self._whole = BridgeProgress(transcript.adapter)  # all of the transcript
        self._recorded = BridgeProgress(transcript.adapter)  # as far as it has been replayed
        self._live = BridgeProgress(transcript.adapter)
        for line in transcript.lines:
            self._whole.take(line)
        self._due: Counter[Milestone] = Counter()
        self._owed: set[Milestone] = set()
        self._off_course = False
        self._socket: Socket | None = None
        self._recorded_tokens = {
            repr(line.msg.get("id")): _token_in(line) for line in transcript.lines if _token_in(line)
        }
        self._live_tokens: dict[str, str] = {}
        self._restored_tokens: dict[str, str] = {}
        self._given = {line.msg.get(key) for line in frames_of(transcript.lines) for key in QUESTIONS.values()}
        self._requests = {exchange.reply: exchange.request for exchange in exchanges_in(transcript.lines)}
        self._openings = {opening_of(request.msg) for request in self._requests.values()}
        bridge.add_listener(self._take_live)

    async def run(self, awaited: Container[int]) -> None:
        lines = self._transcript.lines
        for index, line in enumerate(lines):
            self.line_number = line.number
            milestones = self._recorded.take(line)
            if line.number in awaited:
                self._due.update(milestones)
                self._owed.update(milestones)
            if not milestones and not line.frame_type:
                await self._send_input(line, lines[min(index + 1, len(lines) - 1)])
        await self._catch_up(held_too=True)
        if self._socket and not self._socket.closed:
            await self._until(lambda: not self._live.turns.running, "the end of the turn")

    def _take_live(self, line: Line) -> None:
        token = _token_in(line)
        recorded = self._recorded_tokens.get(repr(line.msg.get("id")))
        if token and recorded:
            self._live_tokens[recorded] = token
            self._restored_tokens[token] = recorded
        restored = Line(line.number, line.dir, map_strings(line.msg, self._as_recorded))
        self.live_lines.append(restored)
        # Nobody would answer a question that the recording lacks, so there is no use in waiting.
        questions = [milestone for milestone in self._live.take(restored) if milestone.role == "question"]
        self._off_course |= any(self._live.counts[milestone] > self._whole.counts[milestone] for milestone in questions)

    def _as_recorded(self, text: str) -> str:
        return self._restored_tokens.get(text) or text.replace(self._bridge.folder, "")

    def _as_live(self, message: JsonObject) -> JsonObject:
        changed: JsonObject = map_strings(self._bridge.live(message), lambda text: self._live_tokens.get(text, text))
        return changed

    async def _until(self, condition: Callable[[], Any], what: str, *, within_turn: bool = False) -> None:
        def is_hopeless() -> bool:
            return self._off_course or (within_turn and not self._live.turns.running)

        await self._bridge.until(lambda: condition() or is_hopeless(), what)
        if not condition():
            raise NoProgressError(f"The bridge took another course, without {what}.")

    async def _reach(self, milestone: Milestone, count: int) -> bool:
        """Wait for the bridge to send this many. False if their turn ends first."""
        await self._until(
            lambda: self._live.counts[milestone] >= count or 0 < milestone.turn <= self._live.turns.ended,
            milestone.what,
        )
        return self._live.counts[milestone] >= count

    async def _catch_up(self, *, held_too: bool = False) -> None:
        """Wait for what the recording has by now. Tool frames may be held back, so only an interruption awaits them."""
        for milestone in sorted(milestone for milestone in self._owed if held_too or milestone.role != "may be held"):
            await self._reach(milestone, self._due[milestone])
            self._owed.remove(milestone)

    async def _live_id(self, direction: str, recorded_id: Any) -> Any:
        """The id under which the bridge asks the same question now."""
        question = self._recorded.question(direction, recorded_id)
        if not question:
            # A bridge may count its approvals, so an id that the recording never gives could match a live one.
            return recorded_id if direction != "bridge>host" or recorded_id in self._given else f"unasked-{recorded_id}"
        if not await self._reach(*question):
            raise NoProgressError(f"The bridge ended the turn without {question[0].what}.")
        return self._live.id_of(question)

    async def _send_input(self, line: Line, following: Line) -> None:
        if line.dir == "model>bridge":
            await self._answer_as_model(line)
        elif line.is_command(*QUESTIONS):
            if self._transcript.adapter == "acp":  # the answer must not overtake what the agent has said before it
                await self._catch_up()
            key = QUESTIONS[line.msg["type"]]
            await self._send(line.msg | {key: await self._live_id("bridge>host", line.msg[key])})
        elif line.dir in ("agent>bridge", "agent>mcp") or line.is_event("pause", "agent-exit"):
            await self._catch_up()
            await self._send_as_agent(line)
        else:
            await self._catch_up(held_too=True)
            await self._send_as_host(line, following)

    async def _send_as_host(self, line: Line, following: Line) -> None:
        bridge = self._bridge
        if line.is_event("connect"):
            if following.frame_type == "bridge-hello" and following.msg.get("lastSeq", 0) > self._recorded.last_seq:
                await self._await_unseen_work(following.msg.get("state"))
            self._socket = await bridge.connect()
        elif line.is_event("files-after"):
            await self._until(lambda: not self._live.turns.running or bridge.exit_code == 0, "the end of the turn")
            await bridge.log_files()
        elif line.is_event("disconnect"):
            await bridge.disconnect(self._connected)
        elif line.is_command("resume"):
            await self._resume(line.msg)
        else:
            await self._send(line.msg)
            if line.is_command("user-message"):  # nothing acknowledges it, and the agent must not overtake it
                await bridge.peek()

    async def _resume(self, command: JsonObject) -> None:
        frames = self._connected.frames
        cursor = self._recorded.counterpart(command["lastSeenEventId"], self._live)
        await self._send(command | {"lastSeenEventId": cursor})
        last = frames[0].get("lastSeq", 0) if frames else 0
        if cursor < last:
            await self._until(lambda: frames[-1].get("seq", 0) >= last, f"the replay up to seq {last}")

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

    async def _send_as_agent(self, line: Line) -> None:
        bridge = self._bridge
        message = self._as_live(line.msg)
        await self._until(lambda: bridge.agents, "the agent's start", within_turn=True)
        if line.is_event("pause"):
            await asyncio.sleep(message["ms"] / 1000)
        elif line.is_event("agent-exit"):
            bridge.end_agent(message)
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
        request = self._requests.get(line)
        if not request:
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
        for call in self._bridge.model_calls:
            if call.answer.done():
                continue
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
