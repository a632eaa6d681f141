"""A suite of async cases, and the pytest nodes that run it.

A suite's cases share one event loop on a thread of its own and run several at a time, ahead of pytest, whose items only
wait for them. So a suite needs no async plugin and behaves alike under `harness` and in a user's own test run.
"""

import asyncio
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from conformance.core.reports.text import explain
from conformance.core.results import CaseResult
from harness.errors import HarnessError


@dataclass(frozen=True)
class Case:
    """An exception from `run` fails the case. `id` is what `-k` selects by."""

    id: str
    run: Callable[[], Awaitable[CaseResult]]
    group: str = ""


class Suite(ABC):
    """Assign one to a name that starts with `test` in a test module, and pytest collects its cases."""

    title: str
    concurrency = 4

    def __init__(self) -> None:
        self.facts: dict[str, str] = {}
        """Shown at the head of each report. It may be filled in while the suite runs."""
        self.announce: Callable[[str], None] = lambda activity: None
        """Tells the user what the suite is busy with."""

    @abstractmethod
    def cases(self) -> Sequence[Case]:
        """Starts nothing. Raises `HarnessError` for input that cannot be used."""

    @asynccontextmanager
    async def running(self, selected: Sequence[Case]) -> AsyncIterator[None]:
        """Holds what the cases share. An error in opening it stops the run."""
        yield


class _Execution:
    def __init__(self, suite: Suite, cases: Sequence[Case]) -> None:
        self._suite = suite
        self._cases = cases
        self._results: dict[str, asyncio.Task[CaseResult]] = {}
        self._slots = asyncio.Semaphore(suite.concurrency)
        self._main: Future[asyncio.Task[None]] = Future()
        self._opened: Future[None] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=(self._hold(),), name=suite.title)

    def open(self) -> None:
        self._thread.start()
        self._opened.result()

    def start(self, case: Case) -> Future[CaseResult]:
        return asyncio.run_coroutine_threadsafe(self._result_of(case), self._main.result().get_loop())

    def close(self) -> None:
        main = self._main.result()
        with suppress(RuntimeError):  # the loop is closed if opening failed
            main.get_loop().call_soon_threadsafe(main.cancel)
        self._thread.join()

    async def _hold(self) -> None:
        holder = asyncio.create_task(self._serve())
        self._main.set_result(holder)
        with suppress(asyncio.CancelledError):
            await holder

    async def _serve(self) -> None:
        try:
            async with self._suite.running(self._cases):
                self._opened.set_result(None)
                with suppress(asyncio.CancelledError):
                    await asyncio.Event().wait()
                for task in self._results.values():
                    task.cancel()
                await asyncio.gather(*self._results.values(), return_exceptions=True)
        except Exception as error:
            if self._opened.done():
                raise
            self._opened.set_exception(error)

    async def _result_of(self, case: Case) -> CaseResult:
        if case.id not in self._results:
            self._results[case.id] = asyncio.create_task(self._run(case))
        return await self._results[case.id]

    async def _run(self, case: Case) -> CaseResult:
        async with self._slots:
            started = time.monotonic()
            try:
                result = await case.run()
            except Exception as error:
                detail = str(error) if isinstance(error, HarnessError) else traceback.format_exc()
                result = CaseResult(id=case.id, status="fail", detail=detail)
            return replace(result, group=result.group or case.group, seconds=time.monotonic() - started)


class SuiteCollector(pytest.Collector):
    def __init__(self, *, suite: Suite, **node: Any) -> None:
        super().__init__(**node)
        self.suite = suite

    def collect(self) -> Iterator["CaseItem"]:
        for case in self.suite.cases():
            yield CaseItem.from_parent(self, name=case.id, case=case)

    def setup(self) -> None:
        selected = [item.case for item in self.session.items if isinstance(item, CaseItem) and item.parent is self]
        self.execution = _Execution(self.suite, selected)
        self.addfinalizer(self.execution.close)
        self.execution.open()
        # An xdist worker collects every case but is given only some.
        if not hasattr(self.config, "workerinput"):
            for case in selected:
                self.execution.start(case)


class CaseItem(pytest.Item):
    parent: SuiteCollector
    result: CaseResult | None = None

    def __init__(self, *, case: Case, **node: Any) -> None:
        super().__init__(**node)
        self.case = case

    def runtest(self) -> None:
        self.result = result = self.parent.execution.start(self.case).result()
        if result.verdict != "pass":
            pytest.fail(explain(result).plain, pytrace=False)
        if result.status != "pass":
            (pytest.xfail if result.status == "fail" else pytest.skip)(explain(result).plain)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
