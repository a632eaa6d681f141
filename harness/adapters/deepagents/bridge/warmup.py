"""One turn against a canned model. Deep Agents puts off much work until first use, and a fork server does it ahead."""

import asyncio
import sqlite3
from collections.abc import Iterable
from importlib import import_module
from typing import cast

import anyio.lowlevel

from harness.adapters.deepagents.bridge.graph import AgentGraph
from harness.adapters.deepagents.bridge.model.access import ModelApi
from harness.adapters.deepagents.bridge.model.canned import CANNED_MODELS, canned_access, canned_http_client
from harness.adapters.deepagents.bridge.model.clients import load_client
from harness.bridge.server import Turn
from harness.bridge.server.steering import UserMessages
from harness.protocol.frames import TurnFrame

# What the bridge imports only when a turn needs it.
_LATE_IMPORTS = ("harness.adapters.deepagents.bridge.mcp.connection", "jsonschema")


class _SilentTurn:
    """Stands in for a `Turn` that asks nothing of the host, and drops its frames."""

    def __init__(self) -> None:
        self.user_messages = UserMessages(lambda _: None)

    def emit(self, frame: TurnFrame) -> None:
        pass

    async def drain(self) -> None:
        pass


def warm_up(apis: Iterable[ModelApi]) -> None:
    """Load all that a turn may need. It leaves no thread, socket or file behind, so the process can be forked."""
    for name in _LATE_IMPORTS:
        import_module(name)
    for api in apis:
        asyncio.run(_run_canned_turn(api))


async def _run_canned_turn(api: ModelApi) -> None:
    # The canned client uses neither of these, and each imports more on first use.
    await anyio.lowlevel.checkpoint()
    await load_client(api).new_http_client().aclose()

    database = sqlite3.connect(":memory:", check_same_thread=False)
    async with canned_http_client(api, "write_todos", {"todos": []}) as http:
        graph = AgentGraph("/", "/", database, canned_access(api), http)
        await graph.run_turn(
            {"type": "start", "prompt": "Plan.", "model": CANNED_MODELS[api]}, cast(Turn, _SilentTurn())
        )
    database.close()
