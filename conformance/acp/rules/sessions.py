"""The handshake, the identity of sessions, and their modes and options."""

from collections.abc import Iterator

from conformance.acp.findings import Finding, broken, judged, kept
from conformance.acp.schema import constants
from conformance.acp.shapes import choices
from conformance.acp.traffic import LOAD, RESUME, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, as_object, as_string, objects

LATEST_VERSION = 2  # the newest that has been published, drafts included

_OPENING = ("session/new", LOAD, RESUME, "session/fork")
_SET_OPTION = "session/set_config_option"


def version(traffic: Traffic) -> Iterator[Finding]:
    for entry in traffic.calls("initialize"):
        asked, response = entry.params.get("protocolVersion"), entry.response
        chosen = response and response.result.get("protocolVersion")
        if type(chosen) is int and chosen > LATEST_VERSION:
            detail = f"Asked for version {quote(asked)}, the agent chose {chosen}, which does not exist."
            yield broken("initialize.version", detail, entry, response)
        elif response and type(asked) is int and asked > LATEST_VERSION:
            detail = f"Asked for version {asked}, the agent did not answer with a version of its own."
            yield judged("initialize.version", chosen, detail, entry, response)


def agent_info(traffic: Traffic) -> Iterator[Finding]:
    for entry in traffic.results("initialize"):
        yield kept("initialize.answer")
        detail = "The result of initialize has no `agentInfo`."
        yield judged("initialize.agent-info", entry.result.get("agentInfo"), detail, entry)


def identities(traffic: Traffic) -> Iterator[Finding]:
    made: dict[str, TrafficEntry] = {}
    for entry in traffic.results("session/new", "initialize"):
        if entry.method == "initialize":
            made.clear()
        elif entry.session:
            yield kept("session.new")
            if made:
                earlier = made.get(entry.session)
                detail = f"Two sessions got the id {quote(entry.session)}."
                yield judged("session.unique-id", not earlier, detail, earlier, entry)
            made[entry.session] = entry


def references(traffic: Traffic) -> Iterator[Finding]:
    """An update may overtake the response that gives its session's id, and that response may then be an error."""
    failed = {entry for entry in traffic.calls("session/new") if not entry.response or entry.response.error}
    failing = 0
    known = {entry.session for entry in traffic.sent_by("client", "request")}
    known |= {as_string(entry.result, "sessionId") for entry in traffic.results(*_OPENING)}
    known |= {as_string(entry.update, "sessionId") for entry in traffic.updates("subagent_update")}
    for entry in traffic.entries:
        failing += (entry in failed) - (entry.request in failed)
        is_call = entry.sender == "agent" and entry.kind != "response" and not entry.method.startswith("_")
        if is_call and entry.session and not failing:
            if entry.session in known:
                yield kept("session.known-id")
            else:
                yield broken("session.known-id", f"The client has no session {quote(entry.session)}.", entry)


def modes(traffic: Traffic) -> Iterator[Finding]:
    available: dict[str, list[str]] = {}
    for entry in traffic.entries:
        state = as_object(entry.result, "modes") if entry.method in _OPENING else {}
        if state:
            available[entry.session] = [as_string(mode, "id") for mode in objects(state, "availableModes")]
        if (current := as_string(state or entry.update, "currentModeId")) and entry.session in available:
            detail = f"The current mode {quote(current)} is not among {quote(available[entry.session])}."
            yield judged("mode.current", current in available[entry.session], detail, entry)


def option_lists(traffic: Traffic) -> Iterator[tuple[TrafficEntry, list[JsonObject]]]:
    """Each message in which the agent gives a session's config options."""
    for entry in traffic.sent_by("agent", "response", "notification"):
        holder = entry.result if entry.method in (*_OPENING, _SET_OPTION) else entry.update
        if isinstance(holder.get("configOptions"), list):
            yield entry, objects(holder, "configOptions")


def options(traffic: Traffic) -> Iterator[Finding]:
    categories = constants("SessionConfigOptionCategory")
    for entry, listed in option_lists(traffic):
        for option in listed:
            name, value, category = quote(option.get("id")), option.get("currentValue"), as_string(option, "category")
            detail = f"The option {name} has the value {quote(value)}, which is none of its choices."
            yield judged("config.default", option.get("type") != "select" or value in choices(option), detail, entry)
            is_allowed = not category or category in categories or category.startswith("_")
            yield judged("config.category", is_allowed, f"The category {quote(category)} is reserved for ACP.", entry)


def option_changes(traffic: Traffic) -> Iterator[Finding]:
    states: dict[str, dict[str, JsonObject]] = {}
    for entry, listed in option_lists(traffic):
        before, now = states.get(entry.session, {}), {as_string(option, "id"): option for option in listed}
        if entry.method == _SET_OPTION and entry.request:
            name, value = as_string(entry.request.params, "configId"), entry.request.params.get("value")
            old = before.get(name, {})
            # A new value may remove options that depend on it. The value that was set already cannot.
            missing = sorted(
                (before.keys() if old.get("currentValue") == value else before.keys() & {name}) - now.keys()
            )
            if missing:
                yield broken("config.set", f"The result leaves out {quote(missing)}.", entry.request, entry)
            elif old and (value in choices(old) or isinstance(value, bool)):
                found = now[name].get("currentValue")
                detail = f"After {quote(name)} was set to {quote(value)}, the result gives {quote(found)}."
                yield judged("config.set", found == value, detail, entry.request, entry)
        states[entry.session] = now


def listings(traffic: Traffic) -> Iterator[Finding]:
    deleted: dict[str, TrafficEntry] = {}
    for entry in traffic.results("session/list", "session/delete", LOAD, RESUME):
        if entry.method == "session/delete":
            deleted[entry.session] = entry
        elif entry.method != "session/list":
            deleted.pop(entry.session, None)
        elif request := entry.request:
            sessions = objects(entry.result, "sessions")
            if cwd := as_string(request.params, "cwd").rstrip("/"):
                others = [found for session in sessions if (found := as_string(session, "cwd").rstrip("/")) != cwd]
                detail = f"Asked for sessions in {quote(cwd)}, the agent listed one in {quote(others[:1])}."
                yield judged("list.filter", not others, detail, request, entry)
            for session in sessions:
                if (gone := deleted.get(as_string(session, "sessionId"))) and gone.index < request.index:
                    yield broken("delete.removes", "A deleted session is still listed.", gone.request, entry)
