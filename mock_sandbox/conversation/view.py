"""Shows a conversation: to a person, or as JSON lines to a program."""

import difflib
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from harness._util.codec import dumps_text
from harness.agent import parts
from harness.terminal import exact_line, printable
from mock_sandbox.model.tools import role_of

_PREVIEW_LINES = 8
_PREVIEW_WIDTH = 200
_DIFF_CHARACTERS = 200_000  # difflib is quadratic at worst
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_PLAIN_NAME = re.compile(r"[\w.-]+")
_PLAN_MARKS = {"completed": "x", "in_progress": ">"}
# JSON escapes the other control characters itself.
_C1_ESCAPES = {code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)}

_Edit = tuple[str, str, str]  # the path, the old text and the new


class View:
    """The agent's answer goes to stdout, and all else to stderr."""

    def __init__(self) -> None:
        self._open_line: bool | None = None  # whether the unfinished line, if any, is on stderr
        self._diffed: set[str] = set()

    def part(self, part: parts.Part) -> None:
        match part:
            case parts.DeltaPart():
                self._stream(part.text, aside=part.type == "reasoning-delta")
            case parts.ToolCallPart(tool_name="fileChange") | parts.ToolResultPart(tool_name="fileChange"):
                pass  # the call that made the change has been shown
            case parts.ToolCallPart():
                self._call(part)
            case parts.ToolResultPart():
                self._result(part)
            case parts.ToolErrorPart():
                self._preview(_text_in(part.error) or "failed", fg="red")
            case parts.PlanPart():
                for entry in part.entries:
                    self.notice(f"[{_PLAN_MARKS.get(entry.get('status', ''), ' ')}] {entry.get('content')}")
            case parts.FilePart():
                self.notice(f"({part.media_type}; --json gives its data)")
            case parts.SourcePart():
                self.notice(f"({part.url})")
            case parts.AbortPart():
                self.notice("Aborted.")
            case parts.FinishPart() if part.finish_reason in ("length", "content-filter"):
                self.notice(f"The answer was cut short: {part.raw_finish_reason or part.finish_reason}.")
            case parts.BlockPart() | parts.FinishPart():
                self._end_line()

    def request(self, call: parts.ToolCallPart) -> None:
        """Show the whole of what is about to be approved. A diff is no substitute, as it leaves things out."""
        self._line(f"? {exact_line(call.tool_name)} needs approval", fg="yellow", bold=True)
        for name, value in _fields_to_approve(call):
            label = exact_line(name if _PLAIN_NAME.fullmatch(name) else dumps_text(name))
            text = value if isinstance(value, str) else dumps_text(value)
            lines = [exact_line(line) for line in text.split("\n")]
            # The margin keeps a line of a value from passing for another field.
            self._line(f"  {label}: {lines[0]}" if len(lines) == 1 else "\n    | ".join([f"  {label}:", *lines]))

    def change(self, name: str, kind: str, outcome: str, diff: Iterable[str]) -> None:
        self._line(f"{kind} {name} ({outcome})", bold=True)
        self._diff(diff)

    def backup(self, directory: Path) -> None:
        self.notice(f"What was replaced or deleted is saved in {directory}")

    def session(self, id: str, *, kept: bool, advice: str) -> None:
        if kept:
            self.notice(advice)

    def notice(self, text: str) -> None:
        self._line(text, dim=True)

    def error(self, error: Exception) -> None:
        self._line(f"Error: {error}", fg="red")

    def _call(self, call: parts.ToolCallPart) -> None:
        roles = _roles(call.input)
        subject = roles.get("command") or roles.get("path") or (dumps_text(call.input) if call.input else _title(call))
        first, _, more = subject.partition("\n")
        self._line(f"* {call.tool_name} {_clipped(first)}{' …' if more else ''}", fg="cyan")
        written = [(roles["path"], "", roles["content"])] if roles.keys() >= {"path", "content"} else []
        self._show_edits(call.tool_call_id, [*_edits([call.input, call.provider_metadata])] or written)

    def _result(self, result: parts.ToolResultPart) -> None:
        if result.denied:
            self._preview("denied", fg="red")
        elif edits := list(_edits(result.output)):
            self._show_edits(result.tool_call_id, edits)
        else:
            self._preview(_text_in(result.output), dim=True)

    def _show_edits(self, call_id: str, edits: Iterable[_Edit]) -> None:
        """Agents repeat an edit in a call's input, content and result. It is shown once."""
        for path, old, new in () if call_id in self._diffed else dict.fromkeys(edits):
            self._diffed.add(call_id)
            self._diff([f"in {path}", *diff_lines(old, new)])

    def _diff(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._line(f"  {line}", fg=_DIFF_COLOURS.get(line[:1]))

    def _preview(self, text: str, **style: Any) -> None:
        lines = text.strip("\n").split("\n") if text.strip() else []
        for line in lines[:_PREVIEW_LINES]:
            self._line(f"  {_clipped(line)}", **style)
        if len(lines) > _PREVIEW_LINES:
            self._line(f"  … {len(lines) - _PREVIEW_LINES} more lines", **style)

    def _stream(self, text: str, *, aside: bool) -> None:
        if aside and self._open_line is None and not text.strip():
            return
        if self._open_line != aside:
            self._end_line()
        if aside:
            click.secho(printable(text), err=True, nl=False, dim=True, italic=True)
        else:
            sys.stdout.buffer.write(printable(text).encode())
            sys.stdout.buffer.flush()
        if text:
            self._open_line = None if text.endswith("\n") else aside

    def _line(self, text: str, **style: Any) -> None:
        self._end_line()
        click.secho(printable(text), err=True, **style)

    def _end_line(self) -> None:
        if self._open_line is not None:
            click.echo(err=self._open_line)
            self._open_line = None


class JsonView(View):
    """Stream parts in the AI SDK's shapes, and `project-change` and `session` lines of our own."""

    def __init__(self) -> None:
        super().__init__()
        self._backups: list[str] = []

    def part(self, part: parts.Part) -> None:
        if not isinstance(part, parts.ErrorPart):
            self._emit(part.to_wire())

    def change(self, name: str, kind: str, outcome: str, diff: Iterable[str]) -> None:
        self._emit({"type": "project-change", "path": name, "kind": kind, "outcome": outcome, "diff": "\n".join(diff)})

    def backup(self, directory: Path) -> None:
        self._backups.append(str(directory))

    def session(self, id: str, *, kept: bool, advice: str) -> None:
        self._emit({"type": "session", "id": id, "kept": kept, "backups": self._backups})

    def error(self, error: Exception) -> None:
        self._emit({"type": "error", "error": str(error)})
        super().error(error)

    def _emit(self, value: Mapping[str, Any]) -> None:
        line = dumps_text(value)
        sys.stdout.buffer.write(f"{line.translate(_C1_ESCAPES)}\n".encode())
        sys.stdout.buffer.flush()


def diff_lines(old: str, new: str) -> list[str]:
    """A unified diff without its two file headers."""
    if max(len(old), len(new)) > _DIFF_CHARACTERS or "\0" in old or "\0" in new:
        return ["(binary, or too long to show)"]
    return list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm=""))[2:]


