"""What the suites behind `harness check` share, and the one for a saved log."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from os import PathLike
from pathlib import Path

from conformance.acp.catalogue import checkable
from conformance.acp.findings import Finding
from conformance.acp.known import STALE, KnownFailures
from conformance.acp.log import read_log
from conformance.acp.rules import apply_rules
from conformance.acp.verdicts import results_of
from conformance.core.results import CaseResult
from conformance.core.suite import Case, Suite

FilePath = str | PathLike[str]


class RequirementSuite(Suite):
    """One case for each requirement. All are judged together, before the first case runs."""

    title = "ACP v1 conformance"

    def __init__(self, known_failures: FilePath | None) -> None:
        super().__init__()
        self._known_file = known_failures
        self._known = KnownFailures()
        self._results: dict[str, CaseResult] = {}

    def ids(self) -> list[str]:
        return list(checkable())

    @abstractmethod
    async def judge(self, ids: Sequence[str]) -> Mapping[str, CaseResult]:
        """The results of at least these cases."""

    def cases(self) -> Sequence[Case]:
        if self._known_file:
            self._known = KnownFailures.load(self._known_file)
        ids = [*self.ids(), *([STALE] if self._known_file else [])]
        return [Case(id, partial(self._result, id)) for id in ids]

    @asynccontextmanager
    async def running(self, selected: Sequence[Case]) -> AsyncIterator[None]:
        ids = [case.id for case in selected if case.id != STALE]
        if len(ids) < len(selected):
            ids += self._known.failures
        results = await self.judge(ids)
        self._results = {id: self._known.excuse(results[id]) for id in ids}
        self._results[STALE] = self._known.audit(self._results)
        yield

    async def _result(self, id: str) -> CaseResult:
        return self._results[id]


class LogCheck(RequirementSuite):
    """Applies the rules over traffic to a saved log."""

    def __init__(self, log: FilePath, *, known_failures: FilePath | None = None) -> None:
        super().__init__(known_failures)
        self._path = Path(log)

    async def judge(self, ids: Sequence[str]) -> Mapping[str, CaseResult]:
        traffic = read_log(self._path)
        self.facts["Log"] = f"{self._path}, {len(traffic.entries):,} messages"
        detail, essential = "The log does not show this.", True
        if type(traffic.version) is int and traffic.version != 1:
            detail = f"The log is of protocol version {traffic.version}, not 1."
        elif not any(traffic.sent_by("agent", "response")):
            detail = "The agent answers nothing in the log."
        else:
            essential = False
        otherwise = Finding("", "not-exercised", detail, remedy="Check the running agent.", essential=essential)
        return results_of(apply_rules(traffic, saved=True), otherwise)
