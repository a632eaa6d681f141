"""How a client opens, reopens, lists and configures sessions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from conformance.acp.clients.rules.handshake import starts_without_greeting
from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.shapes import advertised
from conformance.acp.traffic import LOAD, PROMPT, RESUME, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import as_string, objects

_REPEATS_OF_LAST_PAGE = 2  # one may be a refresh


def known_ids(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`session.known`: a prompt names a session that the agent has opened, or spoken of, on this connection."""
    if not any(traffic.calls("initialize")) and not starts_without_greeting(traffic):
        return
    known = set()
    for entry in traffic.entries:
        if entry.kind == "response" and entry.error is None and entry.method in (LOAD, RESUME):
            known.add(entry.session)
        elif entry.sender == "agent" and entry.kind == "response":
            known.add(as_string(entry.result, "sessionId"))
        elif entry.sender == "agent":
            known |= {entry.session, as_string(entry.update, "sessionId")}
        elif entry.method == PROMPT and entry.kind == "request":
            detail = f"The session {quote(entry.session)} had not been opened on this connection."
            yield judged("client.session.known", entry.session and entry.session in known, detail, entry)


def reopening(connections: Sequence[Traffic]) -> Iterator[Finding]:
    """`load.system-prompt`, `resume.cwd`: a session is reopened as it was made, on whichever connection that was."""
    made: dict[str, TrafficEntry] = {}
    for traffic in connections:
        for entry in traffic.calls("session/new", LOAD, RESUME):
            if entry.method == "session/new":
                if entry.response and entry.response.session:
                    made[entry.response.session] = entry
            elif entry.session in made:
                yield from (replace(each, traffic=traffic) for each in _compare(made[entry.session], entry))


def _compare(new: TrafficEntry, again: TrafficEntry) -> Iterator[Finding]:
    if first := new.params.get("systemPrompt"):
        later = again.params.get("systemPrompt")
        detail = f"The session was made with the system prompt {quote(first)}, but {again.method} has {quote(later)}."
        yield judged("client.load.system-prompt", first == later, detail, again)
    first, later = (as_string(entry.params, "cwd").rstrip("/\\") for entry in (new, again))
    yield judged("client.resume.cwd", first == later, f"The session is in {quote(first)}, not {quote(later)}.", again)


def cursors(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`list.cursor`: each cursor is one that the agent gave, and the last page is not asked for over and over."""
    if not any(traffic.calls("initialize")):
        return
    given = set()
    last_cursor, repeats = None, 0
    for entry in traffic.entries:
        if entry.method != "session/list":
            continue
        if entry.kind == "response":
            if next_cursor := as_string(entry.result, "nextCursor"):
                given.add(next_cursor)
                last_cursor = None
            elif entry.request and entry.error is None:
                last_cursor = entry.request.params.get("cursor")
        elif (cursor := entry.params.get("cursor")) is None:
            repeats = 0
        elif not isinstance(cursor, str) or cursor not in given:
            yield failed("client.list.cursor", f"The agent never gave the cursor {quote(cursor)}.", entry)
        elif cursor == last_cursor and (repeats := repeats + 1) >= _REPEATS_OF_LAST_PAGE:
            yield failed("client.list.cursor", "The client asks again and again for the last page.", entry)
        else:
            yield passed("client.list.cursor")


def mode_changes(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`config.over-modes`: given both, a client that knows config options sets the mode through them."""
    mode_options = {
        entry.session: as_string(option, "id")
        for entry in traffic.results("session/new", LOAD, RESUME)
        for option in objects(entry.result, "configOptions")
        if option.get("category") == "mode"
    }
    uses_options = any(traffic.calls("session/set_config_option"))
    for entry in traffic.calls("session/set_mode", "session/set_config_option"):
        if entry.session not in mode_options:
            continue
        if entry.method != "session/set_mode":
            if entry.params.get("configId") == mode_options[entry.session]:
                yield passed("client.config.over-modes")
        elif uses_options or advertised(entry.client_capabilities, "session.configOptions"):
            detail = (
                f"The client knows config options, and was offered the mode as {quote(mode_options[entry.session])}."
            )
            yield failed("client.config.over-modes", detail, entry)
