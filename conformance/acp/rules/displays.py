"""In ACP v2: what an agent gives a client to display, which is its terminals, diffs and commands."""

import re
from collections import defaultdict
from collections.abc import Iterator

from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.patches import TERMINAL_UPDATES, ObservedTerminal, decoded, terminal_data, terminals
from conformance.acp.rules.tools import content_in
from conformance.acp.shapes import advertised
from conformance.acp.traffic import PROMPT, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, as_string, dig, objects

_SECTION = re.compile(r"^diff --git ", re.MULTILINE)
_PATH_LINE = re.compile(r"^(---|\+\+\+|(?:rename|copy) (?:from|to)) ([^\t\r\n]*)", re.MULTILINE)
_NO_FILE = "/dev/null"


def own_terminals(traffic: Traffic) -> Iterator[Finding]:
    """`terminal.known`, `.encoding`, `.unique-id`, `tool.cancel-withdrawn`: a terminal can be shown as it is sent."""
    updates: dict[str, list[TrafficEntry]] = defaultdict(list)
    for entry in traffic.updates(*TERMINAL_UPDATES):
        updates[entry.session].append(entry)
        if data := terminal_data(entry):
            yield judged("terminal.encoding", decoded(data) is not None, f"Not base64: {quote(data)}", entry)
    shown = {session: terminals(entries) for session, entries in updates.items()}
    for of_session in shown.values():
        if len(of_session) > 1:
            yield passed("terminal.unique-id")
        for terminal in of_session.values():
            yield from _life_cycle(terminal)
    for entry in traffic.sent_by("agent", "notification", "request"):
        # The terminal may be reported after the call that shows it, and a replay need not have kept it.
        if entry.during and entry.during.method == PROMPT and entry.during.ending:
            for id in (as_string(item, "terminalId") for item in content_in(entry, "terminal")):
                detail = f"The terminal {quote(id)} is shown in a tool call, but never reported."
                yield judged("terminal.known", id in shown.get(entry.session, ()), detail, entry)


def _life_cycle(terminal: ObservedTerminal) -> Iterator[Finding]:
    command = ""
    exit = None
    for entry in terminal.entries:
        given = as_string(entry.update, "command")
        if exit and command and given and given != command and entry.during is not None:
            detail = f"The terminal {quote(terminal.id)} ran {quote(command)}, exited, and now runs {quote(given)}."
            yield failed("terminal.unique-id", detail, exit, entry)
        command = given or command
        if entry.update.get("exitStatus") is not None:
            exit = entry
    if exit and any(advertised(entry.update, "capabilities.cancel") for entry in terminal.entries):
        detail = f"The terminal {quote(terminal.id)} has exited, and still advertises `cancel`."
        yield judged("tool.cancel-withdrawn", not advertised(terminal.fields, "capabilities.cancel"), detail, exit)


def diffs(traffic: Traffic) -> Iterator[Finding]:
    """`diff.patch`: a patch in Git's format agrees with the list of changes."""
    for entry in traffic.sent_by("agent", "notification", "request"):
        for diff in content_in(entry, "diff"):
            if dig(diff, "patch", "format") == "git_patch":
                fault = _patch_fault(as_string(diff, "patch", "text"), objects(diff, "changes"))
                yield judged("diff.patch", not fault, fault, entry)


def _patch_fault(text: str, changes: list[JsonObject]) -> str:
    before, *sections = _SECTION.split(text)
    if before.strip() or not sections:
        return f"The patch does not start with `diff --git`: {quote(text)}"
    operations = {as_string(change, "oldPath"): "" for change in changes}
    operations |= {as_string(change, "path"): as_string(change, "operation") for change in changes}
    operations.pop("", None)
    for section in sections:
        header = section.partition("\n@@")[0]
        pair = header.partition("\n")[0].strip()
        splits = ((pair[: space.start()], pair[space.end() :]) for space in re.finditer(" ", pair[:10_000]))
        if not any(_unquoted(old) in operations and _unquoted(new) in operations for old, new in splits):
            return f"The patch is of {quote(pair)}, and `changes` names {quote(list(operations))}."
        named = {label: _unquoted(path) for label, path in _PATH_LINE.findall(header)}
        for path in named.values():
            if path != _NO_FILE and path not in operations:
                return f"The patch names {quote(path)}, and `changes` names {quote(list(operations))}."
        for missing, other, operation in (("---", "+++", "add"), ("+++", "---", "delete")):
            claimed = operations.get(named.get(other, ""))
            if named.get(missing) == _NO_FILE and claimed in {"add", "delete", "modify"} - {operation}:
                return f"By the patch, the operation on {quote(named[other])} is {operation}, and not {claimed}."
    return ""


def _unquoted(path: str) -> str:
    """Undo the quoting that Git gives a path with unusual characters."""
    if not path.startswith('"') or not path.endswith('"'):
        return path
    escapes = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))

    def byte(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes([int(code, 8) if len(code) == 3 else escapes.get(code[0], code[0])])

    return re.sub(rb"\\([0-3][0-7]{2}|.)", byte, path[1:-1].encode(errors="replace")).decode(errors="replace")


def commands(traffic: Traffic) -> Iterator[Finding]:
    """`command.names`: each command can be typed after a slash, and means one thing."""
    for entry in traffic.sent_by("agent", "notification", "response"):
        seen = set()
        for command in objects(entry.update or entry.result, "availableCommands"):
            name = as_string(command, "name")
            if name in seen:
                yield failed("command.names", f"Two commands have the name {quote(name)}.", entry)
            has_slash = command.get("type") == "command" and name.startswith("/")
            detail = f"The name {quote(name)} has white space, or a slash in front."
            yield judged("command.names", not has_slash and not re.search(r"\s", name), detail, entry)
            seen.add(name)
