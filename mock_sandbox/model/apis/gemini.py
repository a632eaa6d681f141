"""The Gemini API's `generateContent` and `streamGenerateContent`."""

import itertools
from collections.abc import Iterator

from typing_extensions import override

from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject, dig
from mock_sandbox.model.apis.base import Api, Events, event, text_of
from mock_sandbox.model.request import Message, ModelConversation
from mock_sandbox.model.rules.gemini import check_gemini, check_gemini_calls, field_of, list_of
from mock_sandbox.model.tools import ModelToolCall, OfferedTool

_FINISH_REASONS = {"end_turn": "STOP", "tool_use": "STOP", "max_tokens": "MAX_TOKENS", "refusal": "SAFETY"}
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


class Gemini(Api):
    """Writes a response as one event for each part.

    In a whole response, text parts that follow each other are joined.
    """

    name = "gemini"
    path = r"/models/[^/]+:(streamG|g)enerateContent$"
    check = staticmethod(check_gemini)
    check_calls = staticmethod(check_gemini_calls)

    @staticmethod
    @override
    def read(path: str, body: JsonObject) -> ModelConversation:
        model, _, method = path.rpartition("/")[2].rpartition(":")
        system = text_of(list_of(field_of(body, "systemInstruction") or {}, "parts"))
        messages = [Message("system", system)] if system else []
        for content in list_of(body, "contents"):
            messages += _messages(content)
        tools: list[OfferedTool] = []
        for group in list_of(body, "tools"):
            tools += map(_tool, list_of(group, "functionDeclarations"))
        config = field_of(body, "generationConfig") or {}
        schema = config.get("responseJsonSchema") or config.get("responseSchema")
        must_call = dig(body, "toolConfig", "functionCallingConfig", "mode") == "ANY"
        return ModelConversation(model, method == "streamGenerateContent", messages, tools, schema, must_call)

    @staticmethod
    @override
    def error(status: int, message: str) -> JsonObject:
        name = _STATUSES.get(status, "INVALID_ARGUMENT" if status < 500 else "INTERNAL")
        return {"error": {"code": status, "message": message, "status": name}}

    @override
    def begin(self) -> Events:
        self._parts: list[JsonObject] = []
        return iter(())

    @override
    def delta(self, kind: str, text: str) -> Events:
        yield self._add({"text": text, "thought": True} if kind == "thinking" else {"text": text})

    @override
    def call(self, call: ModelToolCall) -> Events:
        yield self._add({"functionCall": {"id": call.id, "name": call.name, "args": call.input}})

    @override
    def end(self) -> Events:
        yield event(self._response([{"text": ""}], final=True))

    @override
    def whole(self) -> JsonObject:
        parts: list[JsonObject] = []
        for keys, run in itertools.groupby(self._parts, key=list):
            alike = list(run)
            if "text" in keys:
                parts.append(alike[0] | {"text": "".join(part["text"] for part in alike)})
            else:
                parts += alike
        return self._response(parts, final=True)

    def _add(self, part: JsonObject) -> bytes:
        self._parts.append(part)
        return event(self._response([part], final=False))

    def _response(self, parts: list[JsonObject], *, final: bool) -> JsonObject:
        candidate: JsonObject = {"index": 0, "content": {"role": "model", "parts": parts}}
        response: JsonObject = {"candidates": [candidate], "modelVersion": self.request.model, "responseId": self.id}
        if final:
            read, written = self.reply.input_tokens, self.reply.output_tokens
            candidate["finishReason"] = _FINISH_REASONS[self.stop]
            response["usageMetadata"] = {
                "promptTokenCount": read,
                "candidatesTokenCount": written,
                "totalTokenCount": read + written,
            }
        return response


def _tool(declaration: JsonObject) -> OfferedTool:
    schema = declaration.get("parametersJsonSchema") or declaration.get("parameters") or {}
    return OfferedTool(declaration["name"], schema, declaration.get("description") or "")


def _messages(content: JsonObject) -> Iterator[Message]:
    parts = list_of(content, "parts")
    for result in filter(None, (field_of(part, "functionResponse") for part in parts)):
        response = result.get("response") or {}
        value = response.get("error") or response.get("output") or response
        text = value if isinstance(value, str) else dumps_text(value)
        yield Message("tool", text, result.get("id") or result["name"], "error" in response)
    if text := text_of(parts):
        yield Message("assistant" if content.get("role") == "model" else "user", text)
