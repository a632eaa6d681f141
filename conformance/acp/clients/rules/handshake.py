"""`initialize`, and signing in."""

from collections.abc import Iterator

from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.shapes import advertised
from conformance.acp.traffic import Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, as_object, as_string, objects

_OPENING = ("session/new", "session/load", "authenticate", "auth/login")


def version_spoken(initialize: TrafficEntry) -> int:
    """The version in which a client wrote its `initialize`, whatever number it gave."""
    params = initialize.params
    asked = params.get("protocolVersion")
    has_form_of_1 = params.keys() & {"clientInfo", "clientCapabilities"} and not params.keys() & {
        "info",
        "capabilities",
    }
    return 2 if type(asked) is int and asked >= 2 and not has_form_of_1 else 1


def version_of_client(traffic: Traffic) -> int:
    """The version by which the client of a connection is judged."""
    greetings = list(traffic.calls("initialize"))
    if not greetings:
        return 2 if any(traffic.updates("state_update")) else 1
    last = greetings[-1]
    has_stepped_down = last.response and last.response.result.get("protocolVersion") == 1
    return 1 if has_stepped_down else version_spoken(last)


def calls_of_client(traffic: Traffic) -> Iterator[TrafficEntry]:
    """The client's requests and notifications."""
    return traffic.sent_by("client", "request", "notification")


def starts_without_greeting(traffic: Traffic) -> bool:
    """Whether the connection is there from its start, and that is no `initialize`. A log may begin anywhere."""
    first = next(calls_of_client(traffic), None)
    if not first or first.method == "initialize":
        return False
    return any(traffic.calls("initialize")) or (first.method in _OPENING and first.body.get("id") in (0, 1, "0", "1"))


def with_offer(traffic: Traffic) -> Iterator[tuple[TrafficEntry, JsonObject]]:
    """Each call of the client's for which it is known what the agent had said in `initialize`, and that result."""
    offer: JsonObject | None = {} if starts_without_greeting(traffic) else None
    for entry in traffic.entries:
        if entry.method == "initialize":
            offer = entry.result if entry.kind == "response" and entry.error is None else None
        elif offer is not None and entry.sender == "client" and entry.kind in ("request", "notification"):
            yield entry, offer


def order(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`initialize.first`: nothing is sent before `initialize`, nor before its answer."""
    greeting = None
    for entry in calls_of_client(traffic):
        if entry.method == "initialize":
            greeting = entry
        elif greeting is None:
            if starts_without_greeting(traffic):
                yield _too_early(entry)
            return
        elif not entry.method.startswith("$/"):
            is_answered = greeting.response and greeting.response.index < entry.index
            detail = f"{quote(entry.method)} was sent before `initialize` was answered."
            yield judged("client.initialize.first", is_answered, detail, greeting, entry)


def any_greeting(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`initialize.first`, for a connection that is known to be there from its start."""
    first = next(calls_of_client(traffic), None)
    if first and first.method != "initialize" and not starts_without_greeting(traffic):
        yield _too_early(first)


def _too_early(entry: TrafficEntry) -> Finding:
    return failed("client.initialize.first", f"{quote(entry.method)} was sent with no `initialize` before it.", entry)


def introduction(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`initialize.version`, `.info`, `.capabilities`: the client says what it speaks, what it is and what it can do."""
    for entry in traffic.calls("initialize"):
        if entry.sender != "client" or version_spoken(entry) != version:
            continue
        key = "clientInfo" if version == 1 else "info"
        info = as_object(entry.params, key)
        yield judged(
            "client.initialize.info", as_string(info, "name"), f"`initialize` has no `{key}` with a name.", entry
        )
        if version == 1:
            is_stated = "clientCapabilities" in entry.params
            yield judged(
                "client.initialize.capabilities", is_stated, "`initialize` has no `clientCapabilities`.", entry
            )
            asked = entry.params.get("protocolVersion")
            detail = f"The client asks for version {quote(asked)}, but writes the `initialize` of version 1."
            yield judged("client.initialize.version", asked == 1, detail, entry)


def unsupported_version(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`initialize.unsupported`: the client does not go on when the agent picks a version above its latest."""
    for answer in traffic.results("initialize"):
        chosen = answer.result.get("protocolVersion")
        asked = answer.request.params.get("protocolVersion") if answer.request else None
        if type(chosen) is not int or type(asked) is not int or chosen <= max(asked, 1):
            continue
        later = next((entry for entry in calls_of_client(traffic) if entry.index > answer.index), None)
        if later and later.method != "initialize":
            detail = f"The client asked for version {asked}, was given {chosen}, and went on to {quote(later.method)}."
            yield failed("client.initialize.unsupported", detail, answer, later)
            return


def terminal_requirement(client_capabilities: JsonObject) -> str:
    """The id under which passing on a terminal method falls. If it was not asked for, the agent erred first."""
    return (
        "client.auth.terminal" if advertised(client_capabilities, "auth.terminal") else "client.auth.unasked-terminal"
    )


def signing_in(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`auth.method`, `auth.terminal`: the client signs in only with a listed method that the agent handles itself."""
    key = "id" if version == 1 else "methodId"
    for entry, offer in with_offer(traffic):
        methods = {as_string(method, key): method for method in objects(offer, "authMethods")}
        if entry.method == ("authenticate" if version == 1 else "auth/login"):
            id = as_string(entry.params, "methodId")
            yield judged("client.auth.method", id in methods, f"The agent did not list the method {quote(id)}.", entry)
            if as_string(methods.get(id), "type") == "terminal":
                detail = f"{entry.method} names {quote(id)}, which is of the type `terminal`."
                yield failed(terminal_requirement(entry.client_capabilities), detail, entry)
        elif entry.method == "auth/logout" and version == 2:
            yield judged(
                "client.auth.method", methods, "The client signed out of an agent that lists no method.", entry
            )
        elif entry.method == "session/new" and not methods:
            yield passed("client.auth.method")
