"""The contract for a runtime that logs its latest turn, so that any process can read that turn or take it up.

The log holds the runtime's events, and among them the host's notes: what it asked, answered and ran. It comes from the
sandbox, so it may show anything, and it never makes a host tool run without the approval that the tool needs.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from harness._util.json_values import JsonObject
from harness._util.models import WireModel
from harness.protocol.events import BridgeStatus, Event


class LoggedTurn(WireModel):
    """A turn's first note.

    Attributes:
        id: Tells the turn from all others, and from a rerun of it.
        raw_events: Whether its caller wanted `raw` parts.
        tool_names: Its host tools.
        settings: The `turnSettings` of a saved state. They are here if a state from before the turn may exist.
        data: What the adapter keeps of the turn, under the same condition.
    """

    id: str
    raw_events: bool = False
    tool_names: Sequence[str] = ()
    settings: JsonObject | None = None
    data: JsonObject | None = None


class LogReader(ABC):
    """Reads one turn from its start, and changes nothing.

    Attributes:
        turn: The turn that it reads.
    """

    turn: LoggedTurn

    @abstractmethod
    async def receive(self) -> Sequence[Event]:
        """Wait for the next events. A `BridgeStatus` among them comes after all that it counts.

        Raises:
            TurnLostError: The log ends before the turn does, and will not grow.
            HarnessError: The log cannot be read.
        """

    @abstractmethod
    def ask_status(self) -> int:
        """Have a `BridgeStatus` sent, if the turn may still go on. Return its `request`, which grows with each call."""

    @abstractmethod
    async def close(self) -> None:
        """Stop reading. No `receive` may be waiting."""


class TurnLog(ABC):
    """The log of a runtime's latest turn.

    Attributes:
        turn_id: The latest turn that this runtime has begun or adopted, or that its saved state knew.
        cursor: The number of the last event before those that this runtime gives of that turn.
        adopted: A turn that the saved state did not know, and that `Runtime.continue_turn` takes up from its start.
    """

    turn_id: str | None
    cursor: int
    adopted: LoggedTurn | None

    @abstractmethod
    def expect_resumes(self) -> None:
        """Say that a state exists, so that each turn from now on logs what is needed to adopt it."""

    @abstractmethod
    def leave_turn(self) -> None:
        """Say that the turn may go on without this session, so that a state from now on does not count it as seen."""

    @abstractmethod
    def add_note(self, number: int, note: JsonObject) -> None:
        """Add `note` to the running turn's log, without waiting. Its `number` must be above all that are there."""

    @abstractmethod
    async def status(self) -> BridgeStatus | None:
        """Describe the log once it has the notes given so far. None if the runtime is not running, or takes no notes.

        Raises:
            HarnessError: The runtime was lost, or serves another session.
        """

    @abstractmethod
    async def read(self) -> LogReader | None:
        """Begin to read the latest turn, whoever began it. None if there has been none.

        Raises:
            CapabilityUnsupportedError: The running bridge is not ours, or is from an earlier release.
        """

    @abstractmethod
    async def adopt(self, reader: LogReader) -> None:
        """Make the turn of `reader` the `adopted` one.

        Raises:
            SessionStateError: It runs with looser restrictions than this runtime has.
        """
