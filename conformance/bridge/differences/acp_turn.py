"""One turn of an ACP recording, indexed by tool call."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from conformance.bridge.transcript.call_names import call_of
from conformance.bridge.transcript.format import Line, Transcript, frames_of, split_turns
from harness._util.json_values import JsonObject, as_object

CANDIDATE = "acp-tool-call-candidate"


@dataclass
class RecordedCall:
    """What the agent said of one call, and what the bridge made of it."""

    reports: list[tuple[Line, JsonObject]] = field(default_factory=list)
    """Its updates and permission requests, each with the fields that it gives."""
    frames: list[Line] = field(default_factory=list)

    def merged(self, until: Line | None = None) -> JsonObject:
        given = (fields for line, fields in self.reports if not until or line.number <= until.number)
        return {key: value for fields in given for key, value in fields.items() if value is not None}

    def frame(self, kind: str) -> Line | None:
        return next(frames_of(self.frames, kind), None)

    @property
    def requests(self) -> list[Line]:
        return [line for line, _ in self.reports if line.msg.get("method") == "session/request_permission"]


class AcpTurn:
    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines
        self.start = next(line.msg for line in lines if line.is_command("start"))
        self.end = next(frames_of(lines, "finish", "error"), None)
        self.calls: dict[str, RecordedCall] = defaultdict(RecordedCall)
        self.replies = {
            line.msg.get("id"): line for line in lines if line.dir == "bridge>agent" and "result" in line.msg
        }
        sessions = {line.msg["threadId"] for line in frames_of(lines, "bridge-thread")}
        for line in lines:
            params = as_object(line.msg, "params")
            fields = as_object(params, "update") or as_object(params, "toolCall")
            if line.dir == "agent>bridge" and "toolCallId" in fields and str(params.get("sessionId")) in sessions:
                self.calls[str(fields["toolCallId"])].reports.append((line, fields))
            elif line.frame_type and (call_id := call_of(line.msg)) is not None:
                self.calls[call_id].frames.append(line)

    def updates(self, *kinds: str) -> Iterator[tuple[Line, JsonObject]]:
        for line in self.lines:
            update = as_object(line.msg, "params", "update")
            if line.dir == "agent>bridge" and update.get("sessionUpdate") in kinds:
                yield line, update


def turns_of(transcript: Transcript) -> list[AcpTurn]:
    return [AcpTurn(lines) for lines in split_turns(transcript.lines)[1:]]
