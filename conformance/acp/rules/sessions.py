"""The handshake, the identity of sessions, and their modes and options."""

from collections.abc import Iterator

from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.schema import constants
from conformance.acp.shapes import choices, option_id
from conformance.acp.traffic import LOAD, RESUME, Traffic, TrafficEntry, has_v1_form
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, as_object, as_string, objects

_LATEST_VERSION = 2  # the newest that has been published, drafts included

_OPENING = ("session/new", LOAD, RESUME, "session/fork")
_SET_OPTION = "session/set_config_option"


def version(traffic: Traffic) -> Iterator[Finding]:
    """`initialize.version`: asked for a version that it lacks, the agent answers with one that exists."""
    for entry in traffic.calls("initialize"):
        response = entry.response
        if not response:
            continue
        asked = entry.params.get("protocolVersion")
        chosen = response.result.get("protocolVersion")
        if type(chosen) is int and chosen > _LATEST_VERSION:
            detail = f"Asked for version {quote(asked)}, the agent chose {chosen}, which does not exist."
            yield failed("initialize.version", detail, entry, response)
        elif chosen == 2 and has_v1_form(response.result):
            yield failed("initialize.version", "The agent chose version 2, and answered as in v1.", entry, response)
        elif type(asked) is int and asked > _LATEST_VERSION:
            detail = f"Asked for version {asked}, the agent did not answer with a version of its own."
            yield judged("initialize.version", chosen, detail, entry, response)


def agent_info(traffic: Traffic) -> Iterator[Finding]:
    """`initialize.answer`, `initialize.agent-info`: `initialize` gets a result, which names the agent."""
    for entry in traffic.results("initialize"):
        yield passed("initialize.answer")
        is_named = all(as_string(entry.result, "agentInfo", key) for key in ("name", "version"))
        detail = "The result of initialize has no `agentInfo` with a name and a version."
        yield judged("initialize.agent-info", is_named, detail, entry)


def unique_ids(traffic: Traffic) -> Iterator[Finding]:
    """`session.new`, `session.unique-id`: each new session gets an id, and no two on a connection get the same."""
    made: dict[str, TrafficEntry] = {}
    for entry in traffic.results("session/new", "initialize"):
        if entry.method == "initialize":
            made.clear()
        elif entry.session:
            yield passed("session.new")
            if made:
                earlier = made.get(entry.session)
                detail = f"Two sessions got the id {quote(entry.session)}."
                yield judged("session.unique-id", not earlier, detail, earlier, entry)
            made[entry.session] = entry


def known_ids(traffic: Traffic) -> Iterator[Finding]:
    """`session.known-id`: the agent's calls name only sessions that the client knows."""
    known = {entry.session for entry in traffic.sent_by("client", "request")}
    known |= {as_string(entry.result, "sessionId") for entry in traffic.results(*_OPENING)}
    known |= {as_string(entry.update, "sessionId") for entry in traffic.updates("subagent_update")}
    # An update may overtake the response that gives its session's id, and that response may then be an error. So
    # nothing is judged while a `session/new` is open that will not succeed.
    unsuccessful = {entry for entry in traffic.calls("session/new") if not entry.response or entry.response.error}
    still_open: set[TrafficEntry | None] = set()
    for entry in traffic.entries:
        if entry in unsuccessful:
            still_open.add(entry)
        still_open.discard(entry.request)
        is_call = entry.sender == "agent" and entry.kind != "response" and not entry.method.startswith("_")
        if is_call and entry.session and not still_open:
            if entry.session in known:
                yield passed("session.known-id")
            else:
                yield failed("session.known-id", f"The client has no session {quote(entry.session)}.", entry)


def modes(traffic: Traffic) -> Iterator[Finding]:
    """`mode.current`: the current mode is always one of those that the session lists."""
    available: dict[str, list[str]] = {}
    for entry in traffic.entries:
        state = as_object(entry.result, "modes") if entry.method in _OPENING else {}
        if state:
            available[entry.session] = [as_string(mode, "id") for mode in objects(state, "availableModes")]
            current = as_string(state, "currentModeId")
        else:
            current = as_string(entry.update, "currentModeId")
        if current and entry.session in available:
            detail = f"The current mode {quote(current)} is not among {quote(available[entry.session])}."
            yield judged("mode.current", current in available[entry.session], detail, entry)


