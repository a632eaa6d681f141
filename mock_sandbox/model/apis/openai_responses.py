"""The OpenAI Responses API."""

import itertools
import re
import time
from collections.abc import Iterator
from typing import Any

from typing_extensions import override

from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject, dig
from mock_sandbox.model.apis.base import Api, Events, event, text_of
from mock_sandbox.model.apis.openai_chat import openai_error, openai_message, openai_must_call
from mock_sandbox.model.request import Message, ModelConversation
from mock_sandbox.model.rules.openai import check_responses, check_responses_calls, item_type
from mock_sandbox.model.tools import ModelToolCall, OfferedTool

_INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}
# For each kind of block: the item's list of parts, and how events about a part and about its text are named.
_SHAPES = {
    "text": ("content", "content_part", "output_text"),
    "thinking": ("summary", "reasoning_summary_part", "reasoning_summary_text"),
}


class OpenAIResponses(Api):
    """Writes a response as output items, of which one is open at a time."""

    name = "openai-responses"
    path = r"/responses$"
    check = staticmethod(check_responses)
    check_calls = staticmethod(check_responses_calls)
    error = staticmethod(openai_error)

    @staticmethod
    @override
    def read(path: str, body: JsonObject) -> ModelConversation:
        items = input_items(body)
        messages = [Message("system", body["instructions"])] if body.get("instructions") else []
        for item in items:
            if item_type(item) == "message":
                messages.append(openai_message(item))
            elif item_type(item).endswith("_call_output"):
                messages.append(Message("tool", text_of(item.get("output")), item.get("call_id")))
            elif item_type(item) == "compaction":
                messages.append(Message("assistant", str(item.get("encrypted_content"))))
        # Input items can bring tools too: `additional_tools`, and the results of a tool search.
        tools: list[OfferedTool] = []
        for holder in (body, *items):
            tools += _tools(holder)
        schema = dig(body, "text", "format", "schema")
        return ModelConversation(
            body["model"], bool(body.get("stream")), messages, tools, schema, openai_must_call(body)
        )

    @override
    def begin(self) -> Events:
        self._created = int(time.time())
        self._sequence = itertools.count()
        self._items: list[JsonObject] = []
        self._open: str | None = None
        self._chunks: list[str] = []
        started = self.whole() | {"status": "in_progress", "incomplete_details": None, "usage": None}
        yield self._event("created", response=started)
        yield self._event("in_progress", response=started)

    @override
    def delta(self, kind: str, text: str) -> Events:
        parts, part_event, text_event = _SHAPES[kind]
        if kind != self._open:
            head = {"type": "message", "role": "assistant"} if kind == "text" else {"type": "reasoning"}
            yield from self._start(head | {parts: []})
            self._open = kind
            self._chunks = []
            yield self._part_event(f"{part_event}.added", part=_part(kind, ""))
        self._chunks.append(text)
        yield self._part_event(f"{text_event}.delta", delta=text, logprobs=[])

    @override
    def call(self, call: ModelToolCall) -> Events:
        if isinstance(call.input, str):
            kind, key, value = "custom_tool_call", "input", call.input
        else:
            kind, key, value = "function_call", "arguments", dumps_text(call.input)
        namespace = {"namespace": call.namespace} if call.namespace else {}
        yield from self._start({"type": kind, "call_id": call.id, "name": call.name, key: "", **namespace})
        yield self._item_event(f"{kind}_{key}.delta", delta=value)
        yield self._item_event(f"{kind}_{key}.done", name=call.name, **{key: value})
        yield self._finish_item({key: value})

    @override
    def end(self) -> Events:
        yield from self._close()
        if any(item_type(item) == "compaction_trigger" for item in input_items(self.request.body)):
            # The real summary is encrypted. This one is the step's text, so that the journal can show it.
            yield from self._start({"type": "compaction", "encrypted_content": "".join(self._chunks)})
            yield self._finish_item({})
        response = self.whole()
        yield self._event(response["status"], response=response)

    @override
    def whole(self) -> JsonObject:
        reason = _INCOMPLETE.get(self.stop)
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self._created,
            "model": self.request.model,
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "output": self._items,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": self.reply.input_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": self.reply.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": self.reply.input_tokens + self.reply.output_tokens,
            },
        }

    def _start(self, item: JsonObject) -> Events:
        yield from self._close()
        self._items.append({"id": f"item_{self.id}_{len(self._items)}", "status": "in_progress", **item})
        yield self._event("output_item.added", output_index=len(self._items) - 1, item=self._items[-1])

    def _close(self) -> Events:
        if self._open:
            parts, part_event, text_event = _SHAPES[self._open]
            part = _part(self._open, "".join(self._chunks))
            yield self._part_event(f"{text_event}.done", text=part["text"], logprobs=[])
            yield self._part_event(f"{part_event}.done", part=part)
            yield self._finish_item({parts: [part]})
            self._open = None

    def _finish_item(self, fields: JsonObject) -> bytes:
        self._items[-1] |= {"status": "completed", **fields}
        return self._event("output_item.done", output_index=len(self._items) - 1, item=self._items[-1])

    def _part_event(self, kind: str, **fields: Any) -> bytes:
        index_key = "content_index" if self._open == "text" else "summary_index"
        return self._item_event(kind, **{index_key: 0}, **fields)

    def _item_event(self, kind: str, **fields: Any) -> bytes:
        return self._event(kind, item_id=self._items[-1]["id"], output_index=len(self._items) - 1, **fields)

    def _event(self, kind: str, **fields: Any) -> bytes:
        name = f"response.{kind}"
        return event({"type": name, "sequence_number": next(self._sequence), **fields}, name)


def input_items(body: JsonObject) -> list[JsonObject]:
    """The items of a request's input, which may also be a string or be left out."""
    given = body.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else list(given or [])


def _part(kind: str, text: str) -> JsonObject:
    if kind == "text":
        return {"type": "output_text", "text": text, "annotations": []}
    return {"type": "summary_text", "text": text}


def _tools(holder: JsonObject, namespace: str | None = None) -> Iterator[OfferedTool]:
    declared = holder.get("tools") or []
    for tool in declared:
        if tool.get("type") == "namespace":
            yield from _tools(tool, tool["name"])
        else:
            name = tool.get("name") or tool["type"]
            description = tool.get("description") or ""
            offered = OfferedTool(name, tool.get("parameters") or {}, description, namespace, tool["type"] == "custom")
            yield offered
            yield from _declared_by(offered)


def _declared_by(runner: OfferedTool) -> Iterator[OfferedTool]:
    """The tools that a code-running tool declares in its description, in TypeScript."""
    for name, parameter in re.findall(r"declare const tools: \{ ?(\w+)\((.*?)\): Promise", runner.description, re.S):
        properties: JsonObject = {field: {} for field in re.findall(r"^ *(\w+)\??:", parameter.partition("{")[2], re.M)}
        yield OfferedTool(name, {"properties": properties}, freeform="{" not in parameter, runner=runner)
