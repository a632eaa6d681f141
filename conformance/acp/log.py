"""Reads and writes a log: one JSON object on each line, `{"dir": "agent>client", "msg": ...}`."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from conformance.acp.traffic import Party, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness import limits
from harness._util.codec import dumps, loads
from harness._util.json_values import JsonObject, as_string
from harness._util.redaction import Secrets
from harness.errors import LimitError, SettingsError

_HEADER = {"kind": "header", "version": 1, "saved_by": "harness check"}
_PARTIES: dict[str, Party] = {"client": "client", "agent": "agent", "model": "model"}
# The second pair lets the ACP part of a golden transcript be checked too.
_SENDERS: dict[str, Party] = {
    "client>agent": "client",
    "agent>client": "agent",
    "bridge>agent": "client",
    "agent>bridge": "agent",
}
_REST_OF_A_TRANSCRIPT = (
    "host>bridge",
    "bridge>host",
    "agent>mcp",
    "mcp>agent",
    "bridge>model",
    "model>bridge",
    "event",
)


def write_log(path: Path, connections: Iterable[Traffic], secrets: Secrets) -> None:
    """Save the traffic of a check, one connection after another. Raises `SettingsError` if that fails."""
    try:
        with path.open("wb") as file:
            file.write(dumps(_HEADER) + b"\n")
            for number, traffic in enumerate(connections, 1):
                for entry in traffic.entries:
                    file.write(dumps(secrets.hide(_record(entry, number))) + b"\n")
    except OSError as error:
        raise SettingsError(f"Cannot write {path}: {error.strerror}") from None


def _record(entry: TrafficEntry, connection: int) -> JsonObject:
    record: JsonObject = {"connection": connection, "scenario": entry.scenario}
    record["dir"] = f"{entry.sender}>{entry.receiver}"
    if entry.kind == "note":
        record["note"] = entry.method
    if entry.racing:
        record["racing"] = True
    return record | {"msg": entry.body}


def read_log(path: Path) -> list[Traffic]:
    """Read each connection in a log. Raises `SettingsError` if it is no log, and `LimitError` if it is too large."""
    connections: dict[str, Traffic] = defaultdict(Traffic)
    try:
        if path.stat().st_size > limits.FILE_BYTES:
            raise LimitError(f"{path} is larger than the limit of {limits.FILE_BYTES // limits.MIB} MiB")
        with path.open(encoding="utf-8-sig", newline="\n") as file:
            for number, line in enumerate(iter(lambda: file.readline(limits.LINE_BYTES + 1), ""), 1):
                if line.strip():
                    _add(connections, line, number, path)
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not encoded as UTF-8") from None
    if not connections:
        raise SettingsError(f'{path} holds no ACP traffic: no line has "dir": "client>agent" or "agent>client"')
    return list(connections.values())


def _add(connections: dict[str, Traffic], line: str, number: int, path: Path) -> None:
    try:
        if len(line) > limits.LINE_BYTES:
            raise LimitError(f"longer than the limit of {limits.LINE_BYTES // limits.MIB} MiB")
        record = loads(line)
    except LimitError as error:
        raise LimitError(f"{path}, line {number}: {error}") from None
    except ValueError as error:
        raise SettingsError(f"{path}, line {number}: not JSON ({error})") from None
    if as_string(record, "kind") == "header":
        return
    sender = _SENDERS.get(as_string(record, "dir"))
    if not as_string(record, "dir") or (sender and "msg" not in record):
        raise SettingsError(f'{path}, line {number}: expected an object with "dir" and "msg"')
    if sender or "note" in record:
        traffic = connections[quote(record.get("connection"))]
        traffic.begin_scenario(as_string(record, "scenario"))
        if sender and "note" not in record:
            traffic.set_racing(traffic.add(sender, record["msg"], line=number), record.get("racing") is True)
        else:
            _add_note(traffic, record)
    elif record["dir"] not in _REST_OF_A_TRANSCRIPT:
        raise SettingsError(
            f'{path}, line {number}: "dir" is {quote(record["dir"])}, not "client>agent" or "agent>client"'
        )


def _add_note(traffic: Traffic, record: JsonObject) -> None:
    sender, _, receiver = record["dir"].partition(">")
    if sender in _PARTIES and receiver in _PARTIES:
        traffic.note(_PARTIES[sender], _PARTIES[receiver], as_string(record, "note"), record.get("msg"))
