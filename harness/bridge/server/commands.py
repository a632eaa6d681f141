"""Reading the host's commands (BR-19, BX-10)."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from harness._util import codec
from harness.errors import LimitError, ProtocolError

if TYPE_CHECKING:
    from harness.protocol.frames import Command

_Fields = dict[str, tuple[type, ...]]

# Each command's required fields, then its optional ones.
_SHAPES: dict[str, tuple[_Fields, _Fields]] = {
    "start": (
        {"prompt": (str, list)},
        {
            "tools": (list,),
            "model": (str,),
            "permissionMode": (str,),
            "builtinToolFiltering": (dict,),
            "responseFormat": (dict,),
            "debug": (dict,),
            "turnNote": (dict,),
            "attachments": (list,),
            "compact": (dict,),
            "askAbout": (list,),
        },
    ),
    "tool-result": ({"toolCallId": (str,)}, {"isError": (bool,)}),
    "tool-approval-response": ({"approvalId": (str,), "approved": (bool,)}, {"reason": (str,)}),
    "user-message": ({"text": (str,)}, {"messageId": (str,)}),
    "resume": ({"lastSeenEventId": (int,)}, {}),
    "host-note": ({"number": (int,), "note": (dict,)}, {}),
    "status": ({"request": (int,)}, {}),
    "follow": ({"turnId": (str,), "lastSeenEventId": (int,)}, {}),
}
_PERMISSION_MODES = (None, "allow-reads", "allow-edits", "allow-all")


def read_command(data: bytes) -> Command:
    """Parse and check one command. One of an unknown type passes unchecked. Raises `ProtocolError`."""
    try:
        command = codec.loads(data)
    except (ValueError, LimitError) as error:
        raise ProtocolError(f"protocol parse error: {error}") from None
    if not isinstance(command, dict) or not isinstance(command.get("type"), str):
        raise ProtocolError("protocol parse error: a command must be an object with a type")
    kind = command["type"]
    required, optional = _SHAPES.get(kind, ({}, {}))
    for name, types in (required | optional).items():
        value = command.get(name)
        if value is None and name in optional:
            continue
        if type(value) not in types:
            raise ProtocolError(f"invalid {kind} command: {name} is missing or has the wrong type")
    if kind == "start" and command.get("permissionMode") not in _PERMISSION_MODES:
        raise ProtocolError(f"invalid start command: unknown permissionMode {command['permissionMode']!r}")
    return cast("Command", command)
