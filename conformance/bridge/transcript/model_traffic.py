"""What a transcript's Anthropic Messages traffic says."""

import posixpath
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from conformance.bridge.transcript.format import WORK_DIR, Line
from conformance.core.json_text import parsed
from harness._util.json_values import JsonObject, as_object, as_string

OUTPUT_TOOL = re.compile(r"extract-\d+")
"""The name that LangChain for JavaScript makes up for the tool that takes structured output."""

UNRECORDED = "unrecorded"
"""The key under which a live request has what a transcript does not keep: its `system` and its whole `tools`."""


@dataclass(frozen=True)
class ToolUse:
    """A tool call as the model made it."""

    id: str
    name: str
    input: Any

    @property
    def file(self) -> str:
        """The `file_path` of its input, from the work directory."""
        return posixpath.relpath(posixpath.join(WORK_DIR, as_string(self.input, "file_path")), WORK_DIR)


@dataclass
class TranscriptExchange:
    """A request to the model, with its reply if there was one."""

    request: Line
    reply: Line | None = None

    @property
    def complete(self) -> bool:
        """Whether the reply came to its end."""
        return any(self._data("message_stop"))

    @property
    def stop_reason(self) -> str:
        """Why the model stopped, in the API's word. Empty if it did not say."""
        return next((str(as_object(data, "delta").get("stop_reason")) for data in self._data("message_delta")), "")

    @property
    def opening_usage(self) -> JsonObject:
        """The token counts in `message_start`."""
        return next((as_object(data, "message", "usage") for data in self._data("message_start")), {})

    @cached_property
    def tool_uses(self) -> list[ToolUse]:
        """The reply's tool calls, each with its input put together."""
        inputs = input_pieces(self.reply.msg) if self.reply else {}
        uses = []
        for data in self._data("content_block_start"):
            block = as_object(data, "content_block")
            if block.get("type") == "tool_use":
                text = "".join(piece["partial_json"] for piece in inputs.get(str(data.get("index")), ()))
                uses.append(ToolUse(str(block.get("id")), str(block.get("name")), parsed(text or "{}")))
        return uses

    def _data(self, kind: str) -> Iterator[JsonObject]:
        events = self.reply.msg.get("events", ()) if self.reply else ()
        return (event["data"] for event in events if event["event"] == kind)


def exchanges_in(lines: Iterable[Line]) -> list[TranscriptExchange]:
    """Requests with their replies. Where requests overlap, the replies are in the same order."""
    exchanges = []
    waiting: deque[TranscriptExchange] = deque()
    for line in lines:
        if line.dir == "bridge>model":
            exchanges.append(TranscriptExchange(line))
            waiting.append(exchanges[-1])
        elif line.dir == "model>bridge" and waiting:
            waiting.popleft().reply = line
        elif line.is_command("start"):
            waiting.clear()
    return exchanges


def of_the_main_agent(exchanges: list[TranscriptExchange]) -> list[TranscriptExchange]:
    """Leaves out those of subagents, whose conversation opens with the description of their task."""
    uses = (use for exchange in exchanges for use in exchange.tool_uses if use.name == "task")
    tasks = [use.input.get("description") for use in uses if isinstance(use.input, dict)]
    main = opening_of(exchanges[0].request.msg) if exchanges else None
    of_subagents = [task for task in tasks if task != main]
    return [exchange for exchange in exchanges if opening_of(exchange.request.msg) not in of_subagents]


def opening_of(request: JsonObject) -> str:
    """The first text of a request, which tells one conversation from another."""
    blocks = blocks_of(request["messages"][0]) if request.get("messages") else []
    return str(blocks[0].get("text")) if blocks else ""


def blocks_of(message: JsonObject) -> list[JsonObject]:
    """A message's content as blocks, also where it is a plain string."""
    content = message.get("content", [])
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def tool_results_in(lines: Iterable[Line]) -> Iterator[JsonObject]:
    """Each `tool_result` block of each request, so one result comes up once for every request that repeats it."""
    messages = (message for line in lines if line.dir == "bridge>model" for message in line.msg["messages"])
    return (block for message in messages for block in blocks_of(message) if block.get("type") == "tool_result")


def input_pieces(reply: JsonObject) -> dict[str, list[JsonObject]]:
    """The deltas that spell out each tool's input, by the index of their block."""
    pieces: dict[str, list[JsonObject]] = {}
    for event in reply.get("events", ()):
        delta = as_object(event["data"], "delta")
        if isinstance(delta.get("partial_json"), str):
            pieces.setdefault(str(event["data"].get("index")), []).append(delta)
    return pieces
