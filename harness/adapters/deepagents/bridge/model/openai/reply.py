"""Gathers the streamed chunks of one reply, at a cost per delta that is a list append."""

import re
from collections.abc import Set
from dataclasses import dataclass, field

from langchain_core.exceptions import ContextOverflowError
from typing_extensions import override

from harness._util import codec
from harness._util.json_values import JsonObject, dig
from harness.adapters.deepagents.bridge import _compat
from harness.adapters.deepagents.bridge.model.reply import (
    BrokenReplyError,
    GatheredReply,
    LateRefusalError,
    Piece,
    parse_input,
)
from harness.adapters.deepagents.bridge.model.usage import Tokens

# llama.cpp sends the first, and Ollama the second. vLLM has moved from one to the other, and some versions send both.
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_PORTABLE_ID = re.compile("[A-Za-z0-9_-]{1,40}")  # what both APIs take back


@dataclass
class _StreamedCall:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    def is_followed_by(self, call_id: str, name: str, piece: str) -> bool:
        """Whether a delta at this call's index begins another call. Some servers give every call one index, or none."""
        if not name or not self.name:
            return False
        if name != self.name or (call_id and self.id and call_id != self.id):
            return True
        # Others repeat the name and the id with each piece of one call.
        may_be_whole = bool(self.pieces) and self.pieces[-1].rstrip().endswith("}")
        return may_be_whole and piece.lstrip().startswith("{") and "input" in parse_input("".join(self.pieces))


class ChunkReader(GatheredReply):
    """Takes the data of a reply's events one by one."""

    def __init__(self) -> None:
        super().__init__()
        self._has_chunk = False
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = ""
        self._calls: list[_StreamedCall] = []
        self._call_at: dict[int | None, _StreamedCall] = {}

    def take(self, data: str) -> list[Piece]:
        """Add an event, and return the pieces of reasoning and text in it. An error in it is raised."""
        if data == "[DONE]":
            if not self._has_chunk:
                # Older versions of llama.cpp send their errors in a field that no reader of events passes on.
                raise LateRefusalError("The model's stream had no reply in it. The server's log may say why.")
            self.stop_reason = self.stop_reason or "stop"
            return []
        if not data:
            return []
        try:
            return self._add_chunk(codec.loads(data))
        except (ValueError, TypeError, AttributeError):
            raise LateRefusalError(f"The model sent an event that is no chunk of a reply: {data[:200]}") from None

    @property
    @override
    def has_text(self) -> bool:
        return bool(self._text or self._reasoning)

    def reasoning(self) -> dict[str, str]:
        """The reasoning, if there is any, under the name of the field that it came in."""
        return {self._reasoning_field: codec.mend("".join(self._reasoning))} if self._reasoning else {}

    def make_ids_unique(self, used: Set[str]) -> set[str]:
        """Give a new id to each call whose own is missing, odd or `used`. Returns the ids of all the calls."""
        given: set[str] = set()
        number = len(used)
        for call in self._calls:
            while call.id in used or call.id in given or not _PORTABLE_ID.fullmatch(call.id):
                number += 1
                call.id = f"call{number:05}"  # Mistral's templates want nine letters or digits
            given.add(call.id)
        return given

    @override
    def blocks(self) -> list[JsonObject]:
        self.check_whole()
        blocks: list[JsonObject] = []
        text = codec.mend("".join(self._text))
        if text and not (self._calls and text.isspace()):  # Anthropic's API would refuse a blank block
            blocks.append({"type": "text", "text": text})
        for call in self._calls:
            block = {"type": "tool_use", "id": call.id, "name": codec.mend(call.name) or "unknown", "input": {}}
            arguments = codec.mend("".join(call.pieces))
            may_be_cut_off = self.stop_reason == "length" and call is self._calls[-1]
            if arguments.strip() or may_be_cut_off:
                block |= parse_input(arguments)
            blocks.append(block)
        return blocks

    def _add_chunk(self, chunk: JsonObject) -> list[Piece]:
        self._has_chunk = True
        if chunk.get("error"):
            raise _failure_in(chunk)
        if usage := chunk.get("usage"):
            self.tokens = _tokens_of(usage)
        if timings := chunk.get("timings"):
            self.details["timings"] = timings
        if not chunk.get("choices"):
            return []
        choice = chunk["choices"][0]
        if reason := choice.get("finish_reason"):
            self.stop_reason = reason
        return self._add_delta(choice.get("delta") or {})

    def _add_delta(self, delta: JsonObject) -> list[Piece]:
        pieces: list[Piece] = []
        for name in _REASONING_FIELDS:
            if reasoning := delta.get(name):
                self._reasoning_field = name
                self._reasoning.append(_string(reasoning))
                pieces.append(("reasoning", reasoning))
                break
        if text := delta.get("content") or delta.get("refusal"):
            self._text.append(_string(text))
            pieces.append(("text", text))
        for call_delta in delta.get("tool_calls") or ():
            self._add_to_call(call_delta)
        return pieces

    def _add_to_call(self, delta: JsonObject) -> None:
        function = delta.get("function") or {}
        call_id = str(delta.get("id") or "")
        name = _string(function.get("name") or "")
        piece = function.get("arguments")
        if not isinstance(piece, str):
            piece = "" if piece is None else codec.dumps_text(piece)
        call = self._call_at.get(delta.get("index"))
        if call is None or call.is_followed_by(call_id, name, piece):
            call = self._call_at[delta.get("index")] = _StreamedCall()
            self._calls.append(call)
        call.id = call.id or call_id
        call.name = call.name or name
        if piece:
            call.pieces.append(piece)


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("not a string")
    return value


def _tokens_of(usage: JsonObject) -> Tokens:
    """The API counts cached tokens among the prompt's."""
    tokens = Tokens()
    tokens["uncached"] = usage.get("prompt_tokens") or 0
    tokens["output"] = usage.get("completion_tokens") or 0
    cached = dig(usage, "prompt_tokens_details", "cached_tokens")
    if cached is not None:
        tokens["cache_read"] = cached
        tokens["uncached"] = max(tokens["uncached"] - cached, 0)
    reasoning = dig(usage, "completion_tokens_details", "reasoning_tokens")
    if reasoning is not None:
        tokens["reasoning"] = min(reasoning, tokens["output"])
    return tokens


def _failure_in(chunk: JsonObject) -> Exception:
    message = f"The model failed in mid-reply: {codec.dumps_text(chunk)}"
    refusal = LateRefusalError(message)
    if _compat.is_about_length(refusal):
        return ContextOverflowError(message)
    if dig(chunk, "error", "code") == 400 or dig(chunk, "error", "type") == "invalid_request_error":
        return refusal
    return BrokenReplyError(message)
