"""A transcript: everything that passed between a bridge and the parties around it, in one order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Literal

from pydantic import Field, field_validator

from conformance.core.results import SequenceMessage
from harness._util.json_values import JsonObject
from harness._util.models import Settings, WireModel
from harness.protocol.order import TERMINAL

VERSION = 1
WORK_DIR = "/workspace"
BRIDGE_DIR = "/bridge"
OWN_RECORDER = "harness-kit"
HOST_TOOL_SERVER = "ai-sdk-harness-tools"
"""The name of the MCP server through which an ACP bridge offers the host's tools."""
AdapterName = Literal["acp", "deepagents"]

_FROM_BRIDGE = ("bridge>host", "bridge>agent", "bridge>model", "mcp>agent")
_EVENT_PARTIES = {"agent-exit": "agent", "pause": "agent", "connect": "host"}


class Config(WireModel):
    """How the recorded bridge was launched, and the settings of its host."""

    args: list[str]
    env: dict[str, str] = Field(default_factory=dict)
    implementation: dict[str, Any] | None = None
    host_settings: dict[str, Any] | None = None


class Header(Settings):
    """The first line of a transcript. `files` is the work directory before the first turn."""

    kind: Literal["header"]
    version: int = VERSION
    scenario: str
    adapter: AdapterName
    recorded_from: str
    description: str = ""
    config: Config
    files: dict[str, str] = Field(default_factory=dict)

    @field_validator("files")
    @classmethod
    def _stay_in_the_work_directory(cls, files: dict[str, str]) -> dict[str, str]:
        for path in map(PurePosixPath, files):
            if path.is_absolute() or ".." in path.parts or not path.parts:
                raise ValueError(f"{str(path)!r} is not a path inside the work directory")
        return files


@dataclass(eq=False, slots=True)
class Line:
    """One message or event. Two lines are equal only if they are the same object."""

    number: int
    """Its line in the file. One that a named difference adds takes the number of the line that prompted it."""
    dir: str
    msg: JsonObject

    @property
    def frame_type(self) -> str | None:
        """The `type` of a frame from the bridge to the host."""
        return self.msg.get("type") if self.dir == "bridge>host" else None

    @property
    def from_bridge(self) -> bool:
        """Whether this is something that the bridge or its MCP server did, as opposed to an input."""
        if self.is_event("disconnect"):
            return bool(self.msg["by"] == "bridge")
        return self.dir in _FROM_BRIDGE or self.is_event("bridge-exit", "files-after", "model-request-closed")

    def is_command(self, *types: str) -> bool:
        """Whether this is a frame of one of these types from the host to the bridge."""
        return self.dir == "host>bridge" and self.msg.get("type") in types

    def is_event(self, *types: str) -> bool:
        """Whether this is an event of one of these types, as opposed to a message."""
        return self.dir == "event" and self.msg["type"] in types

    def as_message(self, *, marked: bool = False) -> SequenceMessage:
        """The line as an arrow in a report's sequence view. An event is a note on the party that caused it."""
        unnamed = "request" if "messages" in self.msg else "reply"
        label = str(self.msg.get("type") or self.msg.get("method") or unnamed)
        if self.dir == "event":
            sender = receiver = str(_EVENT_PARTIES.get(label, self.msg.get("by", "bridge")))
        else:
            sender, _, receiver = self.dir.partition(">")
        return SequenceMessage(sender, receiver, label, self.msg, marked=marked)


@dataclass(frozen=True)
class Transcript:
    """A recording, a live run, or what is expected of one."""

    name: str
    """The file, as it is shown to the user."""
    header: Header
    lines: list[Line]

    @property
    def adapter(self) -> AdapterName:
        """The adapter whose bridge this is a transcript of."""
        return self.header.adapter

    @property
    def from_upstream(self) -> bool:
        """Whether anything but `harness record` made it, so that the named differences apply."""
        return not self.header.recorded_from.startswith(OWN_RECORDER)


class TurnTracker:
    """Follows lines as they come, and says which turn each belongs to."""

    def __init__(self) -> None:
        self.started = 0
        self.ended = 0
        self._seen: set[int] = set()

    @property
    def running(self) -> bool:
        """Whether a turn has started and not ended."""
        return self.ended < self.started

    def place(self, line: Line) -> int | None:
        """The turn's number from 1, 0 before any turn, or None for a frame that is being replayed."""
        seq = line.msg.get("seq") if line.frame_type else None
        if seq in self._seen:
            return None
        if line.is_command("start"):
            self.started += 1
        # A turn that is being replaced may still send frames after the next `start` (BR-36).
        turn = min(self.started, self.ended + 1) if line.frame_type else self.started
        if seq is not None:
            self._seen.add(seq)
            if line.frame_type in TERMINAL and self.running:
                self.ended += 1
        return turn


def split_turns(lines: Iterable[Line]) -> list[list[Line]]:
    """What precedes the first turn, then each turn's lines. Replayed frames are left out."""
    tracker = TurnTracker()
    turns: list[list[Line]] = [[]]
    for line in lines:
        turn = tracker.place(line)
        if turn is not None:
            turns += [[] for _ in range(turn + 1 - len(turns))]
            turns[turn].append(line)
    return turns


def frames_of(lines: Iterable[Line], *types: str) -> Iterator[Line]:
    """The sequenced frames among `lines`, or those of the given types."""
    return (line for line in lines if line.frame_type and "seq" in line.msg and (not types or line.frame_type in types))


def commands_of(lines: Iterable[Line], *types: str) -> Iterator[Line]:
    """The host's frames of the given types among `lines`."""
    return (line for line in lines if line.is_command(*types))


def sent(lines: Iterable[Line], direction: str) -> Iterator[Line]:
    """The messages among `lines` that go in one direction, such as `agent>bridge`."""
    return (line for line in lines if line.dir == direction)
