"""The host end: play a transcript's bridge to a real `HarnessAgent`, while a caller does what the host did."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from conformance.bridge.stage import Stage
from conformance.host.played_bridge import HELLO, PlayedBridge
from conformance.host.settings import agent_for, needs_another_agent, starts_of, turn_settings
from conformance.transcripts.calls import QUESTIONS
from conformance.transcripts.transcript import WORK_DIR, Line, Transcript, frames_of, map_strings, split_turns
from harness import Tool, ToolContext
from harness.agent.results import Result
from harness.agent.session import Session
from harness.errors import HarnessError
from harness.protocol.codec import Frame

_RAISED = re.compile(r"(\w+): (.+)", re.DOTALL)
_WORK_DIR = re.compile(rf"{WORK_DIR}(?![\w-]|\.\w)")


@dataclass
class Consumed:
    """What the caller got of one turn."""

    parts: list[Any] = field(default_factory=list)
    results: list[Result[Any]] = field(default_factory=list)
    error: HarnessError | None = None


@dataclass
class HostPerformance:
    lines: list[Line]
    """The traffic, with the recording's paths."""
    launch: Frame
    work_dir: str
    turns: list[Consumed]
    stuck: str | None
    stuck_at: int


def why_unplayable(transcript: Transcript) -> str | None:
    """What the recorded host did that no call of `HarnessAgent` does."""
    for lines in split_turns(transcript.lines):
        asked = {
            line.msg.get("approvalId") or line.msg["toolCallId"]
            for line in frames_of(lines, "tool-call", "tool-approval-request")
        }
        end = next(frames_of(lines, "finish", "error"), None)
        for line in lines:
            over = not lines[0].is_command("start") or (end and line.number > end.number)
            if line.is_command(*QUESTIONS):
                if over or (key := line.msg[QUESTIONS[line.msg["type"]]]) not in asked:
                    return f"On line {line.number} the host answers what nobody is asking."
                asked.remove(key)
            elif line.is_command("start") and "recoveryMode" in line.msg:
                return f"On line {line.number} the host recovers a session that the transcript does not hold."
            elif line.dir == "host>bridge" and not line.is_command("start", "abort", "resume", "stop", "destroy"):
                return f"On line {line.number} the host sends {line.msg['type']}, which neither adapter does."
            elif line.is_command("abort") and over:
                return f"On line {line.number} the host aborts between turns."
        if lines and lines[0].is_command("start") and not end:
            return f"The host leaves the turn of line {lines[0].number} before it ends."
    starts = [line.number for line in transcript.lines if line.is_command("start")]
    ends = [line.number for turn in split_turns(transcript.lines) for line in frames_of(turn, "finish", "error")]
    early = next((start for start, end in zip(starts[1:], ends, strict=False) if start < end), None)
    return f"On line {early} the host starts a turn during another." if early else None


