"""Compares what `session/load`, or in v2 `session/resume`, replayed with what happened."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self

from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.patches import messages
from conformance.acp.rules.tools import tool_calls
from conformance.acp.traffic import AGENT_TEXT, MESSAGE_UPDATES, TOOL_UPDATES, USER_TEXT, TrafficEntry, text_of
from conformance.core.json_text import quote
from harness._util.json_values import as_string, objects


@dataclass(frozen=True)
class PastTurn:
    """A turn that a replay must hold."""

    prompt: TrafficEntry
    said: Sequence[str]
    """The agent's messages."""

    @classmethod
    def as_received(cls, prompt: TrafficEntry) -> Self:
        """Take the agent's messages from what the client got, where it is not known what the model said."""
        if prompt.version == 2:
            answers = messages(prompt.updates, AGENT_TEXT)
            return cls(prompt, [answer.text for answer in answers if answer.entries[0].during])
        shown = [entry for entry in prompt.updates if entry.update_kind in (AGENT_TEXT, *TOOL_UPDATES)]
        runs = groupby(shown, lambda entry: (entry.update_kind, as_string(entry.update, "messageId")))
        return cls(prompt, [text_of(chunks) for _, chunks in runs])

    @property
    def asked(self) -> list[str]:
        """The text of each block of the prompt. It is empty for a block of another type."""
        return [as_string(block, "text") for block in objects(self.prompt.params, "prompt")]

    @property
    def messages(self) -> list[tuple[str, str]]:
        """Each text in order, after the kind of update that replays it."""
        return [(USER_TEXT, text) for text in self.asked] + [(AGENT_TEXT, text) for text in self.said]


class _ReplayedText:
    """Chunks of one kind that follow each other in a replay. The texts that are expected are struck out of it."""

    def __init__(self, kind: str, chunks: list[TrafficEntry]) -> None:
        self.kind = kind
        self.chunks = chunks
        self.text = text_of(chunks, kind)
        self.left_over = _without_spaces(self.text)
        self._position = 0

    def strike_out(self, kind: str, text: str) -> bool:
        """Remove `text` if it comes after what was last struck out, and return whether it did."""
        wanted = _without_spaces(text)
        start = self.left_over.find(wanted, self._position) if kind == self.kind else -1
        if start < 0:
            return False
        self.left_over = self.left_over[:start] + self.left_over[start + len(wanted) :]
        self._position = start
        return True


def compare_replay(past: Sequence[PastTurn], load: TrafficEntry) -> Iterator[Finding]:
    """`load.replay`, `.faithful`, `.tool-calls`: a replay has each message in order, no more, and the tool calls.

    White space is ignored, since an agent may trim or join messages when it stores them.
    """
    chunks = [entry for entry in load.updates if entry.update_kind in (USER_TEXT, AGENT_TEXT)]
    if load.version == 2:
        chunks = [entry for message in messages(load.updates, USER_TEXT, AGENT_TEXT) for entry in message.entries]
    runs = groupby(chunks, lambda entry: MESSAGE_UPDATES[entry.update_kind])
    replayed = [_ReplayedText(kind, list(run)) for kind, run in runs]
    index = 0
    for turn in past:
        for kind, text in turn.messages:
            if not _without_spaces(text):
                continue
            while index < len(replayed) and not replayed[index].strike_out(kind, text):
                index += 1
            if index == len(replayed):
                detail = f"The replay lacks this {kind}, or has it out of order: {quote(text)}"
                yield failed("load.replay", detail, load, load.response)
                return
    yield passed("load.replay")
    yield from _additions(past, replayed)
    ids = {message.id for message in messages(load.updates, USER_TEXT)}
    for turn in past:
        if turn.prompt.message_id and load.version == 2:
            detail = f"The prompt had the messageId {quote(turn.prompt.message_id)}, which the replay lacks."
            yield judged("replay.message-ids", turn.prompt.message_id in ids, detail, load, load.response)
    if turns_with_calls := sum(bool(tool_calls(turn.prompt.updates)) for turn in past):
        detail = "The conversation had tool calls that the replay leaves out."
        yield judged("load.tool-calls", len(tool_calls(load.updates)) >= turns_with_calls, detail, load, load.response)


def _additions(past: Sequence[PastTurn], replayed: Sequence[_ReplayedText]) -> Iterator[Finding]:
    said: set[str] = set()
    for turn in past:
        said.update(map(_without_spaces, turn.said))
    only_text = all(all(turn.asked) for turn in past)  # other content may be replayed as text
    for run in replayed:
        if not run.left_over:
            continue
        if run.kind == USER_TEXT and only_text:
            yield failed("load.faithful", f"The replay adds to what the user sent: {quote(run.text)}", run.chunks[0])
        elif run.kind == AGENT_TEXT and run.left_over in said:
            yield failed("load.faithful", f"The replay repeats a message: {quote(run.text)}", run.chunks[-1])
    yield passed("load.faithful")


def _without_spaces(text: str) -> str:
    return "".join(text.split())
