"""Whether this handle holds its session. `server/handles.py` is the bridge's side of the same question.

Each state that is resumed makes a new handle, so several may stand for one session. The sandbox's provider says which
of them holds the sandbox, and gives each new holder a higher term. A handle changes nothing until it is the holder.
"""

from harness.adapter import StartOptions
from harness.bridge.host.connection import TAKEN_OVER
from harness.errors import SessionStateError
from harness.sandbox.contract import NetworkSandbox


class Ownership:
    """What one handle knows of its hold on the session.

    Attributes:
        has_run_turn: Whether it has claimed the session, by starting or continuing a turn.
        is_displaced: Whether it has seen that the session has gone on with another handle.
    """

    def __init__(self, options: StartOptions) -> None:
        self.has_run_turn = False
        self.is_displaced = False
        self._network = options.sandbox if isinstance(options.sandbox, NetworkSandbox) else None
        self._is_resumed = options.saved is not None
        self._known_term = self._term

    @property
    def is_holder(self) -> bool:
        """Whether this handle held the sandbox when the provider was last heard from."""
        return not self._network or self._network.is_holder

    @property
    def has_new_term(self) -> bool:
        """Whether the sandbox was taken over for this handle between its opening and its first turn."""
        return not self.has_run_turn and self._known_term != self._term

    def note_term(self) -> None:
        """Remember that the handle has caught up with the current term."""
        self._known_term = self._term

    def note_turn(self) -> None:
        """Remember that the handle has claimed the session."""
        self.has_run_turn = True
        self.is_displaced = False

    def note_displaced(self) -> None:
        """Remember that the session has gone on with another handle."""
        self.is_displaced = True

    def note_other_bridge(self) -> None:
        """A bridge that the state does not lead to is running. Without terms, that is the only sign of a holder."""
        self.is_displaced = not self._term

    async def was_taken_over(self) -> bool:
        """Ask the provider whether another handle has taken the sandbox from this resumed one."""
        if not (self._is_resumed and self._network):
            return False
        return await self._network.was_taken_over()

    async def require(self) -> None:
        """Raises `SessionStateError` if another handle has taken the sandbox."""
        if await self.was_taken_over():
            raise SessionStateError(TAKEN_OVER)

    @property
    def _term(self) -> int:
        return self._network.term if self._network else 0
