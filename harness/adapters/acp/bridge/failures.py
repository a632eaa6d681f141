"""How a turn that goes wrong is bounded and explained."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from harness._util.json_values import as_object, present
from harness.adapters.acp.bridge.launch import LaunchConfig
from harness.bridge.server import Turn
from harness.errors import CapabilityUnsupportedError, HarnessError, TurnError
from harness.protocol.jsonrpc import RpcError


@asynccontextmanager
async def timeout_after_abort(turn: Turn, seconds: float) -> AsyncIterator[None]:
    """Raise `TimeoutError` in a block that still runs this long after an abort."""
    running = True

    def start_counting() -> None:
        if running:
            limit.reschedule(asyncio.get_running_loop().time() + seconds)

    async with asyncio.timeout(None) as limit:
        turn.on_abort(start_counting)
        try:
            yield
        finally:
            running = False


@contextmanager
def explaining_errors(launch: LaunchConfig, step: str) -> Iterator[None]:
    """Turn one of our errors into a `TurnError` that names the step, and keeps an agent's error code and data."""
    try:
        yield
    except (CapabilityUnsupportedError, TurnError):
        raise
    except HarnessError as error:
        message = f"ACP {step} failed: {error}"
        details = {"name": "Error"}
        if isinstance(error, RpcError):
            details |= present(code=error.code, data=launch.without_secrets(error.data))
            data = as_object(error.data)
            cause = data.get("details", data.get("message", error.data))
            if type(cause) is str and cause not in message:
                message += f": {cause}"
        raise TurnError(launch.without_secrets(message), details=details) from None
