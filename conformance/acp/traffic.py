"""What passed over one connection, with each message tied to its request and its turn."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from harness._util.codec import dumps, loads, mend
from harness._util.json_values import JsonObject, as_object, as_string, dig, objects
from harness.errors import LimitError

Party = Literal["client", "agent", "model"]
Kind = Literal["request", "notification", "response", "stray", "note"]

PROMPT, LOAD, RESUME = "session/prompt", "session/load", "session/resume"
USER_TEXT, AGENT_TEXT = "user_message_chunk", "agent_message_chunk"
STATE = "state_update"
UNSUPPORTED_VERSION = -32022
TOOL_UPDATES = ("tool_call", "tool_call_update", "tool_call_content_chunk")
_CHUNKS = (USER_TEXT, AGENT_TEXT, "agent_thought_chunk")
MESSAGE_UPDATES = {kind: kind for kind in _CHUNKS} | {kind.removesuffix("_chunk"): kind for kind in _CHUNKS}
"""For each kind of update about a message, the kind that streams such a message. Only v2 sends them whole."""
CONVERSATION_UPDATES = (*MESSAGE_UPDATES, *TOOL_UPDATES, "plan")
AGENT_OUTPUT = tuple(kind for kind in CONVERSATION_UPDATES if not kind.startswith("user_"))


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
    version: int = 1
    """The protocol version whose rules it follows."""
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
    ending: "TrafficEntry | None" = None
    """For a prompt, load or resume: its response, or in v2 the update that ended a prompt's work with `idle`."""
    repeats: "TrafficEntry | None" = None
    """For a prompt: the first of its session that had the same `idempotencyKey`."""
    state: str = "idle"
    """In v2: the state that the session had last reported."""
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
        return as_string(self.ending.update or self.ending.result, "stopReason") if self.ending else ""

    @property
    def message_id(self) -> str:
        """For a prompt in v2: the id with which it was acknowledged, if it was."""
        return as_string(self.response.result, "messageId") if self.response else ""

    @property
    def is_replay(self) -> bool:
        """For a request: whether it asks for the conversation to be replayed."""
        if self.version == 1:
            return self.method == LOAD
        return self.method == RESUME and self.params.get("replayFrom") is not None


@dataclass
class _ForegroundWork:
    """What tells where the turns of one session end in v2."""

    state: str = "idle"
    stop_reason: str = ""
    """That of the last `idle`."""
    keys: dict[str, TrafficEntry] = field(default_factory=dict)
    replayed_ids: set[str] = field(default_factory=set)
    echoed: set[TrafficEntry] = field(default_factory=set)
    with_output: set[TrafficEntry] = field(default_factory=set)

    def follow(self, entry: TrafficEntry, prompts: list[TrafficEntry]) -> list[TrafficEntry]:
        """Take in an update, and return those of the open prompts whose work it ends."""
        if entry.during and MESSAGE_UPDATES.get(entry.update_kind) == USER_TEXT:
            self.echoed.add(entry.during)
            if entry.during.is_replay:
                self.replayed_ids.add(as_string(entry.update, "messageId"))
        elif entry.during and entry.update_kind in AGENT_OUTPUT:
            self.with_output.add(entry.during)
        if entry.update_kind != STATE:
            return []
        state = as_string(entry.update, "state")
        reason = as_string(entry.update, "stopReason")
        ended = [prompt for prompt in prompts if state == "idle" and self._is_ended(prompt, reason)]
        self.state = state
        self.stop_reason = reason or self.stop_reason
        return ended

    def is_retry(self, prompt: TrafficEntry) -> bool:
        """Whether the agent has recognised the prompt's key, so that no work follows."""
        if prompt.repeats and prompt.repeats.message_id == prompt.message_id:
            return True
        return bool(prompt.params.get("idempotencyKey")) and prompt.message_id in self.replayed_ids

    def _is_ended(self, prompt: TrafficEntry, reason: str) -> bool:
        """Whether an `idle` ends the prompt's work. It may instead repeat the last one, or end what came before."""
        has_output = prompt in self.with_output
        is_inserted = prompt.response is not None or prompt in self.echoed
        if self.state != "idle":
            return is_inserted or (has_output and prompt.state == "idle")
        # The agent has not said `running`, for a fault or because it was stopped first.
        is_news = reason != self.stop_reason or (reason == "cancelled" and prompt.stopped_by is not None)
        return is_inserted and (has_output or (bool(reason) and is_news))


