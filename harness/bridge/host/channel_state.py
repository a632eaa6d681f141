"""The states of a `Channel`, and all the transitions between them.

A new channel gets no events from its bridge. It subscribes to them by starting a turn, or by resuming one:

    UNSUBSCRIBED -> RUNNING <-> IDLE

A turn whose events nobody will read is aborted, and waited out in ABANDONING. `stop` or `destroy` leads to ENDING, or
to ENDING_IN_TURN while the bridge still owes the end of a turn. Every state leads to CLOSED, and nothing leads out.

A dropped socket is no transition: the channel connects again, and repeats what the bridge may have missed. The bridge
may send `finish` or `error` at any time, so every state takes TURN_ENDED.
"""

from enum import Enum, auto

from harness._util.transitions import Transitions


class ChannelState(Enum):
    """What the channel expects of its bridge."""

    UNSUBSCRIBED = auto()
    IDLE = auto()
    """Subscribed, and between turns."""
    RUNNING = auto()
    ABANDONING = auto()
    """The turn was aborted, and its events are dropped until it ends."""
    ENDING_IN_TURN = auto()
    ENDING = auto()
    CLOSED = auto()
    """By the host, or by a failure that connecting again cannot mend."""


class ChannelEvent(Enum):
    """What moves a channel from one state to another."""

    TURN_OPENED = auto()
    """The host sent `start` or `resume`."""
    TURN_ENDED = auto()
    """The bridge sent `finish` or `error`."""
    TURN_ABANDONED = auto()
    WAIT_CANCELLED = auto()
    """The host stopped waiting for an abandoned turn to end."""
    SHUTDOWN_SENT = auto()
    CLOSED = auto()


TRANSITIONS = Transitions[ChannelState, ChannelEvent](
    {
        ChannelState.UNSUBSCRIBED: {
            ChannelEvent.TURN_OPENED: ChannelState.RUNNING,
            ChannelEvent.TURN_ENDED: ChannelState.UNSUBSCRIBED,
            ChannelEvent.SHUTDOWN_SENT: ChannelState.ENDING,
            ChannelEvent.CLOSED: ChannelState.CLOSED,
        },
        ChannelState.IDLE: {
            ChannelEvent.TURN_OPENED: ChannelState.RUNNING,
            ChannelEvent.TURN_ENDED: ChannelState.IDLE,
            ChannelEvent.SHUTDOWN_SENT: ChannelState.ENDING,
            ChannelEvent.CLOSED: ChannelState.CLOSED,
        },
        ChannelState.RUNNING: {
            ChannelEvent.TURN_OPENED: ChannelState.RUNNING,
            ChannelEvent.TURN_ENDED: ChannelState.IDLE,
            ChannelEvent.TURN_ABANDONED: ChannelState.ABANDONING,
            ChannelEvent.SHUTDOWN_SENT: ChannelState.ENDING_IN_TURN,
            ChannelEvent.CLOSED: ChannelState.CLOSED,
        },
        ChannelState.ABANDONING: {
            ChannelEvent.TURN_ENDED: ChannelState.IDLE,
            ChannelEvent.WAIT_CANCELLED: ChannelState.RUNNING,
            ChannelEvent.SHUTDOWN_SENT: ChannelState.ENDING_IN_TURN,
            ChannelEvent.CLOSED: ChannelState.CLOSED,
        },
        ChannelState.ENDING_IN_TURN: {
            ChannelEvent.TURN_OPENED: ChannelState.ENDING_IN_TURN,
            ChannelEvent.TURN_ENDED: ChannelState.ENDING,
            ChannelEvent.CLOSED: ChannelState.CLOSED,
        },
        ChannelState.ENDING: {
            # One task may still be starting a turn when another stops the session.
            ChannelEvent.TURN_OPENED: ChannelState.ENDING_IN_TURN,
            ChannelEvent.TURN_ENDED: ChannelState.ENDING,
            ChannelEvent.CLOSED: ChannelState.CLOSED,
        },
        ChannelState.CLOSED: {
            # Resuming does not raise, so that the failure reaches the turn's reader.
            ChannelEvent.TURN_OPENED: ChannelState.CLOSED,
            ChannelEvent.TURN_ENDED: ChannelState.CLOSED,
            ChannelEvent.CLOSED: ChannelState.CLOSED,
        },
    }
)

IN_TURN = (ChannelState.RUNNING, ChannelState.ABANDONING, ChannelState.ENDING_IN_TURN)
"""The states in which the bridge owes the last frame of a turn."""
DISCARDING = (ChannelState.ABANDONING, ChannelState.ENDING_IN_TURN, ChannelState.ENDING, ChannelState.CLOSED)
"""The states in which arriving events have no reader."""
