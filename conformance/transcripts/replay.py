"""The bridge end: play a transcript's host, agent and model to a live bridge, and write down what it does.

Each recorded input is sent once the bridge has sent what led up to it. Whether that was right is for the comparison.
"""

import asyncio
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from typing import Any

from conformance.bridge.scene import ModelCall, Scene, Socket
from conformance.bridge.stage import Stage
from conformance.bridge.watch import Stuck
from conformance.transcripts.calls import QUESTIONS, CallNames
from conformance.transcripts.model_traffic import OUTPUT_TOOL, exchanges_in, input_pieces, object_at, opening_of
from conformance.transcripts.transcript import AdapterName, Line, Transcript, TurnTracker, map_strings
from harness.errors import HarnessError
from harness.protocol import codec
from harness.protocol.codec import Frame
from harness.sandbox.contract import Sandbox
from mock_sandbox import fail, hold, replay

CORRELATION_KEY = "ai-sdk-harness-acp-correlation"
_PROMPT_FRAMES = ("raw", "stream-start", "text-delta", "reasoning-delta", "user-message-response")
_TOOL_FRAMES = ("tool-call", "tool-approval-request", "tool-result")
_LIST_FILES = """
import json, os, sys
paths = sorted(os.path.join(top, name)[2:] for top, _, names in os.walk(".") for name in names)
json.dump({p: open(p, "rb").read().decode(errors="replace") for p in paths if os.path.isfile(p)}, sys.stdout)
"""

Cue = tuple[int, str]
"""A turn, or 0 for none, and a kind of message from the bridge."""


@dataclass(frozen=True)
class Performance:
    transcript: Transcript
    """What happened, with the recording's paths."""
    stuck: str | None = None
    """Why the replay stopped early."""
    stuck_at: int = 0
    stderr: str = ""


@dataclass
class _Progress:
    """How far the bridge has come, in a recording or in a live run."""

    adapter: AdapterName
    turns: TurnTracker = field(default_factory=TurnTracker)
    cues: Counter[Cue] = field(default_factory=Counter)
    calls: dict[int, CallNames] = field(default_factory=dict)
    seqs: dict[Cue, list[int]] = field(default_factory=lambda: defaultdict(list))
    requests: dict[Any, list[Frame]] = field(default_factory=lambda: defaultdict(list))
    """What the agent has been sent, by method."""

    def take(self, line: Line) -> Cue | None:
        turn = self.turns.place(line)
        message, kind = line.msg, line.frame_type
        if turn is None:
            return None
        if line.dir == "bridge>agent":
            self.requests[message.get("method")].append(message)
        if line.dir in ("bridge>agent", "mcp>agent"):
            peer = "the agent" if line.dir == "bridge>agent" else "the MCP client"
            return 0, f"{message.get('method') or f'''a reply to request {message.get('id')}'''} for {peer}"
        if kind and "seq" in message:
            self.seqs[turn, kind].append(message["seq"])
            self.calls.setdefault(turn, CallNames(self.adapter)).take(message)
            return turn, "the end of the turn" if kind in ("finish", "error") else kind
        if line.dir == "bridge>model":
            return turn, "a model request"
        if kind or line.is_event("bridge-exit", "model-request-closed") or message.get("by") == "bridge":
            return 0, message["type"]
        return None

    @property
    def questions(self) -> dict[str, str]:
        return self.calls[self.turns.started].questions if self.turns.started in self.calls else {}

    @property
    def last_seq(self) -> int:
        return max((max(seqs) for seqs in self.seqs.values() if seqs), default=0)


