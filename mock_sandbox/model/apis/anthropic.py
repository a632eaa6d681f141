"""The Anthropic Messages API."""

from collections.abc import Iterator
from typing import Any

from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject
from mock_sandbox.model.apis.base import Api, Events, event, text_of
from mock_sandbox.model.request import Message, ModelConversation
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
    name = "anthropic"
    path = r"/messages$"

    @staticmethod
    def read(path: str, body: JsonObject) -> ModelConversation:
        system = [Message("system", text_of(body["system"]))] if body.get("system") else []
        output = (body.get("output_config") or {}).get("format") or body.get("output_format") or {}
        return ModelConversation(
            body["model"],
            bool(body.get("stream")),
            system + [part for message in body["messages"] for part in _messages(message)],
            [
                OfferedTool(tool["name"], tool.get("input_schema") or {}, tool.get("description") or "")
                for tool in body.get("tools") or []
                if "name" in tool
            ],
            output.get("schema"),
        )

    @staticmethod
    def error(status: int, message: str) -> JsonObject:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def begin(self) -> Events:
        self._blocks: list[JsonObject] = []
        self._open: str | None = None
        self._chunks: list[str] = []
        usage = {"input_tokens": self.reply.input_tokens, "output_tokens": 1}
        yield _event("message_start", message=self.whole() | {"stop_reason": None, "usage": usage})

    def delta(self, kind: str, text: str) -> Events:
        if kind != self._open:
            yield from self._start({"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {}))
        self._chunks.append(text)
        yield self._delta({"type": f"{kind}_delta", kind: text})

    def call(self, call: ModelToolCall) -> Events:
        yield from self._start({"type": "tool_use", "id": call.id, "name": call.name, "input": {}})
        yield self._delta({"type": "input_json_delta", "partial_json": dumps_text(call.input)})
        self._blocks[-1]["input"] = call.input
        yield from self._close()

    def end(self) -> Events:
        yield from self._close()
        delta = {"stop_reason": self.stop, "stop_sequence": None}
        yield _event("message_delta", delta=delta, usage={"output_tokens": self.reply.output_tokens})
        yield _event("message_stop")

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
        self._open, self._chunks = block["type"], []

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


def _messages(message: JsonObject) -> Iterator[Message]:
    content = message["content"]
    for block in content if isinstance(content, list) else []:
        if block["type"] == "tool_result":
            yield Message("tool", text_of(block.get("content")), block["tool_use_id"], bool(block.get("is_error")))
    if text := text_of(content):
        yield Message(message["role"], text)
