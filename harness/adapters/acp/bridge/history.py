"""Telling the history that an agent replays from its new output.

ACP wants all history sent before the answer to `session/load`, and none for `session/resume`. Some agents send it
later, where nothing marks it as old. So the bridge keeps a record of each turn. Once an agent is seen to replay late,
what it repeats from that record is left out, once. Nothing else is ever taken for history.
"""

import asyncio
import hashlib
import os
import time
from collections import Counter, deque
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from harness._util import codec
from harness._util.json_values import as_object
from harness.adapters.acp.bridge.translator import CHUNK_BLOCKS, TOOL_UPDATES, USER_CHUNK

START_SECONDS = 1  # for an overdue replay to begin
PAUSE_SECONDS = 0.25  # of silence, after which the prompt is sent although the replay is not complete
LONGEST_SECONDS = 10
TURN_CHARACTERS = 500_000  # recorded of one turn, so that memory stays flat however long that is

Entry = tuple[str, str]
"""A kind of update with a message's text, or with the mark of anything else."""

_CHUNKS = (*CHUNK_BLOCKS, USER_CHUNK)
_MARKED, _PROMPT = "marked", "prompt"


class History:
    """The record, with a line for each turn. It is kept beside the bridge's log, and so outlives the bridge."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: list[tuple[str, bytearray]] = []
        self._message: tuple[Any, Any] | None = None
        self._room = TURN_CHARACTERS

    def begin_turn(self, prompt: str) -> None:
        self._entries, self._message, self._room = [(_PROMPT, bytearray(_encoded(prompt)))], None, TURN_CHARACTERS

    def note(self, update: Any) -> None:
        if self._room <= 0:
            return
        if (text := _text_of(update)) is not None:
            if (message := (update["sessionUpdate"], update.get("messageId"))) != self._message:
                self._message = message
                self._entries.append((update["sessionUpdate"], bytearray()))
            self._entries[-1][1].extend(_encoded(text))
            self._room -= len(text)
        elif mark := _mark_of(update):
            self._message = None
            self._entries.append((_MARKED, bytearray(_encoded(mark))))
            self._room -= len(mark)

    def end_turn(self) -> None:
        entries = [(kind, data.decode(errors="surrogatepass")) for kind, data in self._entries]
        self._entries = []
        # A full disk must not fail a turn that is over. The wait for a replay does not need the record.
        with suppress(OSError), open(self._path, "ab", opener=partial(os.open, mode=0o600)) as file:
            file.write(b"\n" + codec.dumps(entries))

    def clear(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def read(self) -> list[Entry]:
        entries: list[Entry] = []
        for line in self._path.read_bytes().split(b"\n") if self._path.exists() else ():
            with suppress(ValueError):  # a bridge may have died in the middle of a line
                entries += [(kind, text) for kind, text in codec.loads(line)]
        return entries


class HistoryReplay:
    """One restoring of a session. `answer` is the agent's to that request, and `is_due` says that it owes a replay."""

    def __init__(self, entries: list[Entry], answer: asyncio.Future[Any], *, is_due: bool) -> None:
        self.prompt = ""
        self._answer, self._is_due = answer, is_due
        self._old_prompts = [text for kind, text in entries if kind == _PROMPT]
        self._messages = {kind: _Messages([text for one, text in entries if one == kind]) for kind in CHUNK_BLOCKS}
        self._marks = Counter(mark for kind, mark in entries if kind == _MARKED)
        self._echoes_prompts = any(kind == USER_CHUNK for kind, _ in entries)
        said = [(kind, text) for kind, text in entries if kind not in (USER_CHUNK, _PROMPT) and text.strip()]
        self._last = said[-1] if said else None
        self._complete = False
        self._began = self._began_late = False
        self._hear()
        answer.add_done_callback(self._hear)
        self._held: list[Any] = []
        self._held_text = ""
        self._old_calls: set[str] = set()

    def takes(self, update: Any) -> bool:
        """Before the prompt: whether an update is part of the conversation, which can only be history."""
        if _text_of(update) is None and not _mark_of(update) and not _call_of(update):
            return False
        if update["sessionUpdate"] != "plan":  # which an agent may also send to say where it stands
            self._began, self._began_late = True, self._answer.done()
            self._hear()
        self._match(update)
        return True

    async def wait(self) -> None:
        """Give a replay that is owed, or under way, a moment to end before the prompt is sent."""
        deadline = time.monotonic() + LONGEST_SECONDS
        while (self._is_due or self._began_late) and not self._complete:
            patience = PAUSE_SECONDS if self._began else START_SECONDS
            if time.monotonic() >= min(self._heard_at + patience, deadline):
                break
            await asyncio.sleep(0.01)
        self._held = []  # the rest of that message may follow, but its beginning is history for sure

    def sift(self, update: Any) -> list[Any]:
        """After the prompt: the updates to show now. Text that may yet turn out to be an old message is held."""
        if as_object(update).get("sessionUpdate") == USER_CHUNK:
            if not self._is_echo((_text_of(update) or "").strip()):
                self._began_late = True
                return []
        elif self._began_late:
            return self._match(update)
        return [update]

    def release(self) -> list[Any]:
        """The text that is held. Call this when the agent does what no replay does, such as asking or answering."""
        self._old_calls.clear()
        return self._take_held()

    def _hear(self, _: object = None) -> None:
        self._heard_at = time.monotonic()

    def _is_echo(self, text: str) -> bool:
        """Whether a user's message is the new prompt, which may have the same words as an old one."""
        return text in self.prompt and (self._echoes_prompts or not any(text in old for old in self._old_prompts))

    def _take_held(self) -> list[Any]:
        held, self._held, self._held_text = self._held, [], ""
        return held

    def _match(self, update: Any) -> list[Any]:
        """What is not history, of `update` and the text held before it."""
        text, mark, call = _text_of(update), _mark_of(update), _call_of(update)
        if text is not None:
            return self._match_text(update, "".join(text.split()))
        if mark and self._marks[mark] and not self._complete:
            self._marks[mark] -= 1
            self._complete = self._last == (_MARKED, mark) and not self._marks[mark]
            self._old_calls.add(call)
            return self._take_held()
        if not mark and not call:
            return [update]
        if not mark and call in self._old_calls:
            return []
        self._old_calls.discard(call)
        return [*self._take_held(), update]

    def _match_text(self, update: Any, text: str) -> list[Any]:
        kind = update["sessionUpdate"]
        if kind == USER_CHUNK:
            return self._take_held()
        messages = self._messages[kind]
        goes_on = all(held["sessionUpdate"] == kind for held in self._held[:1])
        shown = [] if goes_on and messages.begin_with(self._held_text + text) else self._take_held()
        if self._complete or not messages.begin_with(self._held_text + text):
            return [*shown, update]
        self._held.append(update)
        self._held_text += text
        if messages.take(self._held_text):
            self._take_held()
            self._complete = messages.all_taken and self._last is not None and self._last[0] == kind
            if self._complete:
                self._old_calls.clear()
        return shown


