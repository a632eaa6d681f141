"""Gathers the streamed events of one Anthropic reply, at a cost per delta that is a list append."""

import json
from collections import Counter, defaultdict
from typing import Any

from harness._util import codec
from harness.errors import TurnError
from harness.protocol.frames import Frame

_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
_SHOWN = {"text": "text", "thinking": "reasoning"}
_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_PLAIN_FIELDS = {*_COUNTS, "output_tokens_details", "id", "type", "role", "model", "content", "stop_reason", "usage"}
_PASSING_ERRORS = ("overloaded_error", "api_error", "rate_limit_error", "timeout_error")


class BrokenReplyError(TurnError):
    """The reply failed after its status of 200, in a way that another try may not."""


class RefusedRequestError(TurnError):
    """The API found fault with the request after its status of 200."""


class ReplyBuilder:
    def __init__(self) -> None:
        self.stop_reason: str | None = None
        self.tokens = Counter[str]()
        self.details: Frame = {}
        """What the API said besides the content, the stop reason and the token counts, under its own names."""
        self._blocks: dict[int, Frame] = {}
        self._pieces = defaultdict[tuple[int, str], list[str]](list)

    def take(self, event: Frame) -> tuple[str, str] | None:
        """Returns `text` or `reasoning` with a piece of it, if the event has one."""
        match event.get("type"):
            case "content_block_delta" if field := _FIELDS.get(event["delta"]["type"]):
                piece = event["delta"][field]
                self._pieces[event["index"], field].append(piece)
                return (_SHOWN[field], piece) if piece and field in _SHOWN else None
            case "content_block_delta" if citation := event["delta"].get("citation"):
                block = self._blocks[event["index"]]
                block["citations"] = [*(block.get("citations") or ()), citation]
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                if block["type"] in _SHOWN and (piece := block.get(block["type"])):
                    return _SHOWN[block["type"]], piece
            case "message_start":
                self._note(event["message"])
                self._count(event["message"].get("usage") or {})
            case "message_delta":
                self.stop_reason = event["delta"].get("stop_reason") or self.stop_reason
                self._note(event["delta"])
                self._count(event.get("usage") or {})
            case "error":
                passing = (event.get("error") or {}).get("type") in _PASSING_ERRORS
                kind = BrokenReplyError if passing else RefusedRequestError
                raise kind(f"The model failed in mid-reply: {codec.dumps_text(event)}")
        return None

    @property
    def has_text(self) -> bool:
        """Whether `take` has returned a piece."""
        streamed = any(any(pieces) for (_, field), pieces in self._pieces.items() if field in _SHOWN)
        return streamed or any(block.get(field) for block in self._blocks.values() for field in _SHOWN)

    def check_whole(self) -> None:
        if not self.stop_reason:
            raise BrokenReplyError("The model's reply broke off before its end")
        if self.stop_reason == "schema_enforcement_failed":
            raise TurnError("The model's reply did not fit its schema, and the API says to discard it")

    def blocks(self) -> list[Frame]:
        """The reply's content. A tool call whose input is cut off or malformed keeps it in `partial_json`."""
        self.check_whole()
        for (index, field), pieces in self._pieces.items():
            self._blocks[index][field] = codec.mend((self._blocks[index].get(field) or "") + "".join(pieces))
        for block in self._blocks.values():
            if text := block.pop("partial_json", ""):
                block.update(_parse_input(text))
        if cited := [block for block in self._blocks.values() if block.get("citations")]:
            self.details["cited"] = cited
        # The API refuses an empty text block when it is sent back.
        return [block for block in self._blocks.values() if block["type"] != "text" or block.get("text")]

    def _note(self, fields: Frame) -> None:
        self.details |= {name: value for name, value in fields.items() if value and name not in _PLAIN_FIELDS}

    def _count(self, usage: Frame) -> None:
        """Counts are cumulative, so a later one replaces an earlier one."""
        self._note(usage)
        counts = {name: usage.get(name) for name in _COUNTS}
        counts["thinking_tokens"] = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
        for name, count in counts.items():
            if count is not None:
                self.tokens[name] = max(count, self.tokens[name])


def wire_usage(tokens: Counter[str]) -> Frame:
    """The API's token counts in the shape of BR-24. What the API did not report is left out."""
    uncached, read, written, output = map(tokens.get, _COUNTS)
    reasoning = tokens.get("thinking_tokens")
    total = (uncached or 0) + (read or 0) + (written or 0)
    inputs = {"total": total, "noCache": uncached, "cacheRead": read, "cacheWrite": written}
    outputs = {"total": output or 0}
    if reasoning is not None:
        outputs |= {"text": outputs["total"] - reasoning, "reasoning": reasoning}
    return {
        "inputTokens": {name: count for name, count in inputs.items() if count is not None},
        "outputTokens": outputs,
    }


def _parse_input(text: str) -> dict[str, Any]:
    try:
        # A number past the range of a float would go on as null.
        written = json.dumps(codec.loads(text), ensure_ascii=False, allow_nan=False)
        # The API refuses a request that holds half a character, so one would spoil the conversation for good.
        value = codec.loads_value(codec.mend(written).encode())
    except ValueError:
        value = None
    return {"input": value} if isinstance(value, dict) else {"partial_json": text}
