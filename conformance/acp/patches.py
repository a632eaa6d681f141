"""Messages and terminals as a client of ACP v2 would know them, once each chunk and patch is applied by its id."""

from base64 import b64decode
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from conformance.acp.traffic import MESSAGE_UPDATES, TrafficEntry, text_of
from harness._util.json_values import JsonObject, as_string, dig

TERMINAL_UPDATES = ("terminal_update", "terminal_output_chunk")


@dataclass
class ObservedMessage:
    """A message of the user or the agent, or a thought."""

    kind: str
    """The kind of update that streams it, such as `agent_message_chunk`."""
    id: str
    entries: list[TrafficEntry] = field(default_factory=list)

    @property
    def text(self) -> str:
        """Its text after the last of its updates."""
        return text_of(self.entries, self.kind)


@dataclass
class ObservedTerminal:
    """A terminal that the agent owns and shows."""

    id: str
    entries: list[TrafficEntry] = field(default_factory=list)
    fields: JsonObject = field(default_factory=dict)
    """Such as `command`, `cwd`, `exitStatus` and `capabilities`. One that was cleared is None."""
    output: bytearray = field(default_factory=bytearray)

    def add(self, entry: TrafficEntry) -> None:
        """Take in the next update of this terminal."""
        self.entries.append(entry)
        if entry.update_kind == "terminal_update":
            self.fields |= entry.update
            if "output" in entry.update:
                self.output.clear()
        self.output += decoded(terminal_data(entry)) or b""


def messages(updates: Iterable[TrafficEntry], *kinds: str) -> list[ObservedMessage]:
    """Gather one session's messages, or those of these kinds, in the order in which they began."""
    found: dict[tuple[str, str], ObservedMessage] = {}
    for entry in updates:
        kind = MESSAGE_UPDATES.get(entry.update_kind)
        if kind and (kind in kinds or not kinds):
            id = as_string(entry.update, "messageId")
            found.setdefault((kind, id), ObservedMessage(kind, id)).entries.append(entry)
    return list(found.values())


def terminals(updates: Iterable[TrafficEntry]) -> dict[str, ObservedTerminal]:
    """Gather one session's terminals, by id."""
    found: dict[str, ObservedTerminal] = {}
    for entry in updates:
        if entry.update_kind in TERMINAL_UPDATES:
            id = as_string(entry.update, "terminalId")
            found.setdefault(id, ObservedTerminal(id)).add(entry)
    return found


def terminal_data(entry: TrafficEntry) -> Any:
    """Return the encoded bytes of a terminal's chunk or snapshot, or None."""
    return dig(entry.update, "output", "data") if entry.update_kind == "terminal_update" else entry.update.get("data")


def decoded(data: Any) -> bytes | None:
    """Return the bytes that `data` encodes, or None if it is not base64."""
    try:
        return b64decode(data, validate=True)
    except (ValueError, TypeError):
        return None
