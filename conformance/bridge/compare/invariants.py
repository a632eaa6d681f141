"""Rules that a run must keep whatever its timing. They apply to a recording and to a live run alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from conformance.bridge.compare.diff import ABSENT, diff_of
from conformance.bridge.transcript.format import Line, Transcript, frames_of, split_turns
from conformance.bridge.transcript.shapes import check_frame
from harness._util.json_values import JsonObject, as_object
from harness.errors import ProtocolError
from harness.protocol.order import EVENTS, STEP_CONTENT, check_turn

_TOOL_STEP = {"unified": "tool-calls", "raw": "tool-calls"}
_CONTENT_BESIDE_CALLS = STEP_CONTENT - {"tool-call", "tool-result"}


@dataclass(frozen=True)
class Breach:
    """A rule that a line breaks. Turn 0 is for a rule that is not about one turn."""

    rule: str
    turn: int
    line: Line
    problem: str
    diff: str = ""


def malformed_frames(lines: list[Line]) -> Iterator[Breach]:
    """The frames that a host could not take."""
    for line in lines:
        try:
            if line.dir == "bridge>host":
                check_frame(line.msg)
        except ProtocolError as error:
            yield Breach("BR-18", 0, line, str(error), diff_of(ABSENT, line.msg))


def breaches(transcript: Transcript) -> Iterator[Breach]:
    """Each breach of the rules of numbering, order and steps. The frames must be well formed."""
    yield from _numbering(transcript.lines)
    for number, lines in enumerate(split_turns(transcript.lines)):
        frames = list(frames_of(lines))
        if not frames or frames[-1].msg["seq"] - frames[0].msg["seq"] >= len(frames):
            continue  # the host saw only part of this turn
        for found in check_turn((line.msg for line in frames), complete=False):
            yield Breach(found.rule, number, frames[found.index], found.message)
        if transcript.adapter == "acp":
            yield from _inferred_steps(number, [line for line in frames if line.frame_type in EVENTS])


def _numbering(lines: list[Line]) -> Iterator[Breach]:
    sent: dict[int, JsonObject] = {}
    hello: Line | None = None
    highest = announced = 0
    before_turn = 0  # the highest seq that the latest `start` took out of the log
    due: int | None = 1  # None where the bridge has been numbering frames unseen
    for line in lines:
        if line.is_command("start"):
            before_turn = max(highest, announced)
            due = before_turn + 1 if before_turn == highest else None
        elif line.is_command("resume"):
            due = min(max(line.msg["lastSeenEventId"], before_turn), max(highest, announced)) + 1
        elif line.frame_type == "bridge-hello" and "lastSeq" in line.msg:
            hello = line
            announced = line.msg["lastSeq"]
            is_new = not sent and line.msg.get("state") == "waiting" and due == 1
            if announced < highest or (is_new and announced):
                yield Breach("BR-28", 0, line, f"lastSeq is {announced}, but the highest seq so far is {highest}")
        elif line.frame_type and line.msg.get("seq") is not None:
            seq = line.msg["seq"]
            if due is not None and seq != due:
                yield Breach("BR-27", 0, line, f"{line.frame_type} has seq {seq} where {due} is due")
            if sent.setdefault(seq, line.msg) != line.msg:
                yield Breach("BR-31", 0, line, f"frame {seq} changed in the replay", diff_of(sent[seq], line.msg))
            highest = max(highest, seq)
            due = seq + 1
    if hello and due is not None and due <= announced:
        yield Breach("BR-31", 0, hello, f"the replay ends before frame {due} of {announced}")


def _inferred_steps(turn: int, frames: list[Line]) -> Iterator[Breach]:
    """An ACP step ends when a result leaves no call open, and with the turn if anything has happened since."""
    closing_from = len(frames)  # from here on the bridge is only closing the turn
    while closing_from and frames[closing_from - 1].frame_type not in _CONTENT_BESIDE_CALLS:
        closing_from -= 1
    open_calls: set[str] = set()
    busy = False
    for index, line in enumerate(frames):
        kind = line.frame_type
        before = frames[index - 1]
        after = frames[min(index + 1, len(frames) - 1)]
        reasons: list[Any] = [_TOOL_STEP] if before.frame_type == "tool-result" and not open_calls else []
        if kind == "finish-step":
            if busy and after.frame_type == "finish" and (not reasons or _cut_short(before)):
                reasons.append(after.msg["finishReason"])
            found = {key: value for key, value in line.msg.items() if key != "seq"}
            if found not in map(_step, reasons):
                diff = diff_of(_step(reasons[0]) if reasons else ABSENT, found)
                yield Breach("inferred steps", turn, line, "this finish-step is not the one that is due", diff)
        elif reasons and index and not (index >= closing_from and _cut_short(before)):
            diff = diff_of(_step(_TOOL_STEP), line.msg)
            yield Breach("inferred steps", turn, line, "no finish-step follows the last open call's result", diff)
        busy = kind in STEP_CONTENT or (busy and kind != "finish-step")
        if kind == "tool-call":
            open_calls.add(line.msg["toolCallId"])
        elif kind == "tool-result":
            open_calls.discard(line.msg["toolCallId"])


def _cut_short(result: Line) -> bool:
    """Whether this could be the bridge's own result for a call that the agent never ended."""
    value = as_object(result.msg, "result")
    return "error" in value if result.msg.get("isError") else value.get("status") == "unknown"


def _step(reason: JsonObject) -> JsonObject:
    usage: JsonObject = {"inputTokens": {}, "outputTokens": {}}
    metadata = {"acp": {"inferredStep": True}}
    return {"type": "finish-step", "finishReason": reason, "usage": usage, "harnessMetadata": metadata}
