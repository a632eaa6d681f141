"""A model that answers from memory, for the warm-up."""

import httpx2

from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge.model.access import ModelAccess

CANNED_ACCESS = ModelAccess({"ANTHROPIC_API_KEY": "none"})


def canned_http_client(tool_name: str, tool_input: JsonObject) -> httpx2.AsyncClient:
    """A client that opens no socket. Its first reply calls the tool, and its second ends the turn."""
    replies = [
        _reply({"type": "tool_use", "id": "call", "name": tool_name, "input": tool_input}, "tool_use"),
        _reply({"type": "text", "text": "Done."}, "end_turn"),
    ]
    return httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: replies.pop(0)))


def _reply(block: JsonObject, stop_reason: str) -> httpx2.Response:
    events = [
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}},
    ]
    return httpx2.Response(200, content=b"".join(b"data: %b\n\n" % codec.dumps(event) for event in events))
