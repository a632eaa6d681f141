"""The OpenAI Chat Completions API."""

import time

from typing_extensions import override

from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject, dig
from mock_sandbox.model.apis.base import Api, Events, event, text_of
from mock_sandbox.model.request import Message, ModelConversation
from mock_sandbox.model.rules.openai import check_chat, check_chat_calls
from mock_sandbox.model.tools import ModelToolCall, OfferedTool

_FINISH_REASONS = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
# OpenAI itself sends no reasoning here; this is the field that compatible servers use.
_FIELDS = {"text": "content", "thinking": "reasoning_content"}


def openai_error(status: int, message: str) -> JsonObject:
    """Return the body of an error response of either OpenAI API."""
    if status == 429:
        kind = "rate_limit_error"
    elif status < 500:
        kind = "invalid_request_error"
    else:
        kind = "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def openai_message(message: JsonObject) -> Message:
    """Read a message of either OpenAI API. The role `developer` counts as `system`."""
    role = "system" if message["role"] == "developer" else message["role"]
    return Message(role, text_of(message.get("content")), message.get("tool_call_id"))


def openai_must_call(body: JsonObject) -> bool:
    """Whether a request of either OpenAI API makes the model call a tool."""
    return body.get("tool_choice") == "required" or dig(body, "tool_choice", "type") == "function"


class OpenAIChat(Api):
    """Writes a response as the chunks of one choice."""

    name = "openai-chat"
    path = r"/chat/completions$"
    check = staticmethod(check_chat)
    check_calls = staticmethod(check_chat_calls)
    error = staticmethod(openai_error)

    @staticmethod
    @override
    def read(path: str, body: JsonObject) -> ModelConversation:
        declared = body.get("tools") or []
        functions = [tool["function"] for tool in declared if "function" in tool]
        return ModelConversation(
            body["model"],
            bool(body.get("stream")),
            [openai_message(message) for message in body["messages"]],
            [OfferedTool(f["name"], f.get("parameters") or {}, f.get("description") or "") for f in functions],
            dig(body, "response_format", "json_schema", "schema"),
            openai_must_call(body),
        )

    @override
    def begin(self) -> Events:
        self._head = {"id": f"chatcmpl-{self.id}", "created": int(time.time()), "model": self.request.model}
        self._chunks: dict[str, list[str]] = {}
        self._calls: list[JsonObject] = []
        yield self._chunk({"role": "assistant", "content": ""})

    @override
    def delta(self, kind: str, text: str) -> Events:
        self._chunks.setdefault(_FIELDS[kind], []).append(text)
        yield self._chunk({_FIELDS[kind]: text})

    @override
    def call(self, call: ModelToolCall) -> Events:
        function = {"name": call.name, "arguments": dumps_text(call.input)}
        self._calls.append({"id": call.id, "type": "function", "function": function})
        yield self._chunk({"tool_calls": [{"index": len(self._calls) - 1, **self._calls[-1]}]})

    @override
    def end(self) -> Events:
        yield self._chunk({}, _FINISH_REASONS[self.stop])
        if dig(self.request.body, "stream_options", "include_usage"):
            yield event(self._head | {"object": "chat.completion.chunk", "choices": [], "usage": self._usage()})
        yield b"data: [DONE]\n\n"

    @override
    def whole(self) -> JsonObject:
        message: JsonObject = {"role": "assistant", "content": None} | {k: "".join(v) for k, v in self._chunks.items()}
        if self._calls:
            message["tool_calls"] = self._calls
        choice = {"index": 0, "message": message, "finish_reason": _FINISH_REASONS[self.stop]}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": self._usage()}

    def _chunk(self, delta: JsonObject, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return event(self._head | {"object": "chat.completion.chunk", "choices": [choice]})

    def _usage(self) -> JsonObject:
        read, written = self.reply.input_tokens, self.reply.output_tokens
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
