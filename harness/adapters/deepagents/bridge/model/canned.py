"""A model that answers from memory, for the warm-up."""

import httpx2

from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge.model.access import PRELOAD_VARIABLE, RENAMED, ModelAccess, ModelApi

CANNED_MODELS: dict[ModelApi, str] = {"anthropic": "claude-sonnet-4-6", "openai": "openai:canned"}


def canned_access(api: ModelApi) -> ModelAccess:
    """Credentials that let a model of this API be built."""
    return ModelAccess({"ANTHROPIC_API_KEY": "none", RENAMED["OPENAI_API_KEY"]: "none", PRELOAD_VARIABLE: api})


def canned_http_client(api: ModelApi, tool_name: str, tool_input: JsonObject) -> httpx2.AsyncClient:
    """A client that opens no socket. Its first reply calls the tool, and its second ends the turn."""
    if api == "openai":
        call = {"id": "call", "function": {"name": tool_name, "arguments": codec.dumps_text(tool_input)}}
        replies = [_openai_reply({"tool_calls": [call]}, "tool_calls"), _openai_reply({"content": "Done."}, "stop")]
    else:
        replies = [
            _anthropic_reply({"type": "tool_use", "id": "call", "name": tool_name, "input": tool_input}, "tool_use"),
            _anthropic_reply({"type": "text", "text": "Done."}, "end_turn"),
        ]
    return httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: replies.pop(0)))


def _anthropic_reply(block: JsonObject, stop_reason: str) -> httpx2.Response:
    return _stream(
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}},
    )


def _openai_reply(delta: JsonObject, finish_reason: str) -> httpx2.Response:
    return _stream({"choices": [{"delta": delta, "finish_reason": finish_reason}]})


def _stream(*events: JsonObject) -> httpx2.Response:
    content = b"".join(b"data: %b\n\n" % codec.dumps(event) for event in events)
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=content)
