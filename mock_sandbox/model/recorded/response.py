"""A model's response as it is stored, and how to change text in it that may be split between the deltas of a stream."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from copy import deepcopy
from itertools import accumulate
from typing import Any, Literal, Self

from pydantic import Field

from harness._util.codec import dumps_text, loads
from harness._util.json_values import JsonObject, as_object, as_string, dig, objects, walk
from harness._util.models import Settings

Edit = tuple[int, int, str]
"""The start and end of some text, and what is to stand there."""
Editor = Callable[[str], Sequence[Edit]]
"""Gives a text's edits, in order."""
Ending = Literal["whole", "aborted", "dropped"]

_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")


class RecordedEvent(Settings):
    """A server-sent event.

    Attributes:
        event: Its name, if it has one.
        data: Its data, if that is JSON.
        text: Its data otherwise.
    """

    event: str | None = None
    data: Any = None
    text: str | None = None

    def encode(self) -> bytes:
        """The event as it is sent."""
        data = dumps_text(self.data) if self.text is None else self.text
        lines = [f"event: {self.event}"] if self.event else []
        lines += [f"data: {line}" for line in data.split("\n")]
        return ("\n".join(lines) + "\n\n").encode(errors="replace")

    @property
    def is_last(self) -> bool:
        """Whether it is the event with which its API ends a stream."""
        finished = any(candidate.get("finishReason") for candidate in objects(self.data, "candidates"))
        return finished or self.text == "[DONE]" or dig(self.data, "type") in _LAST_EVENTS


class RecordedResponse(Settings):
    """What the model sent.

    Attributes:
        status: The HTTP status, or None if the request ended before one came.
        should_retry: The header `x-should-retry`, which the official clients obey.
        ending: `aborted` if the client left before the end, and `dropped` if the server did.
        seconds: For how long the client stayed before it aborted.
        events: The body, if it is a stream.
        body: The body, if it is JSON.
        text: The body otherwise.
    """

    status: int | None = Field(default=None, ge=200, le=599)
    should_retry: Literal["true", "false"] | None = None
    ending: Ending = "whole"
    seconds: int = Field(default=0, ge=0)
    events: list[RecordedEvent] | None = None
    body: Any = None
    text: str | None = None

    @property
    def succeeded(self) -> bool:
        """Whether its status is not that of an error."""
        return self.status is not None and self.status < 300

    @property
    def id(self) -> str:
        """The id by which a later request may name it, in place of sending the conversation again."""
        first = self.events[0].data if self.events else self.body
        return as_string(first, "id") or as_string(first, "response", "id") or as_string(first, "message", "id")

    def edited(self, editor: Editor) -> Self:
        """A copy in which all text is edited. The deltas of one text or one tool's input are edited as a whole."""
        data = deepcopy([self.body, *(event.data for event in self.events or ())])
        # Without server-sent events, Gemini's stream is an array.
        chunks = data[0] if isinstance(data[0], list) else data[1:]
        streams: dict[Hashable, list[tuple[JsonObject, str]]] = defaultdict(list)
        for chunk in chunks:
            for stream, holder, field in _deltas(chunk):
                if isinstance(holder.get(field), str):
                    streams[stream].append((holder, field))
        for places in streams.values():
            texts = _edit_together([holder[field] for holder, field in places], editor)
            for (holder, field), text in zip(places, texts, strict=True):
                holder[field] = text
        done = {(id(holder), field) for places in streams.values() for holder, field in places}
        _edit_the_rest(data, done, editor)
        body, *payloads = data
        events = self.events and [
            RecordedEvent(event=event.event, data=payload, text=event.text and edit(event.text, editor))
            for event, payload in zip(self.events, payloads, strict=True)
        ]
        return self.model_copy(update={"body": body, "events": events, "text": self.text and edit(self.text, editor)})


def read_events(stream: str) -> list[RecordedEvent]:
    """Read server-sent events. Comments, and an event that was cut short, are left out."""
    events = []
    for block in re.sub(r"\r\n?", "\n", stream).split("\n\n")[:-1]:
        fields = re.findall(r"^(event|data): ?(.*)", block, re.M)
        data = [value for name, value in fields if name == "data"]
        if data:
            events.append(RecordedEvent(event=dict(fields).get("event"), **json_or_text("\n".join(data), "data")))
    return events


def json_or_text(text: str, json_field: str) -> JsonObject:
    """The value under `json_field` if the text is a JSON object or array, and otherwise the text under `text`."""
    try:
        return {json_field: loads(text)} if text.lstrip().startswith(("{", "[")) else {"text": text}
    except ValueError:
        return {"text": text}


def edit(text: str, editor: Editor) -> str:
    """Return one text with its edits made."""
    return _edit_together([text], editor)[0]


def _edit_together(texts: list[str], editor: Editor) -> list[str]:
    """Edit the texts as one, and cut the result where they were cut. A replacement goes where its original began."""
    whole = "".join(texts)
    edits = editor(whole)
    if not edits:
        return texts
    ends = list(accumulate(map(len, texts)))
    results: list[list[str]] = [[] for _ in texts]
    position = 0
    for start, end, replacement in [*edits, (len(whole), len(whole), "")]:
        while position < start:
            index = bisect_right(ends, position)
            stop = min(start, ends[index])
            results[index].append(whole[position:stop])
            position = stop
        if replacement:
            results[bisect_right(ends, start)].append(replacement)
        position = end
    return ["".join(result) for result in results]


def _edit_the_rest(data: list[Any], done: set[tuple[int, str]], editor: Editor) -> None:
    known: dict[str, str] = {}  # each event repeats its type, model and ids
    for holder in walk(data):
        if not isinstance(holder, dict | list):
            continue
        place: Any
        for place, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            if isinstance(value, str) and (id(holder), place) not in done:
                if value not in known:
                    known[value] = edit(value, editor)
                holder[place] = known[value]


def _deltas(chunk: Any) -> Iterator[tuple[Hashable, JsonObject, str]]:
    """Each place where an event may go on with a text: which text, and the object and field that hold the delta."""
    kind = as_string(chunk, "type")
    if kind == "content_block_delta":
        for field in ("text", "thinking", "partial_json"):
            yield (chunk.get("index"), field), as_object(chunk, "delta"), field
    elif kind.endswith(".delta"):
        indexes = [chunk.get(name) for name in ("output_index", "content_index", "summary_index")]
        yield (kind, *indexes), chunk, "delta"
    for choice in objects(chunk, "choices"):
        for field in ("content", "reasoning_content", "reasoning", "refusal"):
            yield (choice.get("index"), field), as_object(choice, "delta"), field
        for call in objects(choice, "delta", "tool_calls"):
            yield (choice.get("index"), call.get("index")), as_object(call, "function"), "arguments"
    for candidate in objects(chunk, "candidates"):
        for part in objects(candidate, "content", "parts"):
            yield (candidate.get("index"), bool(part.get("thought"))), part, "text"
