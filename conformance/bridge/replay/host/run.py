"""The host end: play a transcript's bridge to a real `HarnessAgent`, while a caller does what the host did."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from conformance.bridge.drivers.environment import SuiteEnvironment
from conformance.bridge.drivers.fake_bridge import FakeBridge
from conformance.bridge.replay.host.recorded import RecordedTurn, recorded_turns
from conformance.bridge.replay.host.settings import agent_for, needs_another_agent, turn_settings
from conformance.bridge.transcript.call_names import QUESTIONS
from conformance.bridge.transcript.format import WORK_DIR, Line, Transcript, frames_of
from conformance.core.json_text import map_strings
from harness import RawPart, Result, Session, Tool, ToolContext
from harness._util.json_values import JsonObject
from harness.errors import HarnessError
from harness.protocol.order import TERMINAL

_RAISED = re.compile(r"(\w+): (.+)", re.DOTALL)
_WORK_DIR = re.compile(rf"{WORK_DIR}(?![\w-]|\.\w)")
_ABORT_HERE = "The recorded host aborted here."


@dataclass
class Consumed:
    """What the caller got of one turn."""

    parts: list[Any] = field(default_factory=list)
    results: list[Result[Any]] = field(default_factory=list)


@dataclass
class HostRun:
    """What our host did in one replay. If that ended early, `stuck` says why and `stuck_at` on which line."""

    lines: list[Line]
    """The traffic, with the recording's paths."""
    launch: JsonObject
    work_dir: str
    turns: list[Consumed]
    stuck: str | None
    stuck_at: int


async def replay_to_host(environment: SuiteEnvironment, transcript: Transcript) -> HostRun:
    """Play the transcript's bridge to our host, and collect what it sent and what its caller got."""
    bridge = FakeBridge(environment, len(transcript.lines))
    caller = _Caller(transcript)
    player = _BridgePlayer(bridge, transcript, caller)
    stuck = None
    async with bridge.serving():
        calling = bridge.spawn(caller.call(bridge, bridge.adapter_settings))
        try:
            await player.play()
            await bridge.until(calling.done, "the end of its session")
            calling.result()
        except HarnessError as error:
            stuck = str(error)
            for process in bridge.processes:
                process.exit(1)
    work_dir = caller.work_dir or WORK_DIR
    lines = [
        Line(x.number, x.dir, map_strings(x.msg, lambda text: text.replace(work_dir, WORK_DIR))) for x in bridge.lines
    ]
    launch = bridge.processes[0].launch if bridge.processes else {}
    return HostRun(lines, launch, work_dir, caller.consumed, stuck, player.line_number)


class _Caller:
    """The application: it prompts, answers and aborts as the recorded host did."""

    def __init__(self, transcript: Transcript) -> None:
        self.consumed: list[Consumed] = []
        self.work_dir = ""
        self.turns = recorded_turns(transcript)
        self._transcript = transcript

    def as_live(self, value: Any) -> Any:
        return map_strings(value, lambda text: _WORK_DIR.sub(lambda _: self.work_dir, text))

    async def call(self, bridge: FakeBridge, link: dict[str, Any]) -> None:
        def open_session(number: int, **resuming: Any) -> Any:
            agent = agent_for(self._transcript, number, link, self._tool)
            return agent.create_session(sandbox_session=bridge.environment.sandbox, **resuming)

        session: Session[Any] = await open_session(0)
        self.work_dir = session.work_dir
        bridge.notify()
        try:
            for number, settings in enumerate(turn_settings(self._transcript)):
                if number and needs_another_agent(self.turns[number - 1].start.msg, self.turns[number].start.msg):
                    session = await open_session(number, session_id=session.id, resume_from=await session.detach())
                await self._take_turn(session, number, settings["prompt"])
            if any(line.is_command("stop") for line in self._transcript.lines):
                await session.stop()
        finally:
            await session.destroy()

    async def _take_turn(self, session: Session[Any], number: int, prompt: str | list[str]) -> None:
        consumed = Consumed()
        self.consumed.append(consumed)
        texts = self.as_live([prompt] if isinstance(prompt, str) else prompt)
        stream = session.stream(
            [{"role": "user", "content": [{"type": "text", "text": t} for t in texts]}], options=number
        )
        while True:
            async for part in stream:
                if isinstance(part, RawPart) and part.raw_value == _ABORT_HERE:
                    session.abort()
                else:
                    consumed.parts.append(part)
            if consumed.parts[-1].type != "finish":
                return
            result = await stream.result()
            consumed.results.append(result)
            if result.finished:
                return
            approvals = [(one, self._answer_to(one.approval_id)) for one in result.pending_approvals]
            calls = [(one, self._answer_to(one.tool_call_id)) for one in result.pending_tool_calls]
            if not all(answer for _, answer in (*approvals, *calls)):
                session.abort()
                return
            stream = session.continue_stream(
                [one.approve() if answer["approved"] else one.deny(answer.get("reason")) for one, answer in approvals],
                [one.answer(answer.get("output"), is_error=bool(answer.get("isError"))) for one, answer in calls],
            )

    def _answer_to(self, question: str) -> JsonObject:
        line = self.turns[len(self.consumed) - 1].answers.get(question)
        answer: JsonObject = self.as_live(line.msg) if line else {}
        return answer

    def _tool(self, spec: JsonObject) -> Tool:
        """A function that gives the recorded answers, if a function can. Otherwise the caller gives them."""

        async def execute(value: Any, context: ToolContext[None]) -> Any:
            if not (answer := self._answer_to(context.tool_call_id)):
                await asyncio.Event().wait()
            if raised := _as_exception(answer):
                raise raised
            return answer.get("output")

        calls = frames_of(self.turns[len(self.consumed) - 1].lines, "tool-call")
        answers = [self._answer_to(call.msg["toolCallId"]) for call in calls if call.msg["toolName"] == spec["name"]]
        by_function = all(_as_exception(answer) for answer in answers if answer.get("isError"))
        described = {"name": spec["name"], "description": spec.get("description")}
        return Tool(execute if by_function else None, input_schema=spec.get("inputSchema", {}), **described)


