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

RecordEntry = tuple[str, str]
"""A kind of update and the text of a message, or `marked` and what identifies a call, a plan or a piece of media."""

_CHUNKS = (*CHUNK_BLOCKS, USER_CHUNK)
_MARKED, _PROMPT = "marked", "prompt"


class History:
    """The record, with a line for each turn. It is kept beside the bridge's log, and so outlives the bridge."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd: int | None = None  # kept open, since the host waits for the end of each turn to be written
        self._entries: list[tuple[str, bytearray]] = []
        self._message: tuple[Any, Any] | None = None  # the kind and id of the message in the last entry
        self._room = TURN_CHARACTERS

    def begin_turn(self, prompt: str) -> None:
        """Start the record of a turn with the text of its prompt."""
        self._entries = [(_PROMPT, bytearray(_encoded(prompt)))]
        self._message = None
        self._room = TURN_CHARACTERS

    def note(self, update: Any) -> None:
        """Record an update that the turn shows, unless the turn's record is full."""
        if self._room <= 0:
            return
        text = _text_of(update)
        if text is not None:
            message = (update["sessionUpdate"], update.get("messageId"))
            if message != self._message:
                self._message = message
                self._entries.append((update["sessionUpdate"], bytearray()))
            self._entries[-1][1].extend(_encoded(text))
            self._room -= len(text)
        elif mark := _mark_of(update):
            self._message = None
            self._entries.append((_MARKED, bytearray(_encoded(mark))))
            self._room -= len(mark)

    def end_turn(self) -> None:
        """Append the turn to the file. A full disk does not fail a turn that is over, so errors are ignored."""
        entries = [(kind, data.decode(errors="surrogatepass")) for kind, data in self._entries]
        self._entries = []
        with suppress(OSError):
            if self._fd is None:
                self._fd = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            os.write(self._fd, b"\n" + codec.dumps(entries))

    def clear(self) -> None:
        """Forget all turns."""
        with suppress(OSError):
            os.truncate(self._path, 0)

    def read(self) -> list[RecordEntry]:
        """The entries of all turns, oldest first."""
        if not self._path.exists():
            return []
        entries: list[RecordEntry] = []
        for line in self._path.read_bytes().split(b"\n"):
            with suppress(ValueError):  # a bridge may have died in the middle of a line
                entries += [(kind, text) for kind, text in codec.loads(line)]
        return entries


class HistoryReplay:
    """Recognises what an agent replays after one restoring of its session.

    `answer` is the agent's to that request. `is_due` says that ACP requires a replay, as it does for `session/load`.
    """

    def __init__(self, entries: list[RecordEntry], answer: asyncio.Future[Any], *, is_due: bool) -> None:
        self._answer = answer
        self._is_due = is_due
        self._prompt = ""
        self._old_prompts = _texts(entries, _PROMPT)
        self._messages = {kind: _OldMessages(_texts(entries, kind)) for kind in CHUNK_BLOCKS}
        self._marks = Counter(_texts(entries, _MARKED))
        self._echoes_prompts = any(kind == USER_CHUNK for kind, _ in entries)
        said = [(kind, text) for kind, text in entries if kind not in (USER_CHUNK, _PROMPT) and text.strip()]
        self._last = said[-1] if said else None
        self._began = False
        self._began_late = False  # after the answer
        self._complete = False  # whether the last entry has been replayed
        self._restart_clock()
        answer.add_done_callback(self._restart_clock)
        self._held: list[Any] = []
        self._held_text = ""
        self._old_calls: set[str] = set()

    def note_prompt(self, prompt: str) -> None:
        """Take the text of the new prompt, whose echo is no sign of a replay."""
        self._prompt = prompt

    def takes(self, update: Any) -> bool:
        """Before the prompt: whether an update is part of the conversation, which can only be history."""
        if _text_of(update) is None and not _mark_of(update) and not _call_of(update):
            return False
        if update["sessionUpdate"] != "plan":  # which an agent may also send to say where it stands
            self._began = True
            self._began_late = self._answer.done()
            self._restart_clock()
        self._match(update)
        return True

    async def wait(self) -> None:
        """Give a replay that is due, or under way, a moment to end before the prompt is sent."""
        deadline = time.monotonic() + LONGEST_SECONDS
        while (self._is_due or self._began_late) and not self._complete:
            silence = PAUSE_SECONDS if self._began else START_SECONDS
            if time.monotonic() >= min(self._silent_since + silence, deadline):
                break
            await asyncio.sleep(0.01)
        self._held = []  # the rest of that message may follow, but its beginning is history for sure

    def filter(self, update: Any) -> list[Any]:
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

    def _restart_clock(self, _: object = None) -> None:
        self._silent_since = time.monotonic()

    def _is_echo(self, text: str) -> bool:
        """Whether a user's message is the new prompt, which may have the same words as an old one."""
        return text in self._prompt and (self._echoes_prompts or not any(text in old for old in self._old_prompts))

    def _take_held(self) -> list[Any]:
        held, self._held = self._held, []
        self._held_text = ""
        return held

    def _match(self, update: Any) -> list[Any]:
        """What is not history, of `update` and the text held before it."""
        text = _text_of(update)
        if text is not None:
            return self._match_text(update, _without_spaces(text))
        mark = _mark_of(update)
        call = _call_of(update)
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
        is_same_kind = not self._held or self._held[0]["sessionUpdate"] == kind
        continues_held = is_same_kind and messages.begin_with(self._held_text + text)
        shown = [] if continues_held else self._take_held()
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


class _OldMessages:
    """The old messages of one kind. A replay may cut or join them anywhere, skip some, and change their spacing."""

    def __init__(self, texts: list[str]) -> None:
        squeezed = [_without_spaces(text) for text in texts if text.strip()]
        self._text = "".join(squeezed)
        # Where each message that is left begins in that text, and where the last ends.
        self._edges = deque(accumulate(map(len, squeezed), initial=0))

    @property
    def all_taken(self) -> bool:
        return len(self._edges) == 1

    def begin_with(self, text: str) -> bool:
        return self._find(text) is not None

    def take(self, text: str) -> bool:
        """If `text` is one or more whole messages, drop them and all before them, and return True."""
        start = self._find(text)
        if not text or start is None:
            return False
        end = start + len(text)
        if end not in self._edges:
            return False
        while self._edges[0] < end:
            self._edges.popleft()
        return True

    def _find(self, text: str) -> int | None:
        return next((edge for edge in self._edges if self._text.startswith(text, edge)), None)


def _texts(entries: list[RecordEntry], wanted: str) -> list[str]:
    return [text for kind, text in entries if kind == wanted]


def _without_spaces(text: str) -> str:
    return "".join(text.split())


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