def option_lists(traffic: Traffic) -> Iterator[tuple[TrafficEntry, list[JsonObject]]]:
    """Each message in which the agent gives a session's config options."""
    for entry in traffic.sent_by("agent", "response", "notification"):
        holder = entry.result if entry.method in (*_OPENING, _SET_OPTION) else entry.update
        if isinstance(holder.get("configOptions"), list):
            yield entry, objects(holder, "configOptions")


def options(traffic: Traffic) -> Iterator[Finding]:
    """`config.default`, `config.category`: an option's value is one of its choices, and its category is allowed."""
    categories = constants("SessionConfigOptionCategory", 2 if traffic.version == 2 else 1)
    for entry, listed in option_lists(traffic):
        for option in listed:
            name = quote(option_id(option))
            value = option.get("currentValue")
            category = as_string(option, "category")
            detail = f"The option {name} has the value {quote(value)}, which is none of its choices."
            yield judged("config.default", option.get("type") != "select" or value in choices(option), detail, entry)
            if category:
                detail = f"The category {quote(category)} is reserved for ACP."
                yield judged("config.category", category in categories or category.startswith("_"), detail, entry)


def distinct_options(traffic: Traffic) -> Iterator[Finding]:
    """`config.unique`: in v2, no two options, and no two groups or values of one, have the same id."""
    for entry, listed in option_lists(traffic):
        lists = [list(map(option_id, listed))] if listed else []
        for option in listed:
            if option.get("type") == "select":
                groups = [as_string(group, "groupId") for group in objects(option, "options") if "groupId" in group]
                lists += [groups, choices(option)]
        for ids in lists:
            yield judged("config.unique", len(set(ids)) == len(ids), f"Not all differ: {quote(ids)}", entry)


def option_changes(traffic: Traffic) -> Iterator[Finding]:
    """`config.set`: the result of setting an option lists the options, with the new value."""
    options_by_session: dict[str, dict[str, JsonObject]] = {}
    for entry, listed in option_lists(traffic):
        now = {option_id(option): option for option in listed}
        if entry.method == _SET_OPTION and entry.request:
            yield from _option_change(entry.request, options_by_session.get(entry.session, {}), now)
        options_by_session[entry.session] = now


def _option_change(
    request: TrafficEntry, before: dict[str, JsonObject], now: dict[str, JsonObject]
) -> Iterator[Finding]:
    name = as_string(request.params, "configId")
    value = request.params.get("value")
    old = before.get(name, {})
    # A new value may remove options that depend on it. The value that was set already cannot.
    must_stay = set(before) if old.get("currentValue") == value else before.keys() & {name}
    if missing := sorted(must_stay - now.keys()):
        yield failed("config.set", f"The result leaves out {quote(missing)}.", request, request.response)
    elif old and (value in choices(old) or isinstance(value, bool)):
        found = now[name].get("currentValue")
        detail = f"After {quote(name)} was set to {quote(value)}, the result gives {quote(found)}."
        yield judged("config.set", found == value, detail, request, request.response)


def listings(traffic: Traffic) -> Iterator[Finding]:
    """`list.filter`, `delete.removes`: a list has only sessions of the folder that was asked for, and none deleted."""
    deleted: dict[str, TrafficEntry] = {}
    for entry in traffic.results("session/list", "session/delete", LOAD, RESUME):
        if entry.method == "session/delete":
            deleted[entry.session] = entry
        elif entry.method != "session/list":
            deleted.pop(entry.session, None)
        elif request := entry.request:
            sessions = objects(entry.result, "sessions")
            cwd = as_string(request.params, "cwd").rstrip("/")
            if cwd and sessions:  # a list that is always empty shows no filter
                folders = [as_string(session, "cwd").rstrip("/") for session in sessions]
                others = [folder for folder in folders if folder != cwd]
                detail = f"Asked for sessions in {quote(cwd)}, the agent listed one in {quote(others[:1])}."
                yield judged("list.filter", not others, detail, request, entry)
            for session in sessions:
                gone = deleted.get(as_string(session, "sessionId"))
                if gone and gone.index < request.index:
                    yield failed("delete.removes", "A deleted session is still listed.", gone.request, entry)
