"""Shows a conversation to a person."""

import difflib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from harness.agent import parts
from harness.terminal import printable
from mock_sandbox.conversation import approvals
from mock_sandbox.conversation.tool_data import FileEdit, edits_in, edits_of_call, ending_of, subject_of, text_in

_FIRST_LINES = 4
_LAST_LINES = 8
_EDIT_LINES = 60
_PREVIEW_WIDTH = 200
_DIFF_CHARACTERS = 200_000  # difflib is quadratic at worst
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_PLAN_MARKS = {"completed": "x", "in_progress": ">"}


class View:
    """The agent's answer goes to stdout, and all else to stderr."""

    shortens = True
    """Whether a long list of changes starts as a summary."""

    def __init__(self) -> None:
        self._open_line: bool | None = None  # whether the unfinished line, if any, is on stderr
        self._diffed: set[str] = set()

    def part(self, part: parts.Part) -> None:
        """Show one part of the stream, if it is of interest to a person."""
        match part:
            case parts.DeltaPart():
                self._stream(part.text, is_reasoning=part.type == "reasoning-delta")
            case parts.ToolCallPart(tool_name="fileChange") | parts.ToolResultPart(tool_name="fileChange"):
                pass  # the call that made the change has been shown
            case parts.ToolCallPart():
                self._call(part)
            case parts.ToolResultPart():
                self._result(part)
            case parts.ToolErrorPart():
                self._preview(text_in(part.error) or "failed", fg="red")
                self._preview(ending_of(part.error, part.provider_metadata), fg="red")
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

    def approval_request(self, call: parts.ToolCallPart) -> None:
        """Show the whole of a call that is about to be approved."""
        self._line(approvals.heading(call), fg="yellow", bold=True)
        for field in approvals.fields(call):
            self._line(field)

    def change(self, name: str, kind: str, outcome: str, diff: Iterable[str]) -> None:
        """Show one changed path of the project, and what became of the change."""
        self._line(f"{kind} {name} ({outcome})", bold=True)
        self._diff(diff)

    def backup(self, directory: Path) -> None:
        """Say where the files lie that an apply replaced."""
        self.notice(f"What was replaced or deleted is saved in {directory}")

    def port(self, port: int, url: str) -> None:
        """Say where a port of the sandbox is reached."""
        self.notice(f"Port {port} is at {url}")

    def session(self, id: str, *, kept: bool, advice: str) -> None:
        """At the end, say how to go on with a session that was kept."""
        if kept:
            self.notice(advice)

    def notice(self, text: str) -> None:
        """Show a remark of the command's own."""
        self._line(text, dim=True)

    def error(self, error: Exception) -> None:
        """Show why a turn or the command failed."""
        self._line(f"Error: {error}", fg="red")

    def _call(self, call: parts.ToolCallPart) -> None:
        first_line, _, more = subject_of(call).partition("\n")
        self._line(f"* {call.tool_name} {_clipped(first_line)}{' …' if more else ''}", fg="cyan")
        self._show_edits(call.tool_call_id, edits_of_call(call))

    def _result(self, result: parts.ToolResultPart) -> None:
        if result.denied:
            self._preview("denied", fg="red")
        elif edits := list(edits_in(result.output)):
            self._show_edits(result.tool_call_id, edits)
        else:
            self._preview(text_in(result.output), dim=True)
            self._preview(ending_of(result.output, result.provider_metadata), fg="red")

    def _show_edits(self, call_id: str, edits: Iterable[FileEdit]) -> None:
        """Agents repeat an edit in a call's input, content and result. It is shown once."""
        if call_id in self._diffed:
            return
        for path, old, new in dict.fromkeys(edits):
            self._diffed.add(call_id)
            self._diff([f"in {path}", *_shortened(diff_lines(old, new), _EDIT_LINES, 0)])

    def _diff(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._line(f"  {line}", fg=_DIFF_COLOURS.get(line[:1]))

    def _preview(self, text: str, **style: Any) -> None:
        lines = text.strip("\n").split("\n") if text.strip() else []
        for line in _shortened(lines, _FIRST_LINES, _LAST_LINES):
            self._line(f"  {line}", **style)

    def _stream(self, text: str, *, is_reasoning: bool) -> None:
        if is_reasoning and self._open_line is None and not text.strip():
            return
        if self._open_line != is_reasoning:
            self._end_line()
        if is_reasoning:
            click.secho(printable(text), err=True, nl=False, dim=True, italic=True)
        else:
            sys.stdout.buffer.write(printable(text).encode())
            sys.stdout.buffer.flush()
        if text:
            self._open_line = None if text.endswith("\n") else is_reasoning

    def _line(self, text: str, **style: Any) -> None:
        self._end_line()
        click.secho(printable(text), err=True, **style)

    def _end_line(self) -> None:
        if self._open_line is not None:
            click.echo(err=self._open_line)
            self._open_line = None


def diff_lines(old: str, new: str) -> list[str]:
    """A unified diff without its two file headers."""
    if max(len(old), len(new)) > _DIFF_CHARACTERS or "\0" in old or "\0" in new:
        return ["(binary, or too long to show)"]
    return list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm=""))[2:]


def _shortened(lines: list[str], first: int, last: int) -> list[str]:
    left_out = len(lines) - first - last
    if left_out > 1:
        lines = [*lines[:first], f"… {left_out:,} more lines", *lines[first + left_out :]]
    return [_clipped(line) for line in lines]


def _clipped(line: str) -> str:
    """The end is kept too: that of a progress bar's one long line says how it went."""
    half = _PREVIEW_WIDTH // 2
    return line if len(line) <= _PREVIEW_WIDTH else f"{line[:half]}…{line[-half:]}"
