"""The states of `AcpDriver`, and all the transitions between them.

A bridge keeps one conversation, and runs one agent process for it at a time. The first turn starts the agent, opens its
session and sets its permission mode. Each turn then sends a prompt:

    NO_AGENT -> OPENING_SESSION -> SETTING_MODE -> READY -> PROMPTING <-> IDLE

A start that fails leads back to NO_AGENT, and the next turn tries again. Only a permission mode that a live agent
refuses leads to FAILED, for good, since no turn may run under another mode than the one that was asked for.

An agent's death is no transition. It fails the open request, if there is one. The next turn finds the process gone, in
READY or IDLE, and starts another if the conversation can be restored.
"""

from enum import Enum, auto

from harness._util.transitions import Transitions


class DriverState(Enum):
    """How far the current agent process has come."""

    NO_AGENT = auto()
    OPENING_SESSION = auto()
    SETTING_MODE = auto()
    READY = auto()
    """The session is open, and this process has had no prompt."""
    PROMPTING = auto()
    IDLE = auto()
    """Between prompts."""
    FAILED = auto()


class DriverEvent(Enum):
    """What moves the driver from one state to another."""

    AGENT_SPAWNED = auto()
    SESSION_OPENED = auto()
    MODE_SET = auto()
    MODE_REFUSED = auto()
    START_FAILED = auto()
    PROMPT_SENT = auto()
    PROMPT_ENDED = auto()


TRANSITIONS = Transitions[DriverState, DriverEvent](
    {
        DriverState.NO_AGENT: {
            DriverEvent.AGENT_SPAWNED: DriverState.OPENING_SESSION,
        },
        DriverState.OPENING_SESSION: {
            DriverEvent.SESSION_OPENED: DriverState.SETTING_MODE,
            DriverEvent.START_FAILED: DriverState.NO_AGENT,
        },
        DriverState.SETTING_MODE: {
            DriverEvent.MODE_SET: DriverState.READY,
            DriverEvent.MODE_REFUSED: DriverState.FAILED,
            DriverEvent.START_FAILED: DriverState.NO_AGENT,
        },
        DriverState.READY: {
            DriverEvent.PROMPT_SENT: DriverState.PROMPTING,
            DriverEvent.AGENT_SPAWNED: DriverState.OPENING_SESSION,
        },
        DriverState.PROMPTING: {
            DriverEvent.PROMPT_ENDED: DriverState.IDLE,
        },
        DriverState.IDLE: {
            DriverEvent.PROMPT_SENT: DriverState.PROMPTING,
            DriverEvent.AGENT_SPAWNED: DriverState.OPENING_SESSION,
        },
        DriverState.FAILED: {},
    }
)