class _Player:
    def __init__(self, scene: Scene, script: Transcript, awaited: Container[int]) -> None:
        self.line_number = 1
        self._scene = scene
        self._script = script
        self._awaited = awaited
        self._recorded = _Progress(script.adapter)
        self._live = _Progress(script.adapter)
        self._whole = _Progress(script.adapter)
        for line in script.lines:
            self._whole.cues[self._whole.take(line) or (0, "")] += 1
        self._owed: dict[Cue, int] = {}
        self._surprise = False
        self._socket: Socket | None = None
        self._aliases: dict[str, str] = {}  # recorded -> live
        self._requests = {id(e.reply): e.request for e in exchanges_in(script.lines)}
        scene.on_line = self._hear

    async def play(self) -> None:
        for index, line in enumerate(self._script.lines):
            self.line_number = line.number
            if cue := self._recorded.take(line):
                if line.number in self._awaited:
                    self._recorded.cues[cue] += 1
                    self._owed[cue] = self._recorded.cues[cue]
                if line.dir == "mcp>agent":
                    await self._learn_token(line.msg)
            elif not line.frame_type:
                await self._act(line, self._script.lines[index + 1 : index + 2])
        await self._catch_up(everything=True)
        if self._socket and not self._socket.closed:
            await self._until(lambda: not self._live.turns.running, "the end of the turn")

    def as_recorded(self, value: Any) -> Any:
        def restore(text: str) -> str:
            for recorded, live in self._aliases.items():
                text = text.replace(live, recorded)
            return text.replace(self._scene.folder, "")

        return map_strings(value, restore)

    def _as_live(self, message: Frame) -> Frame:
        def substitute(text: str) -> str:
            for recorded in sorted(self._aliases, key=len, reverse=True):
                text = text.replace(recorded, self._aliases[recorded])
            return text

        changed: Frame = map_strings(self._scene.live(message), substitute)
        return changed

    def _hear(self, line: Line) -> None:
        if cue := self._live.take(Line(line.number, line.dir, self.as_recorded(line.msg))):
            self._live.cues[cue] += 1
            # Nobody would answer a request that the recording lacks, so there is no use in waiting.
            asks = line.dir == "bridge>model" or (line.dir == "bridge>agent" and {"id", "method"} <= line.msg.keys())
            self._surprise |= asks and self._live.cues[cue] > self._whole.cues[cue]
            if line.frame_type in _TOOL_FRAMES:
                known = self._whole.calls.get(cue[0], CallNames(self._script.adapter)).questions
                self._surprise |= not self._live.questions.keys() <= known.keys()

    async def _until(self, condition: Callable[[], Any], what: str, *, within_turn: bool = False) -> None:
        def in_vain() -> bool:
            return self._surprise or (within_turn and not self._live.turns.running)

        await self._scene.until(lambda: condition() or in_vain(), what)
        if not condition():
            raise Stuck(f"The bridge took another course, without {what}.")

    async def _catch_up(self, *, everything: bool = False) -> None:
        """Wait for what the recording has by now. Tool frames may be held back, so only an interruption awaits them."""
        for cue, count in list(self._owed.items()):
            turn, kind = cue
            if everything or turn == 0 or kind in _PROMPT_FRAMES or kind == "the end of the turn":
                if turn == 0 or kind in (*_PROMPT_FRAMES, *_TOOL_FRAMES, "the end of the turn", "a model request"):
                    await self._until(lambda: self._live.cues[cue] >= count or 0 < turn <= self._live.turns.ended, kind)  # noqa: B023
                del self._owed[cue]

    async def _act(self, line: Line, following: list[Line]) -> None:
        message = line.msg
        if line.dir == "model>bridge":
            await self._answer_as_model(line)
        elif line.is_command(*QUESTIONS):
            await self._answer_as_host(message)
        elif line.dir in ("agent>bridge", "agent>mcp") or line.is_event("pause", "agent-exit"):
            await self._catch_up()
            for question in self._recorded.questions.keys() - self._live.questions.keys():
                await self._until(lambda: question in self._live.questions, question, within_turn=True)  # noqa: B023
            await self._act_as_agent(line)
        else:
            await self._catch_up(everything=True)
            if line.is_event("connect"):
                await self._connect(following[0].msg if following else {})
            elif line.is_event("files-after"):
                await self._until(lambda: not self._live.turns.running or self._scene.exit_code == 0, "a finish")
                files = await list_files(self._scene.sandbox, self._scene.stage.props.python, self._scene.work_dir)
                self._scene.log("event", {"type": "files-after", "files": files})
            elif line.is_event("disconnect"):
                await self._scene.disconnect(self._connected)
            elif line.is_command("resume"):
                await self._resume(message)
            else:
                await self._scene.send(self._connected, self._as_live(message))

    @property
    def _connected(self) -> Socket:
        if not self._socket:
            raise Stuck("The host acts before its connect event.")
        return self._socket

    async def _connect(self, hello: Frame) -> None:
        """While the host is away the bridge works unseen. Spare sockets show when it is as far as it was."""
        behind = hello.get("type") == "bridge-hello" and hello.get("lastSeq", 0) > self._recorded.last_seq
        async for _ in self._scene.looks():
            if not behind:
                break
            probe = await self._scene.connect(logged=False)
            await self._until(lambda: probe.frames, "bridge-hello")  # noqa: B023
            await self._scene.disconnect(probe)
            seen = probe.frames[0]
            if seen.get("state") == hello.get("state") and seen.get("lastSeq", 0) > self._live.last_seq:
                break
        self._socket = await self._scene.connect()

    async def _resume(self, command: Frame) -> None:
        cursor = command["lastSeenEventId"]
        if cursor >= self._recorded.last_seq:
            cursor += self._live.last_seq - self._recorded.last_seq
        for cue, seqs in self._recorded.seqs.items():
            if command["lastSeenEventId"] in seqs and command["lastSeenEventId"] < self._recorded.last_seq:
                live = self._live.seqs[cue][seqs.index(command["lastSeenEventId"]) :]
                cursor = live[0] if live else cursor
        socket = self._connected
        await self._scene.send(socket, command | {"lastSeenEventId": cursor})
        if cursor < (last := socket.frames[0].get("lastSeq", 0) if socket.frames else 0):
            await self._until(lambda: socket.frames[-1].get("seq", 0) >= last, f"the replay up to seq {last}")

    async def _answer_as_host(self, answer: Frame) -> None:
        key = QUESTIONS[answer["type"]]
        for question, recorded_id in reversed(self._recorded.questions.items()):
            if recorded_id == answer[key]:
                await self._until(lambda: question in self._live.questions, question, within_turn=True)  # noqa: B023
                answer = answer | {key: self._live.questions[question]}
                break
        await self._scene.send(self._connected, self._as_live(answer))

    async def _act_as_agent(self, line: Line) -> None:
        scene, message = self._scene, self._as_live(line.msg)
        await self._until(lambda: scene.agents, "starting the agent", within_turn=True)
        if line.is_event("pause"):
            await asyncio.sleep(message["ms"] / 1000)
        elif line.is_event("agent-exit"):
            scene.log("event", message)
            scene.agents[-1].exit(message.get("code") or 0)
        elif line.dir == "agent>mcp":
            scene.start_mcp_server()
            scene.tell_mcp_server(message)
        else:
            scene.tell_bridge(message if "method" in message else message | {"id": self._live_id(message["id"])})

    def _live_id(self, recorded_id: Any) -> Any:
        """A bridge may number its requests as it likes. A reply is to the latest request with that id."""
        latest = (0, recorded_id)
        for method, requests in self._recorded.requests.items():
            for request, live in zip(requests, self._live.requests[method], strict=False):
                if method and request.get("id") == recorded_id:
                    latest = (0, live.get("id"))
        return latest[1]

    async def _learn_token(self, reply: Frame) -> None:
        """The agent may repeat a tool result's correlation token to the bridge."""
        if isinstance(recorded := object_at(reply, "result", "_meta").get(CORRELATION_KEY), str):
            await self._catch_up()
            replies = (line.msg for line in reversed(self._scene.lines) if line.dir == "mcp>agent")
            live = next((one for one in replies if one.get("id") == reply.get("id")), {})
            if (token := object_at(live, "result", "_meta").get(CORRELATION_KEY)) and isinstance(token, str):
                self._aliases[recorded] = token

    async def _answer_as_model(self, line: Line) -> None:
        if not (request := self._requests.get(id(line))):
            raise Stuck("The model replies to no request.")
        await self._until(lambda: self._model_call_like(request), "a model request", within_turn=True)
        call = self._model_call_like(request)
        assert call
        output_tool = next((tool.name for tool in call.request.tools if OUTPUT_TOOL.fullmatch(tool.name)), None)
        reply = self._as_live(_with_whole_inputs(line.msg))
        reply = map_strings(reply, lambda text: output_tool if output_tool and OUTPUT_TOOL.fullmatch(text) else text)
        self._scene.log("model>bridge", reply)
        if "body" in reply or reply["status"] != 200:
            call.answer.set_result(fail(reply["status"], body=reply.get("body")))
        else:
            call.answer.set_result(replay(reply.get("events", ()), hold=hold() if reply.get("open") else None))
        if reply.get("open"):
            self._scene.spawn(self._notice_closing(call))

    def _model_call_like(self, request: Line) -> ModelCall | None:
        """Subagents ask at the same time and in any order. Any other request is answered, whatever it says."""
        waiting = [call for call in self._scene.model_calls if not call.answer.done()]
        openings = {opening_of(one.msg) for one in self._requests.values()}
        for call in waiting:
            opening = self.as_recorded(opening_of(call.request.body))
            if opening == opening_of(request.msg) or opening not in openings:
                return call
        return None

    async def _notice_closing(self, call: ModelCall) -> None:
        await call.request.finished.wait()
        self._scene.log("event", {"type": "model-request-closed"})


