"""One result in words, for the terminal, pytest and JUnit."""

import re
from collections.abc import Mapping

from rich.text import Text

from conformance.core.results import CaseResult, Outcome, SequenceMessage
from harness._util import codec
from harness.terminal import printable

STYLES: Mapping[Outcome, str] = {
    "passed": "green",
    "failed": "red",
    "warned": "yellow",
    "known": "yellow",
    "not exercised": "magenta",
    "not applicable": "dim",
}
_DIFF_STYLES = {"-": "red", "+": "green"}
_MARKED_MESSAGES = 3
_STDERR_LINES = 20
_STACK = re.compile(r"^([ \t]+at .*\n)(?:[ \t]+at .*\n)+", re.MULTILINE)


def clip(text: str, width: int) -> str:
    """The text cut to `width` characters, with a note of how many are left out."""
    return text if len(text) <= width else f"{text[:width]}… ({len(text) - width:,} more characters)"


def stderr_rows(stderr: str) -> list[str]:
    """The end of a program's standard error. Node prints an error before its stack, so only a stack's top is kept."""
    short = _STACK.sub(r"\1", stderr)
    return [f"stderr: {clip(row, 300)}" for row in short.splitlines() if row.strip()][-_STDERR_LINES:]


def _heading(result: CaseResult) -> Text:
    return Text.assemble(
        (result.outcome.upper(), f"bold {STYLES[result.outcome]}"),
        (f" {printable(result.id)} ", "bold"),
        (f"[{result.level}] ", "dim"),
        printable(result.title),
        (printable(f" (in {result.scenario})") if result.scenario else "", "dim"),
    )


def explain(result: CaseResult) -> Text:
    """A heading, and then the result's detail, diff or marked messages, stderr and remedy."""
    rows = [(row, "") for row in result.detail.splitlines()]
    if result.diff:
        rows.append(("(- expected, + found)", "dim"))
        rows += [(row, _DIFF_STYLES.get(row[:1], "dim")) for row in result.diff.split("\n") if row]
    else:
        rows += [(_arrow(message), "cyan") for message in result.messages if message.marked][:_MARKED_MESSAGES]
    rows += [(row, "dim") for row in stderr_rows(result.stderr)]
    rows += [(row, "") for row in (result.remedy, result.link) if row]
    return Text("\n").join([_heading(result), *(Text(f"  {printable(clip(row, 2000))}", style) for row, style in rows)])


def _arrow(message: SequenceMessage) -> str:
    place = f"line {message.line}: " if message.line else ""
    body = message.label if message.body is None else clip(codec.dumps_text(message.body), 300)
    return f"{place}{message.sender} → {message.receiver}: {body}"
