"""What passed over one connection, with each message tied to its request and its turn."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from harness._util.codec import dumps, loads, mend
from harness._util.json_values import JsonObject, as_object, as_string, dig
from harness.errors import LimitError

Party = Literal["client", "agent", "model"]
Kind = Literal["request", "notification", "response", "stray", "note"]

PROMPT, LOAD, RESUME = "session/prompt", "session/load", "session/resume"
USER_TEXT, AGENT_TEXT = "user_message_chunk", "agent_message_chunk"
TOOL_UPDATES = ("tool_call", "tool_call_update")
CONVERSATION_UPDATES = (USER_TEXT, AGENT_TEXT, "agent_thought_chunk", *TOOL_UPDATES, "plan")


@dataclass(eq=False, slots=True)
class TrafficEntry:
    """A message, a line that is none (`stray`), or something else that happened (`note`)."""

    index: int
    sender: Party
    receiver: Party
    kind: Kind
    body: Any
    client_capabilities: JsonObject
    """As they were at the time."""
    method: str = ""
    """For a response, that of its request. For a note, its label."""
    session: str = ""
    update: JsonObject = field(default_factory=dict)
    update_kind: str = ""
    line: int | None = None
    scenario: str = ""
    bad_encoding: bool = False
    request: "TrafficEntry | None" = None
    response: "TrafficEntry | None" = None
    during: "TrafficEntry | None" = None
    """The prompt, load or resume that was open in the session."""
    after: "TrafficEntry | None" = None
    """If none was open, the last one."""
    updates: list["TrafficEntry"] = field(default_factory=list)
    """For a prompt, load or resume: the session's updates from it up to the next one."""
    stopped_by: "TrafficEntry | None" = None
    """For a prompt: the cancel or close that was sent while it was open."""
    racing: bool = False
    """For a cancel: whether it may have crossed the turn's response."""

    @property
    def params(self) -> JsonObject:
        """The message's params, or an empty object."""
        return as_object(self.body, "params")

    @property
    def result(self) -> JsonObject:
        """The message's result, or an empty object."""
        return as_object(self.body, "result")

    @property
    def error(self) -> Any:
        """The message's error, whatever its shape, or None."""
        return dig(self.body, "error")

    @property
    def error_code(self) -> Any:
        """The code of the message's error, or None."""
        return dig(self.body, "error", "code")

    @property
    def response_error(self) -> Any:
        """For a request: the error that it got, or None."""
        return self.response.error if self.response else None

    @property
    def stop_reason(self) -> str:
        """For a prompt: how its turn ended, if it did."""
        return as_string(self.response.result, "stopReason") if self.response else ""


