"""Connecting to one bridge, the first time and after each drop (BR-65 to BR-67)."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress

from harness.bridge.host.connection import BridgeConnection, dial
from harness.bridge.host.settings import Reconnect
from harness.errors import BridgeError, HarnessError
from harness.protocol.events import Hello
from harness.sandbox.contract import PortEndpoint

ATTEMPT_SECONDS = 10
BACKOFF_FACTOR = 1.5


class BridgeDialler:
    """Makes the connections of one channel, which the bridge knows by their common handle.

    Args:
        endpoint: Where the bridge is reached.
        token: The bridge's token.
        term: The term in which this handle holds the sandbox.
        policy: How to notice a drop, and how long to go on trying after one.
        explain_exit: Asked, when the bridge cannot be reached, whether it has died and how.
    """

    def __init__(
        self,
        endpoint: PortEndpoint,
        token: str,
        term: int,
        policy: Reconnect,
        explain_exit: Callable[[], Awaitable[HarnessError | None]],
    ) -> None:
        self.heartbeat_seconds = policy.heartbeat_ms / 1000
        self._endpoint = endpoint
        self._token = token
        self._handle = f"{uuid.uuid4().hex} {term}"
        self._policy = policy
        self._explain_exit = explain_exit

    async def connect(self, seconds: float) -> tuple[BridgeConnection, Hello]:
        """Try once. Raises `ConnectionError` if another try might work, and `BridgeError` for a refused token."""
        return await dial(self._endpoint, self._token, seconds, self._handle)

    async def reconnect(self) -> tuple[BridgeConnection, Hello]:
        """Try with growing pauses. Raises `BridgeError` if the bridge has died, or the policy's time is up."""
        seconds = self._policy.max_elapsed_ms / 1000
        delay_ms = self._policy.initial_delay_ms
        cause: object = "no attempt finished"
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    try:
                        return await self.connect(ATTEMPT_SECONDS)
                    except ConnectionError as error:
                        cause = error
                    if exit_error := await self._explain_exit():
                        raise exit_error
                    delay_ms = min(delay_ms, self._policy.max_delay_ms)
                    await asyncio.sleep(delay_ms / 1000)
                    delay_ms *= BACKOFF_FACTOR
        raise BridgeError(f"Could not reconnect to the bridge within {seconds:g} s: {cause}")
