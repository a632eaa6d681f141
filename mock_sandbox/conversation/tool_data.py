"""Finds what is worth showing in a tool's input and output, which each agent shapes in its own way."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from harness._util.codec import dumps_text
from harness._util.json_values import as_object
from harness.agent.parts import ToolCallPart
from mock_sandbox.model.tools import role_of


class FileEdit(NamedTuple):
    """A text that replaces another in a file."""

    path: str
    old: str
    new: str


def title_of(call: ToolCallPart) -> str:
    """The title, which is all that some ACP agents tell of a call."""
    return str(as_object(call.provider_metadata, "acp").get("title", ""))


def subject_of(call: ToolCallPart) -> str:
    """What the call is about: its command, its path, its whole input or its title."""
    roles = _roles(call.input)
    if named := roles.get("command") or roles.get("path"):
        return named
    return dumps_text(call.input) if call.input else title_of(call)


def edits_of_call(call: ToolCallPart) -> list[FileEdit]:
    """The edits that a call announces. Writing a whole file counts as one."""
    edits = list(edits_in([call.input, call.provider_metadata]))
    roles = _roles(call.input)
    if not edits and roles.keys() >= {"path", "content"}:
        return [FileEdit(roles["path"], "", roles["content"])]
    return edits


def edits_in(value: Any) -> Iterator[FileEdit]:
    """Each edit in a tool's input or output, at any depth. ACP's `diff` content has this shape too."""
    roles = _roles(value)
    if roles.keys() >= {"path", "new"}:
        yield FileEdit(roles["path"], roles.get("old", ""), roles["new"])
    elif isinstance(value, Mapping):
        yield from edits_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from edits_in(item)


def text_in(output: Any) -> str:
    """The readable part of a tool's output."""
    if isinstance(output, list):
        return "\n".join(map(text_in, output))
    if not isinstance(output, Mapping):
        return "" if output is None else str(output)
    if not output or output.get("type") == "terminal":
        return ""
    for key in ("text", "content", "output", "formatted_output", "aggregated_output"):
        if output.get(key):
            return text_in(output[key])
    streams = [text_in(output[key]).rstrip("\n") for key in ("stdout", "stderr") if output.get(key)]
    return "\n".join(streams) or dumps_text(output)


def ending_of(output: Any, metadata: Any) -> str:
    """How a command failed, if the agent tells that beside its output. Otherwise empty."""
    for place in (as_object(output), as_object(output, "metadata"), as_object(metadata, "acp", "terminal")):
        for key in ("exit_code", "exitCode", "exit"):
            if type(place.get(key)) is int and place[key]:
                return f"Exit code: {place[key]}"
        if place.get("signal") and "output" in place:
            return f"Ended by signal {place['signal']}"
    return ""


def _roles(value: Any) -> dict[str | None, str]:
    """An object's strings, by what their names say that they are."""
    if not isinstance(value, Mapping):
        return {}
    return {role_of(name): item for name, item in value.items() if isinstance(item, str)}