class Traffic:
    """The entries of one connection, in order. It takes messages of any shape."""

    def __init__(self) -> None:
        self.entries: list[TrafficEntry] = []
        self.version: Any = 1
        """The protocol version that the agent chose."""
        self.id_clashes: list[tuple[TrafficEntry, TrafficEntry]] = []
        """Pairs of the agent's requests that were open at once with the same id."""
        self._scenario = ""
        self._client_capabilities: JsonObject = {}
        self._unanswered: dict[tuple[Party, object], list[TrafficEntry]] = defaultdict(list)
        self._open: dict[str, list[TrafficEntry]] = defaultdict(list)
        self._last: dict[str, TrafficEntry] = {}

    def begin_scenario(self, name: str) -> None:
        """Stamp the entries that follow with a scenario's name."""
        self._scenario = name

    def set_racing(self, cancel: TrafficEntry, racing: bool) -> None:
        """Say whether a cancel may have crossed the turn's response, which then need not be `cancelled`."""
        cancel.racing = racing

    def add_line(self, sender: Party, line: bytes) -> TrafficEntry:
        """Record a line as it was written. One that is not a JSON object is kept as text."""
        text = line.decode(errors="replace")
        try:
            body = loads(text)
        except (ValueError, LimitError):
            body = None
        entry = self.add(sender, body if isinstance(body, dict) else text)
        entry.bad_encoding = text.encode() != line
        return entry

    def add(self, sender: Party, body: Any, line: int | None = None) -> TrafficEntry:
        """Record a message, and tie it to its request and its turn. `line` is its place in a saved log."""
        receiver: Party = "client" if sender == "agent" else "agent"
        entry = self._append(sender, receiver, _kind(body), body)
        entry.line = line
        if entry.kind == "response":
            self._link_response(entry)
        elif entry.kind != "stray":
            self._link_call(entry)
        return entry

    def note(self, sender: Party, receiver: Party, label: str, body: Any = None) -> TrafficEntry:
        """Record an event that is not an ACP message, for reports to show."""
        entry = self._append(sender, receiver, "note", body)
        entry.method = label
        return entry

    def sent_by(self, sender: Party, *kinds: Kind) -> Iterator[TrafficEntry]:
        """The entries of these kinds from one party."""
        return (entry for entry in self.entries if entry.sender == sender and entry.kind in kinds)

    def calls(self, *methods: str) -> Iterator[TrafficEntry]:
        """The requests and notifications with these methods."""
        return (e for e in self.entries if e.method in methods and e.kind in ("request", "notification"))

    def results(self, *methods: str) -> Iterator[TrafficEntry]:
        """The successful responses to these methods."""
        return (e for e in self.entries if e.method in methods and e.kind == "response" and e.error is None)

    def updates(self, *kinds: str) -> Iterator[TrafficEntry]:
        """The session updates of these kinds."""
        return (entry for entry in self.entries if entry.update_kind in kinds)

    def _append(self, sender: Party, receiver: Party, kind: Kind, body: Any) -> TrafficEntry:
        entry = TrafficEntry(
            len(self.entries), sender, receiver, kind, body, self._client_capabilities, scenario=self._scenario
        )
        self.entries.append(entry)
        return entry

    def _link_call(self, entry: TrafficEntry) -> None:
        entry.method = as_string(entry.body, "method")
        entry.session = as_string(entry.params, "sessionId")
        if entry.kind == "request":
            waiting = self._unanswered[entry.sender, _id(entry)]
            if waiting and entry.sender == "agent":
                self.id_clashes.append((waiting[-1], entry))
            waiting.append(entry)
        running = self._open[entry.session]
        if entry.sender == "agent":
            entry.during = running[0] if running else None
            entry.after = None if running else self._last.get(entry.session)
            if entry.method == "session/update":
                entry.update = as_object(entry.params, "update")
                entry.update_kind = as_string(entry.update, "sessionUpdate")
                if owner := entry.during or entry.after:
                    owner.updates.append(entry)
        elif entry.method == "initialize":
            entry.client_capabilities = self._client_capabilities = as_object(entry.params, "clientCapabilities")
        elif entry.method in (PROMPT, LOAD, RESUME):
            running.append(entry)
        elif entry.method.startswith("session/set_"):
            self._last.pop(entry.session, None)  # what follows may be a remark on the change, and not late
        elif entry.method in ("session/cancel", "session/close") and running:
            stopped = running[0]
            if stopped.method == PROMPT and stopped.stopped_by is None:
                stopped.stopped_by = entry

    def _link_response(self, entry: TrafficEntry) -> None:
        waiting = self._unanswered[entry.receiver, _id(entry)]
        if not waiting:
            return
        request = waiting.pop(0)
        request.response = entry
        entry.request = request
        entry.method = request.method
        entry.session = request.session
        if request in self._open[request.session]:
            self._open[request.session].remove(request)
            self._last[request.session] = request
        elif request.method == "session/new":
            entry.session = as_string(entry.result, "sessionId")
        elif request.method == "initialize":
            self.version = entry.result.get("protocolVersion", 1)


def text_of(updates: Iterable[TrafficEntry], kind: str = AGENT_TEXT) -> str:
    """Join the text of the updates of one kind."""
    return mend("".join(as_string(entry.update, "content", "text") for entry in updates if entry.update_kind == kind))


def _kind(body: Any) -> Kind:
    if not isinstance(body, dict):
        return "stray"
    if "method" in body:
        return "request" if "id" in body else "notification"
    return "response" if body.keys() & {"jsonrpc", "id", "result", "error"} else "stray"


def _id(entry: TrafficEntry) -> object:
    id = entry.body.get("id")
    return id if type(id) in (int, float, str) else dumps(id)
