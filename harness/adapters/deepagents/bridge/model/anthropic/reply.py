"""Gathers the streamed events of one Anthropic reply, at a cost per delta that is a list append.

The SDK's own accumulator takes several times as long, and completes a tool's input that was cut off.
"""

from collections import defaultdict

from typing_extensions import override

from harness._util import codec
from harness._util.json_values import JsonObject, as_object, dig
from harness.adapters.deepagents.bridge.model.listener import BlockKind
from harness.adapters.deepagents.bridge.model.reply import (
    BrokenReplyError,
    GatheredReply,
    LateRefusalError,
    Piece,
    parse_input,
)
from harness.adapters.deepagents.bridge.model.usage import TokenKind
from harness.errors import TurnError

# The field of its block that each type of delta adds to.
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
# The blocks that the host is shown. Each has its text in a field with the name of its type.
_SHOWN_AS: dict[str, BlockKind] = {"text": "text", "thinking": "reasoning"}
# Where each count is in the API's `usage`.
_USAGE_PATHS: dict[TokenKind, tuple[str, ...]] = {
    "uncached": ("input_tokens",),
    "cache_read": ("cache_read_input_tokens",),
    "cache_write": ("cache_creation_input_tokens",),
    "output": ("output_tokens",),
    "reasoning": ("output_tokens_details", "thinking_tokens"),
}
_USAGE_FIELDS = {path[0] for path in _USAGE_PATHS.values()}
_NOT_DETAILS = {*_USAGE_FIELDS, "id", "type", "role", "model", "content", "stop_reason", "usage"}
_TRANSIENT_ERRORS = ("overloaded_error", "api_error", "rate_limit_error", "timeout_error")


class ReplyBuilder(GatheredReply):
    """Takes the events of a reply one by one, and then has its blocks, its stop reason and its usage."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, JsonObject] = {}
        self._pieces = defaultdict[tuple[int, str], list[str]](list)

    def take(self, event: JsonObject) -> Piece | None:
        """Add an event, and return the piece of text or reasoning in it, if any. An `error` event is raised."""
        match event.get("type"):
            case "content_block_delta":
                return self._add_delta(event["index"], event["delta"])
            case "content_block_start":
                return self._start_block(event["index"], event["content_block"])
            case "message_start":
                self._add_details(event["message"])
                self._add_usage(as_object(event, "message", "usage"))
            case "message_delta":
                if stop_reason := event["delta"].get("stop_reason"):
                    self.stop_reason = stop_reason
                self._add_details(event["delta"])
                self._add_usage(as_object(event, "usage"))
            case "error":
                message = f"The model failed in mid-reply: {codec.dumps_text(event)}"
                if dig(event, "error", "type") in _TRANSIENT_ERRORS:
                    raise BrokenReplyError(message)
                raise LateRefusalError(message)
        return None

    @property
    @override
    def has_text(self) -> bool:
        for index, block in self._blocks.items():
            for field in _SHOWN_AS:
                if block.get(field) or any(self._pieces.get((index, field), ())):
                    return True
        return False

    @override
    def check_whole(self) -> None:
        """Raise `TurnError` if the reply has not ended, or if the API says to discard it."""
        super().check_whole()
        if self.stop_reason == "schema_enforcement_failed":
            raise TurnError("The model's reply did not fit its schema, and the API says to discard it")

    @override
    def blocks(self) -> list[JsonObject]:
        self.check_whole()
        for (index, field), pieces in self._pieces.items():
            block = self._blocks[index]
            beginning = block.get(field) or ""
            block[field] = codec.mend(beginning + "".join(pieces))
        for block in self._blocks.values():
            if text := block.pop("partial_json", ""):
                block.update(parse_input(text))
        cited = [block for block in self._blocks.values() if block.get("citations")]
        if cited:
            self.details["cited"] = cited
        # The API refuses an empty text block when it is sent back.
        return [block for block in self._blocks.values() if block["type"] != "text" or block.get("text")]

    def _start_block(self, index: int, block: JsonObject) -> Piece | None:
        self._blocks[index] = block
        block_type = block["type"]
        if block_type in _SHOWN_AS and block.get(block_type):
            return _SHOWN_AS[block_type], block[block_type]
        return None

    def _add_delta(self, index: int, delta: JsonObject) -> Piece | None:
        if field := _DELTA_FIELDS.get(delta["type"]):
            piece = delta[field]
            self._pieces[index, field].append(piece)
            if piece and field in _SHOWN_AS:
                return _SHOWN_AS[field], piece
        elif citation := delta.get("citation"):
            block = self._blocks[index]
            earlier = block.get("citations") or []
            block["citations"] = [*earlier, citation]
        return None

    def _add_details(self, fields: JsonObject) -> None:
        self.details |= {name: value for name, value in fields.items() if value and name not in _NOT_DETAILS}

    def _add_usage(self, usage: JsonObject) -> None:
        """Counts are cumulative, so a later one replaces an earlier one."""
        self._add_details(usage)
        for kind, path in _USAGE_PATHS.items():
            count = dig(usage, *path)
            if count is not None:
                self.tokens[kind] = max(count, self.tokens[kind])
