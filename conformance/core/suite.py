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
from typing_extensions import override

from conformance.core.reports.text import explain
from conformance.core.results import CaseResult, ProgressStep
from harness.errors import HarnessError


@dataclass(frozen=True)
class Case:
    """One test of a suite.

    Attributes:
        id: Its name in reports, and what `-k` selects by.
        run: Runs it. An exception fails the case.
        group: The heading that it is counted under, unless its result names one.
    """

    id: str
    run: Callable[[], Awaitable[CaseResult]]
    group: str = ""


class Suite(ABC):
    """A set of cases. Assign one to a name that starts with `test` in a test module, and pytest collects them.

    Attributes:
        title: The heading of its reports.
        concurrency: How many cases run at a time.
        shows_each_case: Whether progress is counted in cases. If not, it is counted in the steps given to `announce`.
        facts: Shown at the head of each report. They may be filled in while the suite runs.
    """

    title: str
    concurrency = 4
    shows_each_case = True

    def __init__(self) -> None:
        self.facts: dict[str, str] = {}
        self._show_activity: Callable[[str, ProgressStep | None], None] | None = None

    def show_activity_with(self, show: Callable[[str, ProgressStep | None], None]) -> None:
        """Choose where `announce` goes. By default it goes nowhere.

        Args:
            show: Called with each activity, on the suite's own thread.
        """
        self._show_activity = show

    def announce(self, activity: str, step: ProgressStep | None = None) -> None:
        """Tell the user what the suite is busy with.

        Args:
            activity: A short phrase for the progress display.
            step: How far that work has got.
        """
        if self._show_activity:
            self._show_activity(activity, step)

    @abstractmethod
    def cases(self) -> Sequence[Case]:
        """List the cases, without starting anything.

        Raises:
            HarnessError: The suite's input cannot be used.
        """

    def is_reported(self, id: str) -> bool:
        """Say, after the run, whether a case belongs in the reports. By default all do.

        Args:
            id: The case's id.
        """
        return True

    @asynccontextmanager
    async def running(self, selected: Sequence[Case]) -> AsyncIterator[None]:
        """Hold what the cases share, such as a sandbox, during the block. An error in opening it stops the run.

        Args:
            selected: The cases that may be run.
        """
        yield


class _Execution:
    """One run of a suite, on an event loop in a thread of its own. Pytest's thread calls the public methods."""

    def __init__(self, suite: Suite, cases: Sequence[Case]) -> None:
        self._suite = suite
        self._cases = cases
        self._tasks: dict[str, asyncio.Task[CaseResult]] = {}
        self._slots = asyncio.Semaphore(suite.concurrency)
        self._main: Future[asyncio.Task[None]] = Future()
        self._opened: Future[None] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=(self._run_loop(),), name=suite.title)

    def open(self) -> None:
        """Start the thread and enter the suite's `running`. Raises what that raises."""
        self._thread.start()
        self._opened.result()

    def start(self, case: Case) -> Future[CaseResult]:
        """Start a case, unless it has been started."""
        return asyncio.run_coroutine_threadsafe(self._result_of(case), self._main.result().get_loop())

    def close(self) -> None:
        """Cancel the cases that are left, and wait until the suite has cleaned up."""
        main = self._main.result()
        with suppress(RuntimeError):  # the loop is closed if opening failed
            main.get_loop().call_soon_threadsafe(main.cancel)
        self._thread.join()

    async def _run_loop(self) -> None:
        main = asyncio.create_task(self._keep_open())
        self._main.set_result(main)
        with suppress(asyncio.CancelledError):
            await main

    async def _keep_open(self) -> None:
        try:
            async with self._suite.running(self._cases):
                self._opened.set_result(None)
                with suppress(asyncio.CancelledError):
                    await asyncio.Event().wait()
                for task in self._tasks.values():
                    task.cancel()
                await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        except Exception as error:
            if self._opened.done():
                raise
            self._opened.set_exception(error)

    async def _result_of(self, case: Case) -> CaseResult:
        if case.id not in self._tasks:
            self._tasks[case.id] = asyncio.create_task(self._run(case))
        return await self._tasks[case.id]

    async def _run(self, case: Case) -> CaseResult:
        async with self._slots:
            started = time.monotonic()
            try:
                result = await case.run()
            except Exception as error:
                detail = str(error) if isinstance(error, HarnessError) else traceback.format_exc()
                result = CaseResult(id=case.id, status="fail", detail=detail)
            if not result.group:
                result = replace(result, group=case.group)
            return replace(result, seconds=time.monotonic() - started)


class SuiteCollector(pytest.Collector):
    """The pytest node of a suite. Its set-up starts all the selected cases."""

    def __init__(self, *, suite: Suite, **node: Any) -> None:
        super().__init__(**node)
        self.suite = suite

    @override
    def collect(self) -> Iterator["CaseItem"]:
        for case in self.suite.cases():
            yield CaseItem.from_parent(self, name=case.id, case=case)

    @override
    def setup(self) -> None:
        selected = [item.case for item in self.session.items if isinstance(item, CaseItem) and item.parent is self]
        self._execution = _Execution(self.suite, selected)
        self.addfinalizer(self._execution.close)
        self._execution.open()
        # An xdist worker collects every case but is given only some.
        if not hasattr(self.config, "workerinput"):
            for case in selected:
                self._execution.start(case)

    def result_of(self, case: Case) -> CaseResult:
        """Wait for a case to end. It is started if it has not been."""
        return self._execution.start(case).result()


class CaseItem(pytest.Item):
    """The pytest node of a case. It waits for the result, and turns that into pytest's outcome."""

    parent: SuiteCollector
    result: CaseResult | None = None

    def __init__(self, *, case: Case, **node: Any) -> None:
        super().__init__(**node)
        self.case = case

    @override
    def runtest(self) -> None:
        result = self.parent.result_of(self.case)
        self.result = result
        if result.verdict != "pass":
            pytest.fail(explain(result).plain, pytrace=False)
        elif result.status == "fail":  # a failure that does not count against the verdict
            pytest.xfail(explain(result).plain)
        elif result.status != "pass":
            pytest.skip(explain(result).plain)

    @override
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
