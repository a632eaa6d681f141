"""How a rule case states what it expects."""

from typing import Any

from conformance.bridge.compare.diff import diff_of, leaves
from harness.errors import HarnessError


class RuleBrokenError(HarnessError):
    """The party under test did not keep the rule. `diff` shows how, if values were compared."""

    def __init__(self, problem: str, diff: str = "") -> None:
        super().__init__(problem)
        self.diff = diff


def expect(found: Any, expected: Any, what: str) -> None:
    """Raise `RuleBrokenError`, which names `what` was looked at, unless the two JSON values match."""
    if any(leaves(expected, found)):
        raise RuleBrokenError(f"Wrong: {what}.", diff_of(expected, found))
