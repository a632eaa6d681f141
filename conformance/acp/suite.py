"""What the suites behind `harness check` share."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from os import PathLike

from typing_extensions import override

from conformance.acp.catalogue import checkable
from conformance.acp.known import STALE, KnownFailures
from conformance.core.results import CaseResult
from conformance.core.suite import Case, Suite

FilePath = str | PathLike[str]


class RequirementSuite(Suite):
    """One case for each requirement. All are judged together, before the first case runs."""

    title = "ACP v1 conformance"
    shows_each_case = False

    def __init__(self, known_failures: FilePath | None) -> None:
        super().__init__()
        self._known_file = known_failures
        self._known = KnownFailures()
        self._results: dict[str, CaseResult] = {}

    def ids(self) -> list[str]:
        """Return the ids of the cases, without the one that audits a known-failures file."""
        return list(checkable())

    @abstractmethod
    async def judge(self, ids: Sequence[str]) -> Mapping[str, CaseResult]:
        """Run the check, and return results by id: at least those for `ids`."""

    @override
    def cases(self) -> Sequence[Case]:
        ids = self.ids()
        if self._known_file:
            self._known = KnownFailures.load(self._known_file)
            ids.append(STALE)
        return [Case(id, partial(self._result, id)) for id in ids]

    @asynccontextmanager
    @override
    async def running(self, selected: Sequence[Case]) -> AsyncIterator[None]:
        ids = [case.id for case in selected if case.id != STALE]
        if any(case.id == STALE for case in selected):
            ids += self._known.failures.keys() & self.ids()
        results = await self.judge(ids)
        self._results = {id: self._known.excuse(results[id]) for id in ids}
        self._results[STALE] = self._known.audit(self._results)
        yield

    async def _result(self, id: str) -> CaseResult:
        return self._results[id]
