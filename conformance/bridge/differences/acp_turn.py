"""One turn of an ACP recording, indexed by tool call."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from conformance.bridge.transcript.call_names import call_of
from conformance.bridge.transcript.format import Line, Transcript, commands_of, frames_of, sent, split_turns
from harness._util.json_values import JsonObject, as_object, objects

CANDIDATE = "acp-tool-call-candidate"
ENDED = ("completed", "failed")


@dataclass
class RecordedCall:
    """What the agent said of one call, and what upstream's bridge made of it."""

    reports: dict[Line, JsonObject] = field(default_factory=dict)
    """Its updates and permission requests, each with the fields that it gives."""
    requests: list[Line] = field(default_factory=list)
    frames: list[Line] = field(default_factory=list)

    def reported(self, until: Line | None = None) -> list[JsonObject]:
        """The fields of each report, up to and including a line."""
        return [fields for line, fields in self.reports.items() if not until or line.number <= until.number]

    def merged(self, until: Line | None = None) -> JsonObject:
        """The latest value that the agent gave for each field."""
        return {key: value for fields in self.reported(until) for key, value in fields.items() if value is not None}

    def diffs(self, until: Line | None = None) -> list[JsonObject]:
        """Each diff that the agent reported, also those that later content replaced."""
        items = (item for fields in self.reported(until) for item in objects(fields, "content"))
        return [item for item in items if item.get("type") == "diff"]

    def frame(self, kind: str) -> Line | None:
        """The call's first frame of this type."""
        return next(frames_of(self.frames, kind), None)

    def ending(self) -> Line | None:
        """The report that first says that the call completed or failed."""
        return next((line for line, fields in self.reports.items() if fields.get("status") in ENDED), None)


class RecordedAcpTurn:
    """A turn's lines, with its `start`, its last frame and its calls by id."""

    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines
        self.start = next(commands_of(lines, "start")).msg
        self.end = next(frames_of(lines, "finish", "error"), None)
        self.sessions = [line.msg["threadId"] for line in frames_of(lines, "bridge-thread")]
        self.calls: dict[str, RecordedCall] = defaultdict(RecordedCall)
        for line in lines:
            params = as_object(line.msg, "params")
            fields = as_object(params, "update") or as_object(params, "toolCall")
            call_id = call_of(line.msg) if line.frame_type else None
            if line.dir == "agent>bridge" and "toolCallId" in fields and params.get("sessionId") in self.sessions:
                call = self.calls[str(fields["toolCallId"])]
                call.reports[line] = fields
                if line.msg.get("method") == "session/request_permission":
                    call.requests.append(line)
            elif call_id is not None:
                self.calls[call_id].frames.append(line)

    def updates(self, *kinds: str) -> Iterator[tuple[Line, JsonObject]]:
        """The agent's session updates of these kinds."""
        for line in sent(self.lines, "agent>bridge"):
            update = as_object(line.msg, "params", "update")
            if update.get("sessionUpdate") in kinds:
                yield line, update

    def raw_frames_of(self, updates: list[JsonObject]) -> Iterator[Line]:
        """The `raw` frames that pass on these updates."""
        return (line for line in frames_of(self.lines, "raw") if line.msg["rawValue"] in updates)


def turns_of(transcript: Transcript) -> list[RecordedAcpTurn]:
    """The turns in order, without what precedes the first."""
    return [RecordedAcpTurn(lines) for lines in split_turns(transcript.lines)[1:]]


def calls_of(transcript: Transcript) -> Iterator[tuple[RecordedAcpTurn, str, RecordedCall]]:
    """Each call of each turn, with its turn and its id."""
    for turn in turns_of(transcript):
        for call_id, call in turn.calls.items():
            yield turn, call_id, call
