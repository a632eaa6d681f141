"""The Anthropic Messages API."""

from collections.abc import Iterator
from typing import Any

from typing_extensions import override

from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject, dig
from mock_sandbox.model.apis.base import Api, Events, event, text_of
from mock_sandbox.model.request import Message, ModelConversation
from mock_sandbox.model.rules.anthropic import check_anthropic, check_anthropic_calls
from mock_sandbox.model.tools import ModelToolCall, OfferedTool

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_SIGNATURE = "c2NyaXB0ZWQ="


class Anthropic(Api):
    """Writes a response as content blocks, of which one is open at a time."""

    name = "anthropic"
    path = r"/messages$"
    check = staticmethod(check_anthropic)
    check_calls = staticmethod(check_anthropic_calls)

    @staticmethod
    @override
    def read(path: str, body: JsonObject) -> ModelConversation:
        messages = [Message("system", text_of(body["system"]))] if body.get("system") else []
        for message in body["messages"]:
            messages += _messages(message)
        declared = body.get("tools") or []
        tools = [_tool(tool) for tool in declared if "name" in tool]
        output = dig(body, "output_config", "format") or body.get("output_format")
        must_call = dig(body, "tool_choice", "type") in ("any", "tool")
        stream = bool(body.get("stream"))
        return ModelConversation(body["model"], stream, messages, tools, dig(output, "schema"), must_call)

    @staticmethod
    @override
    def error(status: int, message: str) -> JsonObject:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    @override
    def begin(self) -> Events:
        self._blocks: list[JsonObject] = []
        self._open: str | None = None
        self._chunks: list[str] = []
        usage = {"input_tokens": self.reply.input_tokens, "output_tokens": 1}
        yield _event("message_start", message=self.whole() | {"stop_reason": None, "usage": usage})

    @override
    def delta(self, kind: str, text: str) -> Events:
        if kind != self._open:
            block = {"type": kind, kind: ""}
            if kind == "thinking":
                block["signature"] = ""
            yield from self._start(block)
        self._chunks.append(text)
        yield self._delta({"type": f"{kind}_delta", kind: text})

    @override
    def call(self, call: ModelToolCall) -> Events:
        yield from self._start({"type": "tool_use", "id": call.id, "name": call.name, "input": {}})
        yield self._delta({"type": "input_json_delta", "partial_json": dumps_text(call.input)})
        self._blocks[-1]["input"] = call.input
        yield from self._close()

    @override
    def end(self) -> Events:
        yield from self._close()
        delta = {"stop_reason": self.stop, "stop_sequence": None}
        yield _event("message_delta", delta=delta, usage={"output_tokens": self.reply.output_tokens})
        yield _event("message_stop")

    @override
    def whole(self) -> JsonObject:
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self.request.model,
            "content": self._blocks,
            "stop_reason": self.stop,
            "stop_sequence": None,
            "usage": {"input_tokens": self.reply.input_tokens, "output_tokens": self.reply.output_tokens},
        }

    def _start(self, block: JsonObject) -> Events:
        yield from self._close()
        yield _event("content_block_start", index=len(self._blocks), content_block=block)
        self._blocks.append(block)
        self._open = block["type"]
        self._chunks = []

    def _delta(self, delta: JsonObject) -> bytes:
        return _event("content_block_delta", index=len(self._blocks) - 1, delta=delta)

    def _close(self) -> Events:
        if self._open is None:
            return
        if self._open == "thinking":
            self._blocks[-1]["signature"] = _SIGNATURE
            yield self._delta({"type": "signature_delta", "signature": _SIGNATURE})
        if self._chunks:
            self._blocks[-1][self._open] = "".join(self._chunks)
        self._open = None
        yield _event("content_block_stop", index=len(self._blocks) - 1)


def _event(kind: str, **fields: Any) -> bytes:
    return event({"type": kind, **fields}, kind)


def _tool(tool: JsonObject) -> OfferedTool:
    return OfferedTool(tool["name"], tool.get("input_schema") or {}, tool.get("description") or "")


def _messages(message: JsonObject) -> Iterator[Message]:
    content = message["content"]
    blocks = content if isinstance(content, list) else []
    for block in blocks:
        if block["type"] == "tool_result":
            yield Message("tool", text_of(block.get("content")), block["tool_use_id"], bool(block.get("is_error")))
    if text := text_of(content):
        yield Message(message["role"], text)
