"""Reads a saved log: one JSON object on each line, `{"dir": "agent>client", "msg": ...}`."""

from pathlib import Path

from conformance.acp.traffic import Party, Traffic
from conformance.core.json_text import quote
from harness import limits
from harness._util.codec import loads
from harness._util.json_values import as_string
from harness.errors import LimitError, SettingsError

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


def read_log(path: Path) -> Traffic:
    """Read a log's ACP messages. Raises `SettingsError` if it is no log, and `LimitError` if it is too large."""
    traffic = Traffic()
    try:
        if path.stat().st_size > limits.FILE_BYTES:
            raise LimitError(f"{path} is larger than the limit of {limits.FILE_BYTES // limits.MIB} MiB")
        with path.open(encoding="utf-8-sig", newline="\n") as file:
            for number, line in enumerate(iter(lambda: file.readline(limits.LINE_BYTES + 1), ""), 1):
                if line.strip():
                    _add(traffic, line, number, path)
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not encoded as UTF-8") from None
    if not traffic.entries:
        raise SettingsError(f'{path} holds no ACP traffic: no line has "dir": "client>agent" or "agent>client"')
    return traffic


def _add(traffic: Traffic, line: str, number: int, path: Path) -> None:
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
    if sender:
        traffic.add(sender, record["msg"], line=number)
    elif record["dir"] not in _REST_OF_A_TRANSCRIPT:
        raise SettingsError(
            f'{path}, line {number}: "dir" is {quote(record["dir"])}, not "client>agent" or "agent>client"'
        )
