"""What a suite finds. Every report is made from these objects."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Level = Literal["must", "should", "data-loss", "info"]
Status = Literal["pass", "fail", "not-applicable", "not-exercised"]
Verdict = Literal["pass", "fail", "incomplete"]
Outcome = Literal["passed", "failed", "warned", "known", "not exercised", "not applicable"]

EXIT_CODES: Mapping[Verdict, int] = {"pass": 0, "fail": 1, "incomplete": 2}


@dataclass(frozen=True, slots=True)
class SequenceMessage:
    """One arrow of a sequence view. With the same party at both ends it is a note on that party."""

    sender: str
    receiver: str
    label: str
    body: Any = None
    line: int | None = None
    marked: bool = False
    """Whether this message shows the fault."""


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    id: str
    status: Status
    level: Level = "must"
    detail: str = ""
    title: str = ""
    group: str = ""
    """The row of the summary table that counts this result."""
    link: str = ""
    remedy: str = ""
    known: bool = False
    """A failure that the user has accepted. It does not decide the verdict."""
    essential: bool = True
    """Whether the verdict is incomplete if this was not exercised."""
    scenario: str = ""
    """Where the fault was seen."""
    diff: str = ""
    """Lines that start with `-` (expected), `+` (found) or a space."""
    stderr: str = ""
    messages: Sequence[SequenceMessage] = ()
    seconds: float = 0.0

    @property
    def verdict(self) -> Verdict:
        if self.status == "not-exercised" and self.essential and not self.known:
            return "incomplete"
        return "fail" if self.status == "fail" and self.level in ("must", "data-loss") and not self.known else "pass"

    @property
    def outcome(self) -> Outcome:
        match self.status:
            case "pass":
                return "passed"
            case "fail":
                return "known" if self.known else "failed" if self.verdict == "fail" else "warned"
            case "not-exercised":
                return "not exercised"
            case "not-applicable":
                return "not applicable"


@dataclass(frozen=True, kw_only=True)
class Report:
    title: str
    results: Sequence[CaseResult]
    facts: Mapping[str, str] = field(default_factory=dict)
    """What was checked and how, such as the engine."""
    seconds: float = 0.0

    @property
    def verdict(self) -> Verdict:
        verdicts = {result.verdict for result in self.results}
        return "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "incomplete"

    @property
    def failures(self) -> list[CaseResult]:
        """Those that decide the verdict come first."""
        return sorted((r for r in self.results if r.status == "fail"), key=lambda r: r.verdict != "fail")

    @property
    def totals(self) -> dict[Outcome, int]:
        counts = Counter(result.outcome for result in self.results)
        order: tuple[Outcome, ...] = ("passed", "failed", "warned", "known", "not exercised", "not applicable")
        return {outcome: counts[outcome] for outcome in order if counts[outcome] or outcome in order[:2]}

    @property
    def groups(self) -> dict[str, Counter[Outcome]]:
        groups: dict[str, Counter[Outcome]] = {}
        for result in self.results:
            groups.setdefault(result.group, Counter())[result.outcome] += 1
        return groups