def _title(call: parts.ToolCallPart) -> str:
    """All that some ACP agents tell of a call."""
    return str((call.provider_metadata or {}).get("acp", {}).get("title", ""))


def _fields_to_approve(call: parts.ToolCallPart) -> list[tuple[str, Any]]:
    """The input, and what an ACP agent tells of the call only beside it."""
    if call.input in (None, {}):
        return list((call.provider_metadata or {}).get("acp", {}).items())
    fields = list(call.input.items()) if isinstance(call.input, Mapping) else [("input", call.input)]
    values = [value for _, value in fields]
    if (title := _title(call)) and title not in values:
        fields.append(("title", title))
    for path, old, new in dict.fromkeys(_edits(call.provider_metadata)):
        names_path = any(path == value or path.endswith(f"/{value}") for value in values)  # it may be shortened
        if new not in values or not names_path:
            fields += [("changes", path), ("from", old), ("to", new)]
    return fields


def _roles(input: Any) -> dict[str | None, str]:
    items = input.items() if isinstance(input, Mapping) else ()
    return {role_of(name): value for name, value in items if isinstance(value, str)}


def _edits(value: Any) -> Iterator[_Edit]:
    """Each edit in a tool's input or output. ACP's `diff` content has this shape too."""
    roles = _roles(value)
    if roles.keys() >= {"path", "new"}:
        yield roles["path"], roles.get("old", ""), roles["new"]
    elif isinstance(value, Mapping | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _edits(inner)


def _text_in(output: Any) -> str:
    """The readable part of a tool's output, which each agent wraps in its own way."""
    if isinstance(output, list):
        return "\n".join(map(_text_in, output))
    if isinstance(output, Mapping) and output.get("type") == "terminal":
        return ""
    if isinstance(output, Mapping):
        wrapped = next((output[key] for key in ("text", "content", "output", "stdout") if output.get(key)), None)
        return _text_in(wrapped) if wrapped else dumps_text(output) if output else ""
    return "" if output is None else str(output)


def _clipped(line: str) -> str:
    return line if len(line) <= _PREVIEW_WIDTH else f"{line[:_PREVIEW_WIDTH]}…"
