"""How a call that awaits approval is shown: whole and exact. A diff is no substitute, as it leaves things out."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from harness._util.codec import dumps_text
from harness._util.json_values import as_object
from harness.agent.parts import ToolCallPart
from harness.terminal import exact_line
from mock_sandbox.conversation.tool_data import edits_in, title_of

_PLAIN_NAME = re.compile(r"[\w.-]+")


def heading(call: ToolCallPart) -> str:
    """The line that names the tool."""
    return f"? {exact_line(call.tool_name)} needs approval"


def fields(call: ToolCallPart) -> Iterator[str]:
    """The text of each field, with invisible characters spelled out."""
    for name, value in _named_values(call):
        label = exact_line(name if _PLAIN_NAME.fullmatch(name) else dumps_text(name))
        text = value if isinstance(value, str) else dumps_text(value)
        lines = [exact_line(line) for line in text.split("\n")]
        if len(lines) == 1:
            yield f"  {label}: {lines[0]}"
        else:
            # The margin keeps a line of a value from passing for another field.
            yield "\n    | ".join([f"  {label}:", *lines])


def _named_values(call: ToolCallPart) -> list[tuple[str, Any]]:
    """The input, and what an ACP agent tells of the call only beside it."""
    if call.input in (None, {}):
        return list(as_object(call.provider_metadata, "acp").items())
    named = list(call.input.items()) if isinstance(call.input, Mapping) else [("input", call.input)]
    shown = [value for _, value in named]
    title = title_of(call)
    if title and title not in shown:
        named.append(("title", title))
    for path, old, new in dict.fromkeys(edits_in(call.provider_metadata)):
        names_path = any(path == value or path.endswith(f"/{value}") for value in shown)  # it may be shortened
        if new not in shown or not names_path:
            named += [("changes", path), ("from", old), ("to", new)]
    return named
