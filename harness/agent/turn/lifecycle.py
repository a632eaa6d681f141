"""The life cycle of a turn: its phases, and every transition between them.

A `TurnDriver` is in exactly one phase, and changes it only by `TRANSITIONS`. The usual path is the top row:

    DISCONNECTED ─► CONNECTING ─► RUNNING ─────► ENDED ─► CLOSED
                                   ▲   │           │
                        CLAIMING ◄─┘   ▼           ▼
                                  SUSPENDING ─► SUSPENDED

A turn *ends* when its last part is made, and *closes* when that part is taken. In between, the session takes no new
prompt, and the turn can still be saved with the parts that nobody has read. An abort ends and closes it at once.

Two things are not phases. A turn that waits for the caller's answers is RUNNING: what it waits for is in the pending
lists of `ToolCalls`, which are saved with it. And the phases say nothing of who reads the turn, or whether anyone does.
"""

from enum import Enum, auto

from harness._util.transitions import Transitions


class TurnPhase(Enum):
    """Where a turn is in its life."""

    DISCONNECTED = auto()
    """New, or restored from a saved state. Nothing may be sent to the runtime."""
    CONNECTING = auto()
    """The runtime is being asked to start or continue the turn. Only an abort interrupts that."""
    RUNNING = auto()
    """Events are read, host tools run, and their results are sent."""
    CLAIMING = auto()
    """As RUNNING, while answers are checked against those of other sessions. Only an abort interrupts that."""
    SUSPENDING = auto()
    """Host tools get time to finish. Their results are kept for the saved state, and are not sent."""
    SUSPENDED = auto()
    """The turn belongs to whoever resumes its saved state. Final."""
    ENDED = auto()
    """The last part has been made, and has not been taken."""
    CLOSED = auto()
    """The session is free for another prompt. Final."""


class TurnTrigger(Enum):
    """What moves a turn from one phase to the next."""

    CONNECT = auto()
    CONNECT_DONE = auto()
    CONNECT_CANCELLED = auto()
    SUSPEND = auto()
    SUSPEND_DONE = auto()
    LAST_PART_MADE = auto()
    LAST_PART_TAKEN = auto()
    ABORT = auto()


TRANSITIONS = Transitions[TurnPhase, TurnTrigger](
    {
        TurnPhase.DISCONNECTED: {
            TurnTrigger.CONNECT: TurnPhase.CONNECTING,
            TurnTrigger.SUSPEND: TurnPhase.SUSPENDING,
            TurnTrigger.LAST_PART_MADE: TurnPhase.ENDED,
            TurnTrigger.ABORT: TurnPhase.CLOSED,
        },
        TurnPhase.CONNECTING: {
            TurnTrigger.CONNECT_DONE: TurnPhase.RUNNING,
            TurnTrigger.CONNECT_CANCELLED: TurnPhase.DISCONNECTED,
            TurnTrigger.LAST_PART_MADE: TurnPhase.ENDED,
            TurnTrigger.ABORT: TurnPhase.CLOSED,
        },
        TurnPhase.RUNNING: {
            TurnTrigger.CONNECT: TurnPhase.CLAIMING,
            TurnTrigger.SUSPEND: TurnPhase.SUSPENDING,
            TurnTrigger.LAST_PART_MADE: TurnPhase.ENDED,
            TurnTrigger.ABORT: TurnPhase.CLOSED,
        },
        TurnPhase.CLAIMING: {
            TurnTrigger.CONNECT_DONE: TurnPhase.RUNNING,
            TurnTrigger.CONNECT_CANCELLED: TurnPhase.RUNNING,
            TurnTrigger.LAST_PART_MADE: TurnPhase.ENDED,
            TurnTrigger.ABORT: TurnPhase.CLOSED,
        },
        TurnPhase.SUSPENDING: {
            TurnTrigger.SUSPEND_DONE: TurnPhase.SUSPENDED,
            TurnTrigger.LAST_PART_MADE: TurnPhase.ENDED,
        },
        TurnPhase.SUSPENDED: {},
        TurnPhase.ENDED: {
            TurnTrigger.SUSPEND: TurnPhase.ENDED,
            TurnTrigger.SUSPEND_DONE: TurnPhase.SUSPENDED,
            TurnTrigger.LAST_PART_TAKEN: TurnPhase.CLOSED,
            TurnTrigger.ABORT: TurnPhase.CLOSED,
        },
        TurnPhase.CLOSED: {
            # An aborted turn is closed before its reader gets to the last part.
            TurnTrigger.LAST_PART_TAKEN: TurnPhase.CLOSED,
        },
    }
)
