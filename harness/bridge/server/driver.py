"""What an adapter implements in the sandbox."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from harness.bridge.server.turn import Turn


class Driver(ABC):
    """An adapter's part in the sandbox, which drives its agent. Subclass it, and pass an instance to `serve`.

    Only `run_turn` is required. All methods are called on the bridge's event loop.

    Attributes:
        extensions: What `run_turn` honours besides upstream's protocol: `attachments`, `steering`, `compaction` and
            `askAbout`. The host refuses to use one that is not listed.
    """

    extensions: Sequence[str] = ()

    def listening(self) -> None:
        """Begin slow work, such as starting the agent. Called once, when the host has been told to connect."""

    @abstractmethod
    async def run_turn(self, start: Any, turn: Turn) -> None:
        """Run one turn, and emit its events up to `finish`.

        An exception becomes the turn's `error`, and so does returning before the turn has ended. If this is still
        running 10 seconds after an abort, the turn fails and the task is cancelled.

        Args:
            start: The dictionary that the adapter's `BridgeRuntime.start_frame` made. To have it type-checked,
                annotate it with `harness.protocol.frames.StartCommand`, or with a subclass of `SharedStart`.
            turn: Takes the events, and brings the host's answers.
        """

    async def save(self) -> Any:
        """Save the conversation, within 5 seconds. Called before `close`, unless the session is being destroyed.

        Returns:
            A JSON value, which the host that asked for the stop is sent as the `data` of `bridge-stop`.
        """
        return {}

    async def close(self, discard: bool) -> None:
        """End the agent, within 5 seconds. The process exits next.

        Args:
            discard: Whether the session is being destroyed, so that its conversation is no longer needed.
        """