class Traffic:
    """The entries of one connection, in order. It takes messages of any shape."""

    def __init__(self) -> None:
        self.entries: list[TrafficEntry] = []
        self.version: Any = 1
        """The protocol version that the agent chose."""
        self.id_clashes: list[tuple[TrafficEntry, TrafficEntry]] = []
        """Pairs of one side's requests that were open at once with the same id."""
        self._scenario = ""
        self._client_capabilities: JsonObject = {}
        self._unanswered: dict[tuple[Party, object], list[TrafficEntry]] = defaultdict(list)
        self._open: dict[str, list[TrafficEntry]] = defaultdict(list)
        self._last: dict[str, TrafficEntry] = {}
        self._has_handshake = False
        self._work: dict[str, _ForegroundWork] = defaultdict(_ForegroundWork)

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
        entry.version = 2 if self.version == 2 else 1
        self.entries.append(entry)
        return entry

    def _link_call(self, entry: TrafficEntry) -> None:
        entry.method = as_string(entry.body, "method")
        entry.session = as_string(entry.params, "sessionId")
        if entry.kind == "request":
            waiting = self._unanswered[entry.sender, _id(entry)]
            if waiting:
                self.id_clashes.append((waiting[-1], entry))
            waiting.append(entry)
        running = self._open[entry.session]
        entry.state = self._work[entry.session].state
        if entry.sender == "agent":
            entry.during = running[0] if running else None
            if entry.version == 2 and running and running[-1].is_replay:  # which holds back a turn's updates
                entry.during = running[-1]
            entry.after = None if running else self._last.get(entry.session)
            if entry.method == "session/update":
                entry.update = as_object(entry.params, "update")
                entry.update_kind = as_string(entry.update, "sessionUpdate")
                if owner := entry.during or entry.after:
                    owner.updates.append(entry)
                if entry.version == 2:
                    self._follow_work(entry)
        elif entry.method == "initialize":
            self._has_handshake = True
            self._choose_version(2 if entry.params.get("protocolVersion") == 2 else 1, entry, entry)
        elif entry.method in (PROMPT, LOAD, RESUME):
            running.append(entry)
            if key := as_string(entry.params, "idempotencyKey"):
                self._link_retry(entry, key)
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
        is_acknowledged = request.method == PROMPT and entry.error is None and "stopReason" not in entry.result
        if is_acknowledged and request.message_id and not self._has_handshake:  # a log may start at any point
            self.version = request.version = entry.version = 2
        if request in self._open[request.session]:
            if entry.version == 1 or not is_acknowledged or self._work[entry.session].is_retry(request):
                self._end(request, entry)
        elif request.method == "session/new":
            entry.session = as_string(entry.result, "sessionId")
        elif request.method == "initialize":
            self._choose_version(_chosen_version(entry, self.version), request, entry)

    def _choose_version(self, version: Any, request: TrafficEntry, entry: TrafficEntry) -> None:
        self.version = version
        self._client_capabilities = as_object(request.params, "capabilities" if version == 2 else "clientCapabilities")
        entry.version = 2 if version == 2 else 1
        entry.client_capabilities = self._client_capabilities

    def _link_retry(self, prompt: TrafficEntry, key: str) -> None:
        keys = self._work[prompt.session].keys
        if key in keys and keys[key].response_error is None:
            prompt.repeats = keys[key]
        else:
            keys[key] = prompt

    def _follow_work(self, entry: TrafficEntry) -> None:
        running = self._open[entry.session] if entry.update_kind == STATE else []
        if running and running[-1].method == RESUME and entry.during is not running[-1]:
            running[-1].updates.append(entry)  # the state that a resume reports in the middle of a turn
        prompts = [request for request in running if request.method == PROMPT]
        for prompt in self._work[entry.session].follow(entry, prompts):
            self._end(prompt, entry)

    def _end(self, request: TrafficEntry, ending: TrafficEntry) -> None:
        request.ending = ending
        self._open[request.session].remove(request)
        self._last[request.session] = request


def text_of(updates: Iterable[TrafficEntry], kind: str = AGENT_TEXT) -> str:
    """Join the text of the messages of one kind. In v2 a chunk adds to its message, and a whole one replaces it."""
    pieces: dict[str, list[str]] = defaultdict(list)
    for entry in updates:
        if MESSAGE_UPDATES.get(entry.update_kind) != kind:
            continue
        message = pieces[as_string(entry.update, "messageId") if entry.version == 2 else ""]
        if entry.update_kind == kind:
            message.append(as_string(entry.update, "content", "text"))
        elif entry.version == 2 and "content" in entry.update:
            message[:] = [as_string(block, "text") for block in objects(entry.update, "content")]
    return mend("".join(map("".join, pieces.values())))


def has_v1_form(initialize_result: JsonObject) -> bool:
    """Whether a result is written as in v1, whichever version it names. Some agents echo any number."""
    return "info" not in initialize_result and bool(initialize_result.keys() & {"agentInfo", "agentCapabilities"})


def _chosen_version(response: TrafficEntry, asked: int) -> Any:
    if response.error is not None:
        return 2 if response.error_code == UNSUPPORTED_VERSION else asked
    chosen = response.result.get("protocolVersion", asked)
    return 1 if chosen == 2 and has_v1_form(response.result) else chosen


def _kind(body: Any) -> Kind:
    if not isinstance(body, dict):
        return "stray"
    if "method" in body:
        return "request" if "id" in body else "notification"
    return "response" if body.keys() & {"jsonrpc", "id", "result", "error"} else "stray"


def _id(entry: TrafficEntry) -> object:
    id = entry.body.get("id")
    return id if type(id) in (int, float, str) else dumps(id)