class _BridgePlayer:
    """The bridge: it sends the recorded frames, each once the host has sent what led up to it."""

    def __init__(self, bridge: FakeBridge, transcript: Transcript, caller: _Caller) -> None:
        self.line_number = 1
        self._bridge, self._transcript, self._caller = bridge, transcript, caller
        self._taken: Counter[str] = Counter()
        self._last_seq = 0
        self._turn: RecordedTurn | None = None
        self._dropped = False

    async def play(self) -> None:
        await self._bridge.until(lambda: self._bridge.sockets and self._caller.work_dir, "a connection")
        for line in self._transcript.lines:
            self.line_number = line.number
            await self._play(line)
        await self._bridge.exit((await self._bridge.wait_for_command("stop", "destroy"))["type"])

    async def _play(self, line: Line) -> None:
        bridge, turn = self._bridge, self._turn
        if line.frame_type == "bridge-stop" or (line.frame_type and line.msg.get("seq", 0) > self._last_seq):
            self._last_seq = line.msg.get("seq", self._last_seq)
            self._set_turn(None if line.frame_type in TERMINAL else turn)
            await bridge.send(self._caller.as_live(line.msg))
            if turn and line is turn.left_waiting:
                await self._take("abort")
        elif line.is_event("disconnect") and line.msg["by"] == "host" and turn:
            self._dropped = True
            await bridge.drop_socket(1001)
        elif line.is_command(*QUESTIONS):
            await bridge.wait_for_answer(line.msg[QUESTIONS[line.msg["type"]]])
        elif line.is_command("abort") and turn and not turn.left_waiting:
            # The caller is to abort when it has read all that came before, so the stream itself tells it.
            await bridge.send({"type": "raw", "rawValue": _ABORT_HERE})
            await self._take("abort")
        elif line.is_command("start"):
            await self._take("start")
            bridge.forget_answers()
            self._set_turn(self._caller.turns[self._taken["start"] - 1])
        elif line.is_command("stop") or (line.is_command("resume") and self._dropped):
            self._dropped = False
            await self._take(line.msg["type"])

    def _set_turn(self, turn: RecordedTurn | None) -> None:
        self._turn = turn
        self._bridge.set_hello("running" if turn else "waiting", last_seq=self._last_seq)

    async def _take(self, kind: str) -> None:
        self._taken[kind] += 1
        await self._bridge.wait_for_command(kind, number=self._taken[kind])


def _as_exception(answer: JsonObject) -> Exception | None:
    """The exception that a host reports as this answer."""
    output = answer.get("output")
    text = output["error"] if answer.get("isError") and isinstance(output, dict) and list(output) == ["error"] else None
    said = _RAISED.fullmatch(text) if isinstance(text, str) else None
    exception: Exception | None = type(said[1], (Exception,), {})(said[2]) if said else None
    return exception