async def perform(stage: Stage, script: Transcript, awaited: Container[int]) -> Performance:
    """Replay `script`. Of the bridge's own lines, only those whose number is in `awaited` are waited for."""
    scene = Scene(stage, script.header, len(script.lines))
    player = _Player(scene, script, awaited)
    stuck = None
    async with scene.prepared():
        try:
            await scene.launch()
            await player.play()
        except HarnessError as error:
            stuck = str(error)
        lines = [Line(line.number, line.dir, player.as_recorded(line.msg)) for line in scene.lines]
        return Performance(replace(script, lines=lines), stuck, player.line_number, await scene.stderr())


async def list_files(sandbox: Sandbox, python: str, directory: str) -> Frame:
    done = await sandbox.run(shlex.join([python, "-I", "-S", "-c", _LIST_FILES]), working_directory=directory)
    files: Frame = codec.loads(done.stdout or "{}")
    return files


def _with_whole_inputs(reply: Frame) -> Frame:
    """Gather each tool's input in its last delta, since a path in it may be cut in two."""
    whole: Frame = map_strings(reply, str)
    for *earlier, last in input_pieces(whole).values():
        last["partial_json"] = "".join(piece["partial_json"] for piece in (*earlier, last))
        for piece in earlier:
            piece["partial_json"] = ""
    return whole