class _Replay:
    def __init__(self, bridge: PlayedBridge, transcript: Transcript) -> None:
        self.turns: list[Consumed] = []
        self.line_number = 1
        self.work_dir = ""
        self._bridge = bridge
        self._transcript = transcript
        self._recorded = split_turns(transcript.lines)[1:]
        self._session: Session[Any] | None = None
        self._deltas_sent = self._calls_sent = 0
        self._aborted = asyncio.Event()

    # The caller.

    async def call(self, link: dict[str, Any]) -> None:
        starts, settings = starts_of(self._transcript), turn_settings(self._transcript)
        sandbox = self._bridge.stage.props.sandbox
        agent = agent_for(self._transcript, 0, link, self._tool)
        session = self._session = await agent.create_session(sandbox_session=sandbox)
        self.work_dir = session.work_dir
        try:
            for number, start in enumerate(starts):
                if number and needs_another_agent(starts[number - 1], start):
                    agent, state = agent_for(self._transcript, number, link, self._tool), await session.detach()
                    opening = agent.create_session(session_id=session.id, resume_from=state, sandbox_session=sandbox)
                    session = self._session = await opening
                await self._take_turn(session, number, settings[number]["prompt"])
            if any(line.is_command("stop") for line in self._transcript.lines):
                await session.stop()
        finally:
            await session.destroy()

    async def _take_turn(self, session: Session[Any], number: int, prompt: str | list[str]) -> None:
        self.turns.append(consumed := Consumed())
        self._aborted.clear()
        texts = self._as_live([prompt] if isinstance(prompt, str) else prompt)
        message = {"role": "user", "content": [{"type": "text", "text": text} for text in texts]}
        stream = session.stream([message], options=number)
        while True:
            async for part in stream:
                consumed.parts.append(part)
                self._bridge.stir()
            try:
                consumed.results.append(result := await stream.result())
            except HarnessError as error:
                consumed.error = error
                return
            if result.finished:
                return
            approvals = [(one, self._answer_to(one.approval_id)) for one in result.pending_approvals]
            calls = [(one, self._answer_to(one.tool_call_id)) for one in result.pending_tool_calls]
            if not all(answer for _, answer in (*approvals, *calls)):
                # The recorded host left this unanswered, and the turn ended some other way.
                if not any(line.is_command("abort") for line in self._recorded[number]):
                    session.abort()
                    return
                await self._aborted.wait()
                return
            stream = session.continue_stream(
                [one.approve() if answer["approved"] else one.deny(answer.get("reason")) for one, answer in approvals],
                [one.answer(answer.get("output"), is_error=answer.get("isError", False)) for one, answer in calls],
            )

    def _answer_to(self, question: str) -> Frame:
        lines = self._recorded[len(self.turns) - 1]
        answers = (line.msg for line in lines if line.is_command(*QUESTIONS))
        found: Frame = self._as_live(next((one for one in answers if one[QUESTIONS[one["type"]]] == question), {}))
        return found

    def _tool(self, spec: Frame) -> Tool:
        """A function that gives the recorded answers, if a function can. Otherwise the caller gives them."""

        async def execute(value: Any, context: ToolContext[None]) -> Any:
            if not (answer := self._answer_to(context.tool_call_id)):
                await asyncio.Event().wait()
            if raised := _as_exception(answer):
                raise raised
            return answer.get("output")

        calls = frames_of(self._recorded[len(self.turns) - 1], "tool-call")
        answers = [self._answer_to(call.msg["toolCallId"]) for call in calls if call.msg["toolName"] == spec["name"]]
        by_function = all(_as_exception(answer) for answer in answers if answer.get("isError"))
        schema = spec.get("inputSchema", {"type": "object"})
        return Tool(
            execute if by_function else None,
            name=spec["name"],
            description=spec.get("description"),
            input_schema=schema,
        )

    # The bridge.

    async def play(self) -> None:
        bridge = self._bridge
        await bridge.until(lambda: bridge.sockets and self.work_dir, "a connection")
        seen: Counter[str] = Counter()
        last_seq, running, dropped = 0, False, False
        for line in self._transcript.lines:
            self.line_number, message = line.number, line.msg
            if line.frame_type and message.get("seq", 0) > last_seq:
                last_seq, running = message["seq"], running and line.frame_type not in ("finish", "error")
                self._deltas_sent += line.frame_type in ("text-delta", "reasoning-delta") and _is_shown(
                    message["delta"]
                )
                self._calls_sent += line.frame_type in ("tool-call", "tool-approval-request")
                bridge.hello = HELLO | {"state": "running" if running else "waiting", "lastSeq": last_seq}
                await bridge.send(self._as_live(message))
            elif line.is_event("disconnect") and message["by"] == "host" and running:
                dropped, bridge.hello = True, (bridge.hello or HELLO) | {"state": "running"}
                await bridge.sockets[-1].close(1001)
            elif line.is_command(*QUESTIONS):
                key = QUESTIONS[message["type"]]
                await bridge.until(
                    lambda: any(one.get(key) == message[key] for one in bridge.commands), f"its {message['type']}"
                )  # noqa: B023
            elif line.is_command("start", "abort", "stop") or (line.is_command("resume") and dropped):
                if line.is_command("abort"):
                    await self._abort()
                seen[message["type"]] += 1
                await bridge.command(message["type"], number=seen[message["type"]])
                if line.is_command("start"):
                    running, self._deltas_sent, self._calls_sent = True, 0, 0
                dropped = False
            elif line.frame_type == "bridge-stop":
                await bridge.send(message)
        await bridge.exit((await bridge.command("stop", "destroy"))["type"])

    async def _abort(self) -> None:
        """The caller aborts once it has seen what the recorded host had."""

        def caught_up() -> bool:
            parts = self.turns[-1].parts
            kinds = Counter(
                part.type
                for part in parts
                if getattr(part, "text", True) and getattr(part, "tool_name", "") != "fileChange"
            )
            deltas, calls = (
                kinds["text-delta"] + kinds["reasoning-delta"],
                kinds["tool-call"] + kinds["tool-approval-request"],
            )
            return deltas >= self._deltas_sent and calls >= self._calls_sent

        await self._bridge.until(caught_up, "the parts before the abort")
        assert self._session
        self._session.abort()
        self._aborted.set()

    def _as_live(self, value: Any) -> Any:
        return map_strings(value, lambda text: _WORK_DIR.sub(lambda _: self.work_dir, text))


async def perform_host(stage: Stage, transcript: Transcript) -> HostPerformance:
    bridge = PlayedBridge(stage)
    bridge.line_limit += len(transcript.lines)
    replay = _Replay(bridge, transcript)
    stuck = None
    async with bridge.serving() as link:
        calling = bridge.spawn(replay.call(link))
        try:
            await replay.play()
            await bridge.until(calling.done, "the end of its session")
            calling.result()
        except HarnessError as error:
            stuck = str(error)
            for process in bridge.processes:
                process.exit(1)
    work_dir = replay.work_dir or WORK_DIR
    lines = [
        Line(one.number, one.dir, map_strings(one.msg, lambda t: t.replace(work_dir, WORK_DIR))) for one in bridge.lines
    ]
    launch = bridge.processes[0].launch if bridge.processes else {}
    return HostPerformance(lines, launch, work_dir, replay.turns, stuck, replay.line_number)


def _as_exception(answer: Frame) -> Exception | None:
    """The exception that a host reports as this answer."""
    match answer:
        case {"isError": True, "output": {"error": str(text), **rest}} if not rest and (
            said := _RAISED.fullmatch(text)
        ):
            exception: Exception = type(said[1], (Exception,), {})(said[2])
            return exception
    return None


def _is_shown(delta: str) -> bool:
    """A delta that is empty, or only half a character, gives no part by itself."""
    return bool(delta) and not (len(delta) == 1 and "\ud800" <= delta <= "\udbff")
