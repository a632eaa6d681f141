"""One turn against a canned model. The runtime puts off much work until first use, and a standby does it ahead."""

import asyncio
import sqlite3
from importlib import import_module
from typing import cast

import anthropic
import httpx2

from harness._util import codec
from harness.adapters.deepagents.bridge.conversation import AgentGraph
from harness.adapters.deepagents.bridge.model.access import ModelAccess
from harness.bridge.server import Turn
from harness.protocol.frames import Frame

_LATE_IMPORTS = ("harness.adapters.deepagents.bridge.mcp.servers", "jsonschema", "anyio._backends._asyncio")


class _UnheardTurn:
    def emit(self, frame: Frame) -> None:
        pass

    async def drain(self) -> None:
        pass


def rehearse() -> None:
    """Leaves no thread, socket or file behind, so the process can be forked."""
    for name in _LATE_IMPORTS:
        import_module(name)
    asyncio.run(_play())


async def _play() -> None:
    await anthropic.DefaultAsyncHttpxClient().aclose()
    replies = [
        _reply({"type": "tool_use", "id": "call", "name": "write_todos", "input": {"todos": []}}, "tool_use"),
        _reply({"type": "text", "text": "Done."}, "end_turn"),
    ]
    database = sqlite3.connect(":memory:", check_same_thread=False)
    async with httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: replies.pop(0))) as http:
        conversation = AgentGraph("/", "/", database, ModelAccess({"ANTHROPIC_API_KEY": "none"}), http)
        await conversation.run_turn({"prompt": "Plan."}, cast(Turn, _UnheardTurn()))
    database.close()


def _reply(block: Frame, stop_reason: str) -> httpx2.Response:
    events = [
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}},
    ]
    return httpx2.Response(200, content=b"".join(b"data: %b\n\n" % codec.dumps(event) for event in events))
