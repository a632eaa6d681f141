"""The facts in a Deep Agents tool result, which the JavaScript and Python runtimes put in different words.

Text in a form that is not known here is left as it is, and so must match exactly.
"""

import ast
import posixpath
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from conformance.bridge.compare.error_causes import meaning
from conformance.bridge.transcript.format import WORK_DIR
from conformance.core.json_text import parsed
from harness._util.json_values import JsonObject, as_object

_FAILURE = re.compile(r"Error\b|Cannot write to |Invalid regex")
_NEVER_RAN = re.compile(
    r"Error: \S+ is not a valid tool|Error invoking tool |The call was cancelled before it had a result"
    r"|Tool call \S+ with id \S+ (was cancelled|did not complete) - "
)
_NOTHING_FOUND = re.compile(r"No (files|matches) found")
_EMPTY_FILE = "System reminder: File exists but has empty contents"


class ToolFacts(dict[str, Any]):
    """The data of a tool result, without its wording."""


def text_of(content: Any) -> Any:
    """The text of a result that is a string or text blocks. Any other comes back as it is."""
    if isinstance(content, list) and all(isinstance(item, dict) and item.get("type") == "text" for item in content):
        return "".join(str(item.get("text")) for item in content)
    return content


def tells_of_failure(native_name: str, content: Any) -> bool:
    """Whether the result of this built-in tool says that the call failed. A command that ran has not failed."""
    text = text_of(content)
    if not isinstance(text, str) or _command(text, {}):
        return False
    return bool(_NEVER_RAN.match(text) or (native_name in _READERS and _FAILURE.match(text)))


def facts_of(native_name: str, tool_input: Any, content: Any) -> Any:
    """What to compare of a built-in tool's result: the meaning of a failure, its data, or else its text."""
    text = text_of(content)
    if tells_of_failure(native_name, text):
        return meaning(text)
    if not isinstance(text, str) or native_name not in _READERS:
        return text
    facts = _READERS[native_name](text, as_object(tool_input))
    return ToolFacts(facts) if facts else text


def _read(text: str, tool_input: JsonObject) -> JsonObject | None:
    if text.endswith(_EMPTY_FILE) or not text:
        return {"lines": []}
    if python := re.fullmatch(r"@@ lines (\d+)-\d+[^\n]* @@\n?(.*)", text, re.DOTALL):
        return {"from": int(python[1]), "lines": python[2].rstrip("\n").split("\n")}
    rows = [re.fullmatch(r" *(\d+)(\.\d+)?\t(.*)", row, re.DOTALL) for row in text.split("\n")]
    numbered = [row for row in rows if row]
    first = int(numbered[0][1]) if numbered else 0
    starts = [int(row[1]) for row in numbered if not row[2]]
    if len(numbered) < len(rows) or starts != list(range(first, first + len(starts))):
        return None
    whole = "".join(row[3] if row[2] else f"\n{row[3]}" for row in numbered)  # a long line is cut into numbered pieces
    return {"from": first, "lines": whole[1:].rstrip("\n").split("\n")}


def _write(text: str, tool_input: JsonObject) -> JsonObject | None:
    said = re.fullmatch(r"Successfully wrote to '(.*)'|Updated file (.*)", text)
    return {"wrote": _absolute(said[1] or said[2], {})} if said else None


def _edit(text: str, tool_input: JsonObject) -> JsonObject | None:
    said = re.fullmatch(r"Successfully replaced (\d+) (?:occurrence\(s\)|instance\(s\) of the string) in '(.*)'", text)
    return {"replaced": int(said[1]), "in": _absolute(said[2], {})} if said else None


def _command(text: str, tool_input: JsonObject) -> JsonObject | None:
    said = re.fullmatch(r"(.*)\n\[Command (succeeded|failed) with exit code (-?\d+)\]", text, re.DOTALL)
    return {"output": said[1], "outcome": said[2], "exitCode": int(said[3])} if said else None


def _listing(text: str, tool_input: JsonObject) -> JsonObject:
    paths = [] if _NOTHING_FOUND.match(text) else _literal(text)
    if not isinstance(paths, list):
        paths = [re.sub(r" \((directory|\d+ bytes)\)$", "", row) for row in text.split("\n")]
    return {"paths": sorted(_absolute(str(path), tool_input) for path in paths)}


def _grep(text: str, tool_input: JsonObject) -> JsonObject | None:
    matches: dict[str, list[str]] = {}
    lines: list[str] = []
    if _NOTHING_FOUND.match(text):
        return {"matches": matches}
    for row in filter(None, text.split("\n")):
        if row.startswith("  "):
            lines.append(row[2:])
        elif row.endswith(":"):
            lines = matches.setdefault(_absolute(row[:-1], tool_input), [])
        else:
            return None
    return {"matches": matches}


def _todos(text: str, tool_input: JsonObject) -> JsonObject | None:
    said = re.fullmatch(r"Updated todo list to (.*)", text, re.DOTALL)
    return {"todos": _literal(said[1])} if said else None


def _literal(text: str) -> Any:
    """A value that was printed as JSON or by Python."""
    value = parsed(text)
    if isinstance(value, str) and text.startswith("["):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(text)
    return value


def _absolute(path: str, tool_input: JsonObject) -> str:
    joined = posixpath.join(WORK_DIR, str(tool_input.get("path") or ""), path)
    return posixpath.normpath(joined) + ("/" if path.endswith("/") else "")


_READERS: Mapping[str, Callable[[str, JsonObject], JsonObject | None]] = {
    "read_file": _read,
    "write_file": _write,
    "edit_file": _edit,
    "execute": _command,
    "ls": lambda text, tool_input: _listing(text, {}),  # its paths start at the work directory, and glob's at `path`
    "glob": _listing,
    "grep": _grep,
    "write_todos": _todos,
}