class _Messages:
    """The old messages of one kind. A replay may cut or join them anywhere, skip some, and change their spacing."""

    def __init__(self, texts: list[str]) -> None:
        squeezed = [words for text in texts if (words := "".join(text.split()))]
        self._text = "".join(squeezed)
        self._edges = deque(accumulate(map(len, squeezed), initial=0))

    @property
    def all_taken(self) -> bool:
        return len(self._edges) == 1

    def begin_with(self, text: str) -> bool:
        return self._find(text) is not None

    def take(self, text: str) -> bool:
        """Strike `text` and all before it off, if it is whole messages."""
        start = self._find(text)
        if not text or start is None or (end := start + len(text)) not in self._edges:
            return False
        while self._edges[0] < end:
            self._edges.popleft()
        return True

    def _find(self, text: str) -> int | None:
        return next((edge for edge in self._edges if self._text.startswith(text, edge)), None)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _text_of(update: Any) -> str | None:
    if type(update) is not dict or update.get("sessionUpdate") not in _CHUNKS:
        return None
    text = as_object(update.get("content")).get("text")
    return text if type(text) is str else None


def _mark_of(update: Any) -> str | None:
    """What tells a call, a plan or a piece of media from others."""
    fields = as_object(update)
    kind = fields.get("sessionUpdate")
    if kind == "tool_call":
        return f"call {_call_of(update)}"
    if kind == "plan" or kind in _CHUNKS:
        return hashlib.sha256(codec.dumps(fields.get("entries", fields.get("content")))).hexdigest()
    return None


def _call_of(update: Any) -> str:
    fields = as_object(update)
    return str(fields.get("toolCallId")) if fields.get("sessionUpdate") in TOOL_UPDATES else ""
