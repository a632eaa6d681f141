"""Each path as it was when the folder and the sandbox last agreed on it."""

from pathlib import Path

from pydantic import Field

from harness._util.json_values import JsonObject
from harness._util.models import WireModel
from harness._util.stored import read_stored, write_stored
from harness.errors import SessionStateError
from harness.sandbox.project.tree import Entry, PathUpdate


class Baseline(WireModel):
    """A change is a difference from this. One that is out of date can cause a needless conflict, but no loss."""

    version: int = 1
    entries: dict[str, Entry] = Field(default_factory=dict, repr=False)
    provided: list[str] = Field(default_factory=list)
    """What lay beside the work directory before the agent came, such as a mount or a template's files."""

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        """An empty one if there is no such file."""
        try:
            return read_stored(cls, path, SessionStateError, "The sandbox still has the agent's files.")
        except FileNotFoundError:
            return cls()

    def save(self, path: Path) -> None:
        """Write it whole or not at all."""
        write_stored(path, self.as_json())

    def as_json(self) -> JsonObject:
        """What is stored."""
        return {"version": self.version, "entries": self.entries, "provided": self.provided}

    def agree(self, update: PathUpdate) -> None:
        """Record that the other side has dealt with an update."""
        if update.new:
            self.entries[update.name] = update.new
        else:
            self.entries.pop(update.name, None)
