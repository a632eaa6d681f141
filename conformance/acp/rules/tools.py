"""The life of each tool call, and the permission requests about it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.shapes import advertised, background_work
from conformance.acp.traffic import PROMPT, RESUME, TOOL_UPDATES, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, as_object, as_string, objects

PERMISSION = "session/request_permission"
FINAL = ("completed", "failed", "cancelled")


@dataclass(eq=False)
class ObservedCall:
    """A tool call as a client would know it."""

    id: str
    entries: list[TrafficEntry] = field(default_factory=list)
    """Its announcement, its updates and the permission requests that name it."""
    reuses: "ObservedCall | None" = None
    """The earlier call that had the same id."""
    status: str = ""
    """The last that an update gave."""
    input: JsonObject = field(default_factory=dict)
    is_announced: bool = False
    fields: JsonObject = field(default_factory=dict)
    """All that its updates have set, with chunks added to `content`. In v2, one that was cleared is None."""

    @property
    def reports(self) -> list[TrafficEntry]:
        """Its announcement and its updates, without the permission requests."""
        return [entry for entry in self.entries if entry.update]

    @property
    def turn(self) -> TrafficEntry | None:
        """The prompt, load or resume during which it first appeared."""
        return self.entries[0].during

    @property
    def kind(self) -> str:
        """The last tool kind that was given for it."""
        for entry in reversed(self.entries):
            if kind := as_string(call_fields(entry), "kind"):
                return kind
        return "other"

    def add(self, entry: TrafficEntry) -> None:
        """Take in the next message about this call."""
        self.entries.append(entry)
        given = call_fields(entry)
        if entry.update_kind == "tool_call_content_chunk":
            self.fields.setdefault("content", []).append(given.get("content"))
        elif entry.version == 2 or entry.update:
            self.fields |= {name: value for name, value in given.items() if value is not None or entry.version == 2}
            if "content" in self.fields and "content" in given:
                self.fields["content"] = objects(self.fields, "content")  # a copy, for chunks to be added to
            self.status = as_string(self.fields, "status")
        if entry.version == 2:
            self.is_announced = self.is_announced or bool(entry.update)
            self.input = as_object(self.fields, "rawInput")
        elif entry.update_kind == "tool_call":
            self.is_announced = True
            self.input = as_object(entry.update, "rawInput")

    def is_another(self, announcement: TrafficEntry) -> bool:
        """Whether a second announcement with this id is a new call. Some agents repeat it to fill in an open one."""
        fields = announcement.update
        given = as_object(fields, "rawInput")
        clashes = any(not str(given.get(name, old)).startswith(str(old)) for name, old in self.input.items() if old)
        if announcement.version == 2:  # where any update may be the first, so only a new start after the end tells
            starts = fields.get("status") in ("pending", "in_progress") or (clashes and "status" not in fields)
            is_new = clashes or (announcement.during is not self.turn and (bool(given) or "title" in fields))
            return self.status in FINAL and starts and is_new
        if announcement.during is not self.turn:
            return True
        # A first announcement that comes late is still this call's.
        return self.is_announced and (self.status in FINAL or clashes)


def tool_calls(entries: Iterable[TrafficEntry]) -> list[ObservedCall]:
    """Gather the messages about tool calls into one `ObservedCall` for each call, in order."""
    calls: list[ObservedCall] = []
    sessions: dict[str, dict[str, ObservedCall]] = defaultdict(dict)
    for entry in entries:
        if entry.kind == "request" and entry.is_replay:
            sessions[entry.session].clear()
        id = as_string(call_fields(entry), "toolCallId")
        if not id:
            continue
        call = sessions[entry.session].get(id)
        announcement = "tool_call" if entry.version == 1 else "tool_call_update"
        if not call or (entry.update_kind == announcement and call.is_another(entry)):
            call = sessions[entry.session][id] = ObservedCall(id, reuses=call)
            calls.append(call)
        call.add(entry)
    return calls


def life_cycles(traffic: Traffic) -> Iterator[Finding]:
    """`tool.unique-id`, `.announced`, `.stays-final`, `.final-status`: a call is announced, and ends once."""
    sessions_with_calls: set[str] = set()
    resumed = {entry.session for entry in traffic.calls(RESUME)}
    for call in tool_calls(traffic.entries):
        first = call.entries[0]
        name = quote(call.id)
        if first.session in sessions_with_calls:
            reused = call.reuses.entries[0] if call.reuses else None
            yield judged("tool.unique-id", not reused, f"Two tool calls have the id {name}.", reused, first)
        sessions_with_calls.add(first.session)
        # A permission request carries the call's details, so it introduces the call too.
        detail = f"The tool call {name} was updated, but never announced before."
        if first.session not in resumed or len(call.entries) > 1:  # one update may be for an earlier connection's call
            yield judged("tool.announced", first.update_kind != "tool_call_update", detail, first)
        finished = next((entry for entry in call.reports if entry.update.get("status") in FINAL), None)
        if finished:
            yield _stays_final(call, finished)
        if call.reports and call.turn and _ran_to_its_end(call.turn) and not _may_run_on(call, call.turn):
            detail = f"The turn ended, and the tool call {name} was left {call.status or 'pending'}."
            yield judged("tool.final-status", finished, detail, call.turn.ending, call.reports[-1])


def patched_calls(traffic: Traffic) -> Iterator[Finding]:
    """`tool.pending-again`, `tool.cancel-withdrawn`: in v2, a patch undoes no start, and an end takes `cancel` away."""
    for call in tool_calls(traffic.entries):
        name = quote(call.id)
        patches = [(entry, call_fields(entry)) for entry in call.entries]
        statuses = [(entry, patch["status"]) for entry, patch in patches if "status" in patch]
        started = next((entry for entry, status in statuses if status not in ("pending", None)), None)
        if started:
            again = [entry for entry, status in statuses if status in ("pending", None) and entry.index > started.index]
            detail = f"The call {name} had started, and was set back to pending."
            yield judged("tool.pending-again", not again, detail, started, *again[:1])
        if call.status in FINAL and any(advertised(patch, "capabilities.cancel") for _, patch in patches):
            detail = f"The call {name} has ended, and still advertises `cancel`."
            yield judged(
                "tool.cancel-withdrawn", not advertised(call.fields, "capabilities.cancel"), detail, call.entries[-1]
            )


def _stays_final(call: ObservedCall, finished: TrafficEntry) -> Finding:
    final = finished.update["status"]
    for entry in call.reports:
        # An announcement without a status says `pending`.
        status = as_string(entry.update, "status") or ("pending" if entry.update_kind == "tool_call" else final)
        if entry.index > finished.index and status != final:
            detail = f"The tool call {quote(call.id)} went from {quote(final)} to {quote(status)}."
            return failed("tool.stays-final", detail, finished, entry)
    return passed("tool.stays-final")


def permissions(traffic: Traffic) -> Iterator[Finding]:
    """`permission.options`, `permission.tool-call`, `tool.true-status`: a request is clear, and a rejection holds.

    It has distinct options and names the call that waits. A rejected call is not reported as completed.
    """
    turns: dict[TrafficEntry | None, list[ObservedCall]] = defaultdict(list)
    all_calls = tool_calls(traffic.entries)
    for call in all_calls:
        turns[call.turn].append(call)
    for call in all_calls:
        yield from _requests_after_the_end(call, turns)
    for calls in turns.values():
        # Those that were announced and that no permission request names: a request with a made-up id is about one.
        unasked: list[ObservedCall] = []
        for call in calls:
            requests = [entry for entry in call.entries if not entry.update]
            if not requests and call.is_announced:
                unasked.append(call)
            elif not call.reports:
                unasked = [other for other in unasked if _is_open(other, requests[0])]
            for request in requests:
                yield from _permission(request, call, [call] if call.reports else unasked)
    for request in traffic.calls(PERMISSION):
        if request.version == 2 and not call_fields(request):  # it need not be about a call
            yield from _permission(request, ObservedCall(""), [])


def _requests_after_the_end(
    call: ObservedCall, turns: dict[TrafficEntry | None, list[ObservedCall]]
) -> Iterator[Finding]:
    """Find the requests that name a finished call while another one waits."""
    for request in call.entries:
        if request.update or _is_open(call, request):
            continue
        for other in turns.get(request.during, ()):
            if other.entries[0].index < request.index and _is_open(other, request):
                detail = f"The request names the finished call {quote(call.id)}, while {quote(other.id)} waits."
                yield failed("permission.tool-call", detail, other.entries[0], request)
                return


def _permission(request: TrafficEntry, call: ObservedCall, candidates: list[ObservedCall]) -> Iterator[Finding]:
    """Judge one request, which names `call`. `candidates` are the reported calls that it may be about."""
    options = objects(request.params, "options")
    ids = [as_string(option, "optionId") for option in options]
    detail = f"The client cannot choose among the options {quote(ids)}."
    yield judged("permission.options", ids and len(set(ids)) == len(ids), detail, request)
    if candidates:
        detail = (
            f"The request names the tool call {quote(call.id)}, but the call that waits is {quote(candidates[0].id)}."
        )
        yield judged("permission.tool-call", call.reports, detail, candidates[0].entries[0], request)
    chosen = as_string(request.response.result, "outcome", "optionId") if request.response else ""
    kinds = {as_string(option, "kind") for option in options if option.get("optionId") == chosen}
    # Refusing a mode switch is an answer that the tool returns. Some calls ask again, and are then allowed.
    asked_again = any(not entry.update and entry.index > request.index for entry in call.entries)
    if kinds and kinds <= {"reject_once", "reject_always"} and len(candidates) == 1 and not asked_again:
        done = [
            e
            for e in candidates[0].reports
            if e.update.get("status") == "completed" and candidates[0].kind != "switch_mode"
        ]
        detail = "A tool call that the user rejected was reported as completed."
        if done or candidates[0].status in FINAL:
            yield judged("tool.true-status", not done, detail, request.response, *done[:1])


def _is_open(call: ObservedCall, when: TrafficEntry) -> bool:
    """Whether the call had no final status yet at the entry `when`."""
    return not any(entry.update.get("status") in FINAL for entry in call.entries if entry.index < when.index)


def _ran_to_its_end(turn: TrafficEntry) -> bool:
    return turn.method == PROMPT and turn.stop_reason == "end_turn" and not turn.stopped_by


def _may_run_on(call: ObservedCall, turn: TrafficEntry) -> bool:
    """Whether, in v2, the call has a status of the agent's own, or it or its terminal is listed as background work."""
    parts = {("terminal", as_string(item, "terminalId")) for item in objects(call.fields, "content")}
    listed = background_work(turn.ending.update) if turn.ending else set()
    return call.status.startswith("_") or not listed.isdisjoint({("tool_call", call.id), *parts})


def content_in(entry: TrafficEntry, kind: str) -> list[JsonObject]:
    """Return the items of one kind, such as `diff`, that a message gives as a tool call's content."""
    fields = call_fields(entry)
    items = [as_object(fields, "content"), *objects(fields, "content")]
    return [item for item in items if item.get("type") == kind]


def call_fields(entry: TrafficEntry) -> JsonObject:
    """Return what a message says about a tool call, if it is an update of one or a permission request."""
    if entry.update_kind in TOOL_UPDATES:
        return entry.update
    if entry.method != PERMISSION:
        return {}
    if entry.version == 1:
        return as_object(entry.params, "toolCall")
    subject = as_object(entry.params, "subject")
    if subject.get("type") == "command":
        return {"toolCallId": subject["toolCallId"]} if subject.get("toolCallId") else {}
    return as_object(subject, "toolCall") if subject.get("type") == "tool_call" else {}
