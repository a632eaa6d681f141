"""The diff between a recording and what is expected of us, as text to review."""

from conformance.bridge.compare.diff import ABSENT, Like, text_of_value
from conformance.bridge.compare.tool_results import ToolFacts
from conformance.bridge.replay.bridge.judge import Expectation
from conformance.bridge.replay.cases import host_accounts
from conformance.bridge.replay.corrected import count_messages
from harness._util import codec


def expectation_diff(recording):
    """`-` is what was recorded, `+` what is expected, and `~` what is compared of text in the runtime's own words."""
    rows = []
    for end, accounts in (("Bridge", Expectation(recording).accounts()), ("Host", host_accounts(recording))):
        rows += [f"# {end} end: {count_messages(accounts)}", ""]
        ruled = [str(one.recorded.number) for one in accounts if one.treatment == "rules_only"]
        if ruled:
            rows += [f"Left to the rules: lines {', '.join(ruled)}", ""]
        for account in accounts:
            if account.treatment in ("corrected", "waived"):
                rows += [_heading(account), *_changes(account), ""]
    return codec.mend("\n".join(rows))


def _heading(account):
    line = account.recorded or account.expected
    place = "line" if account.recorded else "added at line"
    treatment = f"moved and {account.treatment}" if account.moved else account.treatment
    cause = ", ".join(account.differences) or ("normalised" if account.compared else "not compared")
    return f"@@ {place} {line.number}, {line.dir} {line.as_message().label}: {treatment} ({cause})"


def _changes(account):
    recorded, expected = (_without_seq(line) for line in (account.recorded, account.expected))
    yield from _differing(recorded, expected, "")
    edited = [pattern for _, pattern in _normalised(expected, "")]
    for path, value in _normalised(account.compared, ""):
        if not any(value is pattern for pattern in edited):
            yield f"~ {path}: {text_of_value(value)}"


def _without_seq(line):
    return {key: value for key, value in line.msg.items() if key != "seq"} if line else ABSENT


def _differing(old, new, path):
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differing(old.get(key, ABSENT), new.get(key, ABSENT), f"{path}.{key}".removeprefix("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (one, other) in enumerate(zip(old, new, strict=True)):
            yield from _differing(one, other, f"{path}[{index}]")
    elif isinstance(old, list) and isinstance(new, list):
        yield from (f"- {path}[]: {text_of_value(item)}" for item in old if item not in new)
        yield from (f"+ {path}[]: {text_of_value(item)}" for item in new if item not in old)
    elif old != new:
        label = f"{path}: " if path else ""
        yield from (
            f"{sign} {label}{text_of_value(one)}" for sign, one in (("-", old), ("+", new)) if one is not ABSENT
        )


def _normalised(value, path):
    if isinstance(value, Like | ToolFacts):
        yield path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _normalised(item, f"{path}.{key}".removeprefix("."))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _normalised(item, f"{path}[{index}]")
