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
AdapterName = Literal["acp", "deepagents"]


class Config(WireModel):
    args: list[str]
    env: dict[str, str] = Field(default_factory=dict)
    implementation: dict[str, Any] | None = None
    host_settings: dict[str, Any] | None = None


class Header(Settings):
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
    number: int
    """Its line in the file. One that a rule adds takes the number of the line that prompted it."""
    dir: str
    msg: JsonObject

    @property
    def frame_type(self) -> str | None:
        """The `type` of a frame from the bridge to the host."""
        return self.msg.get("type") if self.dir == "bridge>host" else None

    def is_command(self, *types: str) -> bool:
        return self.dir == "host>bridge" and self.msg.get("type") in types

    def is_event(self, *types: str) -> bool:
        return self.dir == "event" and self.msg["type"] in types

    def as_message(self, *, marked: bool = False) -> SequenceMessage:
        label = self.msg.get("type") or self.msg.get("method") or ("request" if "messages" in self.msg else "reply")
        party = {"agent-exit": "agent", "pause": "agent", "connect": "host"}.get(str(label), self.msg.get("by"))
        sender, _, receiver = (party or "bridge" if self.dir == "event" else self.dir).partition(">")
        return SequenceMessage(sender, receiver or sender, str(label), self.msg, marked=marked)


@dataclass(frozen=True)
class Transcript:
    name: str
    """The file, as it is shown to the user."""
    header: Header
    lines: list[Line]

    @property
    def adapter(self) -> AdapterName:
        return self.header.adapter

    @property
    def from_upstream(self) -> bool:
        return not self.header.recorded_from.startswith(OWN_RECORDER)


class TurnTracker:
    """Follows lines as they come, and says which turn each belongs to."""

    def __init__(self) -> None:
        self.started = 0
        self.ended = 0
        self._seen: set[int] = set()

    @property
    def running(self) -> bool:
        return self.ended < self.started

    def place(self, line: Line) -> int | None:
        """The turn's number from 1, 0 before any turn, or None for a frame that is being replayed."""
        seq = line.msg.get("seq") if line.frame_type else None
        if seq in self._seen:
            return None
        self.started += line.is_command("start")
        # A turn that is being replaced may still send frames after the next `start` (BR-36).
        turn = min(self.started, self.ended + 1) if line.frame_type else self.started
        if seq is not None:
            self._seen.add(seq)
            self.ended += line.frame_type in TERMINAL and self.running
        return turn


def split_turns(lines: Iterable[Line]) -> list[list[Line]]:
    """What precedes the first turn, then each turn's lines. Replayed frames are left out."""
    tracker = TurnTracker()
    turns: list[list[Line]] = [[]]
    for line in lines:
        if (turn := tracker.place(line)) is not None:
            turns += [[] for _ in range(turn + 1 - len(turns))]
            turns[turn].append(line)
    return turns


def frames_of(lines: Iterable[Line], *types: str) -> Iterator[Line]:
    """The sequenced frames among `lines`, or those of the given types."""
    return (line for line in lines if line.frame_type and "seq" in line.msg and (not types or line.frame_type in types))
