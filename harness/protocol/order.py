"""The order of one turn's events (BR-45 to BR-54), as a pure check over wire frames."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

TERMINAL = frozenset({"finish", "error"})
BLOCKS = frozenset(f"{kind}-{part}" for kind in ("text", "reasoning") for part in ("start", "delta", "end"))
TOOL_INPUT = frozenset({"tool-input-start", "tool-input-delta", "tool-input-end"})
STEP_CONTENT = frozenset({"text-delta", "reasoning-delta", "tool-call", "tool-result", "file-change", "compaction"})
EVENTS = TERMINAL | BLOCKS | TOOL_INPUT | STEP_CONTENT | {"stream-start", "tool-approval-request", "finish-step"}
"""The frames whose order is ruled. Any other, such as `raw` or a diagnostic, may come at any time."""

_Faults = Iterator[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class Violation:
    """A breach of the rule whose id is `rule`."""

    rule: str
    index: int
    """The position of the frame at fault, or the number of frames if one is missing at the end."""
    message: str

    def __str__(self) -> str:
        return f"{self.rule}: {self.message}"


def check_turn(frames: Iterable[Mapping[str, Any]], *, complete: bool = True) -> list[Violation]:
    """Every breach in the frames that a bridge sent for one turn. Without `complete`, the turn need not have ended."""
    checker = _OrderChecker()
    found: list[Violation] = []
    index = -1
    for index, frame in enumerate(frames):
        if frame["type"] in EVENTS:
            for rule, message in checker.take(frame):
                found.append(Violation(rule, index, message))
    if complete and not checker.ended:
        found.append(Violation("BR-54", index + 1, "the turn has neither finish nor error"))
    return found


class _OrderChecker:
    """Follows one turn, and yields the rule and a message for each fault of a frame."""

    def __init__(self) -> None:
        self.ended = False
        self._begun = False
        self._step_has_content = False
        self._block: tuple[str, str] | None = None
        self._block_ids: set[str] = set()
        self._inputs: set[str] = set()
        self._calls: set[str] = set()
        self._unanswered: dict[str, bool] = {}  # call id -> whether the runtime runs it
        self._step_counts: list[int | None] = []

    def take(self, frame: Mapping[str, Any]) -> _Faults:
        kind = frame["type"]
        if self.ended:
            yield "BR-54", f"{kind} comes after the end of the turn"
        elif kind == "stream-start" and self._begun:
            yield "BR-45", "stream-start is repeated or follows content"
        elif kind in BLOCKS:
            yield from self._block_part(kind, frame["id"])
        elif kind in TOOL_INPUT:
            yield from self._input_part(kind, frame["id"])
        elif kind == "tool-call":
            yield from self._call(frame)
        elif kind == "tool-approval-request" and not self._unanswered.get(frame["toolCallId"]):
            yield "BR-50", f"approval is asked for {frame['toolCallId']}, which is not an open call of the runtime's"
        elif kind == "tool-result":
            yield from self._result(frame)
        elif kind == "finish-step":
            yield from self._finish_step()
        elif kind == "finish":
            yield from self._finish()
        self._begun = True
        self._step_has_content |= kind in STEP_CONTENT
        self.ended |= kind in TERMINAL

    def _block_part(self, kind: str, block_id: str) -> _Faults:
        family, part = kind.split("-")
        if part == "start":
            yield from self._need_no_block(kind)
            if block_id in self._block_ids:
                yield "BR-46", f"the block id {block_id} is used twice"
            self._block_ids.add(block_id)
            self._block = family, block_id
        elif self._block != (family, block_id):
            yield "BR-46", f"{kind} names {block_id}, which is not the open block"
        elif part == "end":
            self._block = None

    def _need_no_block(self, kind: str) -> _Faults:
        if self._block:
            yield "BR-46", f"{kind} comes while the {self._block[0]} block {self._block[1]} is open"

    def _input_part(self, kind: str, call_id: str) -> _Faults:
        if call_id in self._calls:
            yield "BR-47", f"{kind} follows the tool-call {call_id}"
        else:
            self._inputs.add(call_id)

    def _call(self, frame: Mapping[str, Any]) -> _Faults:
        call_id, by_runtime = frame["toolCallId"], bool(frame.get("providerExecuted"))
        if by_runtime:
            yield from self._need_no_block("tool-call")
        if call_id in self._calls:
            yield "BR-48", f"the call id {call_id} is used twice"
        self._calls.add(call_id)
        self._inputs.discard(call_id)
        self._unanswered[call_id] = by_runtime
        self._step_counts.append(frame.get("stepToolCallCount"))

    def _result(self, frame: Mapping[str, Any]) -> _Faults:
        call_id = frame["toolCallId"]
        if call_id not in self._unanswered:
            state = "already has its result" if call_id in self._calls else "has not been called"
            yield "BR-49", f"tool-result names {call_id}, which {state}"
        elif not frame.get("preliminary"):
            del self._unanswered[call_id]

    def _finish_step(self) -> _Faults:
        yield from self._need_no_block("finish-step")
        if self._unanswered:
            yield "BR-51", f"finish-step comes before the result of {', '.join(self._unanswered)}"
        calls = len(self._step_counts)
        is_counted = any(count is not None for count in self._step_counts)
        if is_counted and any(count != calls for count in self._step_counts):
            yield "BR-53", f"the step has {calls} calls, with stepToolCallCount {self._step_counts}"
        self._step_counts = []
        self._step_has_content = False

    def _finish(self) -> _Faults:
        yield from self._need_no_block("finish")
        if self._inputs:
            yield "BR-47", f"no tool-call follows the input of {', '.join(sorted(self._inputs))}"
        if self._step_has_content:
            yield "BR-52", "content is not followed by a finish-step"
