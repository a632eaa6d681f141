"""How far a bridge has come, in a recording or in a live run, in terms that hold for both."""

from collections import Counter, defaultdict
from typing import Any, Literal, NamedTuple

from conformance.bridge.transcript.call_names import CallNames
from conformance.bridge.transcript.format import AdapterName, Line, TurnTracker
from harness.protocol.order import TERMINAL

_PROMPT_FRAMES = ("raw", "stream-start", "text-delta", "reasoning-delta", "user-message-response")
_TOOL_FRAMES = ("tool-call", "tool-result")


class Cue(NamedTuple):
    """A kind of message from the bridge that a replay may have to wait for."""

    turn: int
    """0 for what belongs to no turn."""
    what: str
    role: Literal["news", "question", "may be held"] = "news"


class BridgeProgress:
    def __init__(self, adapter: AdapterName) -> None:
        self.turns = TurnTracker()
        self.counts: Counter[Cue] = Counter()
        self.last_seq = 0
        self._adapter = adapter
        self._names: dict[int, CallNames] = {}
        self._ids: dict[tuple[Cue, int], Any] = {}
        self._places: dict[tuple[str, Any], tuple[Cue, int]] = {}
        self._seqs: dict[tuple[int, str], list[int]] = defaultdict(list)

    def take(self, line: Line) -> list[Cue]:
        """Count what the line stands for. An input, or a frame that is being replayed, stands for nothing."""
        turn, message = self.turns.place(line), line.msg
        cues = [] if turn is None else self._cues_of(line, turn)
        self.counts.update(cues)
        for cue in (cue for cue in cues if cue.role == "question"):
            question_id = message.get("approvalId", message.get("toolCallId", message.get("id")))
            self._ids[cue, self.counts[cue]] = question_id
            self._places[line.dir, repr(question_id)] = cue, self.counts[cue]
        return cues

    def question(self, direction: str, question_id: Any) -> tuple[Cue, int] | None:
        """The latest question that had this id, as its kind and its number among those of that kind."""
        return self._places.get((direction, repr(question_id)))

    def id_of(self, question: tuple[Cue, int]) -> Any:
        return self._ids[question]

    def counterpart(self, cursor: int, live: "BridgeProgress") -> int:
        """The live `seq` that stands where `cursor` does here."""
        for kind, seqs in self._seqs.items() if cursor < self.last_seq else ():
            if cursor in seqs:
                return next(iter(live._seqs[kind][seqs.index(cursor) :]), cursor)
        return cursor + live.last_seq - self.last_seq if cursor >= self.last_seq else cursor

    def _cues_of(self, line: Line, turn: int) -> list[Cue]:
        message, kind = line.msg, line.frame_type
        if line.dir in ("bridge>agent", "mcp>agent"):
            what = message.get("method") or f"a reply to request {message.get('id')}"
            role: Any = "question" if {"id", "method"} <= message.keys() else "news"
            return [Cue(0, f"{what} for the {'agent' if line.dir == 'bridge>agent' else 'MCP client'}", role)]
        if line.dir == "bridge>model":
            return [Cue(turn, "a model request", "question")]
        if kind and isinstance(seq := message.get("seq"), int):
            self.last_seq = max(self.last_seq, seq)
            self._seqs[turn, kind].append(seq)
            if turn not in self._names:
                self._names[turn] = CallNames(self._adapter)
            asked = [Cue(turn, name, "question")] if (name := self._names[turn].take(message)) else []
            if kind in _TOOL_FRAMES:
                return [*asked, Cue(turn, kind, "may be held")]
            if kind in _PROMPT_FRAMES and message.get("delta") != "":
                return [Cue(turn, kind)]
            return [Cue(turn, "the end of the turn")] if kind in TERMINAL else asked
        if kind or line.is_event("bridge-exit", "model-request-closed") or message.get("by") == "bridge":
            return [Cue(0, str(message["type"]))]
        return []
