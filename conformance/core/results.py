"""What a suite finds. Every report is made from these objects."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, Literal

Level = Literal["must", "should", "data-loss", "info"]
Status = Literal["pass", "fail", "not-applicable", "not-exercised"]
Verdict = Literal["pass", "fail", "incomplete"]
Outcome = Literal["passed", "failed", "warned", "known", "not exercised", "not applicable"]

EXIT_CODES: Mapping[Verdict, int] = {"pass": 0, "fail": 1, "incomplete": 2}
_BY_SEVERITY: Sequence[Level] = ("must", "data-loss", "should", "info")


@dataclass(frozen=True, slots=True)
class ProgressStep:
    """How far a suite has got with work that comes before its cases, such as scenarios."""

    done: int
    total: int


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


@dataclass(frozen=True)
class MessageCounts:
    """How closely the messages of a transcript are checked. Each message is counted once."""

    as_recorded: int = 0
    """Compared exactly, but for generated ids and paths."""
    corrected: int = 0
    """Compared with an exact value that was worked out from the recording."""
    waived: int = 0
    """Dropped, or matched by a pattern in whole or in part."""
    rules_only: int = 0
    """Not compared, but checked against the protocol's rules."""

    def labelled(self) -> dict[str, int]:
        """Each count under the words that the reports use for it."""
        return dict(zip(("as recorded", "corrected", "waived", "rules only"), astuple(self), strict=True))

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {label}" for label, count in self.labelled().items())


def total_of(counts: Iterable[MessageCounts]) -> MessageCounts:
    """The sum of several counts."""
    return MessageCounts(*map(sum, zip(*map(astuple, counts), strict=True)))


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    """The outcome of one case or requirement, with what a reader needs to understand a failure."""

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
    compared: MessageCounts | None = None
    """None unless the case replays a transcript."""
    seconds: float = 0.0

    @property
    def verdict(self) -> Verdict:
        """What this result alone would make of the run's verdict."""
        if self.known:
            return "pass"
        if self.status == "not-exercised" and self.essential:
            return "incomplete"
        return "fail" if self.status == "fail" and self.level in ("must", "data-loss") else "pass"

    @property
    def outcome(self) -> Outcome:
        """The status in the reports' words, which tell the kinds of failure apart."""
        match self.status:
            case "pass":
                return "passed"
            case "fail" if self.known:
                return "known"
            case "fail":
                return "failed" if self.verdict == "fail" else "warned"
            case "not-exercised":
                return "not exercised"
            case "not-applicable":
                return "not applicable"


@dataclass(frozen=True, kw_only=True)
class Report:
    """The results of one run of a suite."""

    title: str
    results: Sequence[CaseResult]
    facts: Mapping[str, str] = field(default_factory=dict)
    """What was checked and how, such as the engine."""
    seconds: float = 0.0

    @property
    def verdict(self) -> Verdict:
        """`fail` if any result fails, `pass` if all pass and something was exercised, and otherwise `incomplete`."""
        verdicts = {result.verdict for result in self.results}
        if "fail" in verdicts:
            return "fail"
        return "pass" if verdicts == {"pass"} and self.has_evidence else "incomplete"

    @property
    def has_evidence(self) -> bool:
        """Whether anything was put to the test."""
        return any(result.status in ("pass", "fail") for result in self.results)

    @property
    def failures(self) -> list[CaseResult]:
        """The most severe first, and known ones last."""
        failures = [result for result in self.results if result.status == "fail"]
        return sorted(failures, key=lambda result: (result.known, _BY_SEVERITY.index(result.level)))

    @property
    def totals(self) -> dict[Outcome, int]:
        """How many results had each outcome. Only `passed` and `failed` are listed when they are 0."""
        counts = Counter(result.outcome for result in self.results)
        order: tuple[Outcome, ...] = ("passed", "failed", "warned", "known", "not exercised", "not applicable")
        return {outcome: counts[outcome] for outcome in order if counts[outcome] or outcome in order[:2]}

    @property
    def groups(self) -> dict[str, Counter[Outcome]]:
        """The outcomes of each group, in the order in which the groups first appear."""
        groups: dict[str, Counter[Outcome]] = {}
        for result in self.results:
            groups.setdefault(result.group, Counter())[result.outcome] += 1
        return groups

    @property
    def compared(self) -> MessageCounts | None:
        """The message counts of all cases together, or None if no case replays a transcript."""
        counts = [result.compared for result in self.results if result.compared]
        return total_of(counts) if counts else None

    @property
    def compared_by_group(self) -> dict[str, MessageCounts]:
        """The message counts of each group that has any."""
        groups: dict[str, list[MessageCounts]] = {}
        for result in self.results:
            if result.compared:
                groups.setdefault(result.group, []).append(result.compared)
        return {group: total_of(counts) for group, counts in groups.items()}
