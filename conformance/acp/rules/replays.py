"""Compares what `session/load` replayed with what happened."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from conformance.acp.findings import Finding, broken, judged, kept
from conformance.acp.rules.tools import tool_calls
from conformance.acp.traffic import AGENT_TEXT, TOOL_UPDATES, USER_TEXT, TrafficEntry, text_of
from conformance.core.json_text import quote
from harness._util.json_values import as_string, objects


@dataclass(frozen=True)
class PastTurn:
    prompt: TrafficEntry
    said: Sequence[str]
    """The agent's messages."""

    @classmethod
    def as_received(cls, prompt: TrafficEntry) -> "PastTurn":
        shown = [entry for entry in prompt.updates if entry.update_kind in (AGENT_TEXT, *TOOL_UPDATES)]
        messages = groupby(shown, lambda entry: (entry.update_kind, as_string(entry.update, "messageId")))
        return cls(prompt, [text_of(chunks) for _, chunks in messages])

    @property
    def asked(self) -> list[str]:
        return [as_string(block, "text") for block in objects(self.prompt.params, "prompt")]


def compare_replay(past: Sequence[PastTurn], load: TrafficEntry) -> Iterator[Finding]:
    """White space is ignored, since an agent may trim or join messages when it stores them."""
    chunks = [entry for entry in load.updates if entry.update_kind in (USER_TEXT, AGENT_TEXT)]
    runs = [(kind, list(run)) for kind, run in groupby(chunks, lambda entry: entry.update_kind)]
    rest = [_squeeze(text_of(run, kind)) for kind, run in runs]  # what is left of each run, once it has been matched
    place = offset = 0
    for turn in past:
        for kind, texts in ((USER_TEXT, turn.asked), (AGENT_TEXT, turn.said)):
            for text in texts:
                if not (wanted := _squeeze(text)):
                    continue
                while place < len(runs) and (runs[place][0] != kind or rest[place].find(wanted, offset) < 0):
                    place, offset = place + 1, 0
                if place == len(runs):
                    detail = f"The replay lacks this {kind}, or has it out of order: {quote(text)}"
                    yield broken("load.replay", detail, load, load.response)
                    return
                offset = rest[place].find(wanted, offset)
                rest[place] = rest[place][:offset] + rest[place][offset + len(wanted) :]
    yield kept("load.replay")
    yield from _additions(past, runs, rest)
    if live := sum(bool(tool_calls(turn.prompt.updates)) for turn in past):
        detail = "The conversation had tool calls that the replay leaves out."
        yield judged("load.tool-calls", len(tool_calls(load.updates)) >= live, detail, load, load.response)


def _additions(
    past: Sequence[PastTurn], runs: list[tuple[str, list[TrafficEntry]]], rest: list[str]
) -> Iterator[Finding]:
    said = {_squeeze(text) for turn in past for text in turn.said} - {""}
    only_text = all(all(turn.asked) for turn in past)  # other content may be replayed as text
    for (kind, run), extra in zip(runs, rest, strict=True):
        if kind == USER_TEXT and extra and only_text:
            detail = f"The replay adds to what the user sent: {quote(text_of(run, kind))}"
            yield broken("load.faithful", detail, run[0])
        elif kind == AGENT_TEXT and extra in said:
            yield broken("load.faithful", f"The replay repeats a message: {quote(text_of(run))}", run[-1])
    yield kept("load.faithful")


def _squeeze(text: str) -> str:
    return "".join(text.split())
