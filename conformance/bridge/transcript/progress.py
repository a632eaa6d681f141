"""How far a bridge has come, in a recording or in a live run, in terms that hold for both."""

from collections import Counter, defaultdict
from typing import Any, Literal, NamedTuple

from conformance.bridge.transcript.call_names import CallNames
from conformance.bridge.transcript.format import AdapterName, Line, TurnTracker
from harness.protocol.order import TERMINAL

_UNHELD_FRAMES = ("raw", "stream-start", "text-delta", "reasoning-delta", "user-message-response")
_TOOL_FRAMES = ("tool-call", "tool-result")


class Milestone(NamedTuple):
    """A kind of message from the bridge that a replay may have to wait for."""

    turn: int
    """0 for what belongs to no turn."""
    what: str
    role: Literal["notification", "question", "may be held"] = "notification"


class BridgeProgress:
    """Takes lines in order, and counts the milestones that they reach."""

    def __init__(self, adapter: AdapterName) -> None:
        self.turns = TurnTracker()
        self.counts: Counter[Milestone] = Counter()
        self.last_seq = 0
        self._names: dict[int, CallNames] = defaultdict(lambda: CallNames(adapter))
        self._ids: dict[tuple[Milestone, int], Any] = {}
        self._questions: dict[tuple[str, Any], tuple[Milestone, int]] = {}
        self._seqs: dict[tuple[int, str], list[int]] = defaultdict(list)

    def take(self, line: Line) -> list[Milestone]:
        """Count what the line stands for. An input, or a frame that is being replayed, stands for nothing."""
        turn = self.turns.place(line)
        milestones = [] if turn is None else self._milestones_of(line, turn)
        self.counts.update(milestones)
        for milestone in milestones:
            if milestone.role == "question":
                question = milestone, self.counts[milestone]
                question_id = line.msg.get("approvalId", line.msg.get("toolCallId", line.msg.get("id")))
                self._ids[question] = question_id
                self._questions[line.dir, repr(question_id)] = question
        return milestones

    def question(self, direction: str, question_id: Any) -> tuple[Milestone, int] | None:
        """The latest question that had this id, as its kind and its number among those of that kind."""
        return self._questions.get((direction, repr(question_id)))

    def id_of(self, question: tuple[Milestone, int]) -> Any:
        """The id that a question has here. Raises `KeyError` if it has not been asked."""
        return self._ids[question]

    def counterpart(self, cursor: int, live: "BridgeProgress") -> int:
        """The live `seq` that stands where `cursor` does here."""
        if cursor >= self.last_seq:
            return cursor + live.last_seq - self.last_seq
        for kind, seqs in self._seqs.items():
            if cursor in seqs:
                from_there = live._seqs[kind][seqs.index(cursor) :]
                return from_there[0] if from_there else cursor
        return cursor

    def _milestones_of(self, line: Line, turn: int) -> list[Milestone]:
        message = line.msg
        if line.dir in ("bridge>agent", "mcp>agent"):
            peer = "agent" if line.dir == "bridge>agent" else "MCP client"
            what = message.get("method", f"a reply to request {message.get('id')}")
            asks = "id" in message and "method" in message
            return [Milestone(0, f"{what} for the {peer}", "question" if asks else "notification")]
        if line.dir == "bridge>model":
            return [Milestone(turn, "a model request", "question")]
        if line.frame_type and isinstance(message.get("seq"), int):
            return self._milestones_of_frame(line, turn)
        if line.frame_type or line.is_event("bridge-exit", "model-request-closed") or message.get("by") == "bridge":
            return [Milestone(0, str(message["type"]))]
        return []

    def _milestones_of_frame(self, line: Line, turn: int) -> list[Milestone]:
        kind = line.msg["type"]
        self.last_seq = max(self.last_seq, line.msg["seq"])
        self._seqs[turn, kind].append(line.msg["seq"])
        question = self._names[turn].take(line.msg)
        milestones = [Milestone(turn, question, "question")] if question else []
        if kind in _TOOL_FRAMES:
            milestones.append(Milestone(turn, kind, "may be held"))
        elif kind in _UNHELD_FRAMES and line.msg.get("delta") != "":
            milestones.append(Milestone(turn, kind))
        elif kind in TERMINAL:
            milestones.append(Milestone(turn, "the end of the turn"))
        return milestones
