"""Runs a suite under pytest, unaffected by the user's pytest settings and plugins."""

import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol
from unittest.mock import patch

import pytest

from conformance.core.results import CaseResult, ProgressStep, Report
from conformance.core.suite import CaseItem, Suite, SuiteCollector
from harness.errors import SettingsError

_UNUSED_PLUGINS = ("terminal", "cacheprovider", "faulthandler", "logging", "threadexception", "unraisableexception")
_ISOLATED = (
    *("--config-file", os.devnull, "--rootdir", str(Path(__file__).parent)),
    *("--noconftest", "--capture=no", "--assert=plain"),
    *(f"-pno:{name}" for name in _UNUSED_PLUGINS),
)
_NO_USER_SETTINGS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": ""}


class ProgressDisplay(Protocol):
    """Shows a run as it goes."""

    def begin(self, total: int) -> None:
        """Called once, with the number of selected cases."""

    def announce(self, activity: str, step: ProgressStep | None = None) -> None:
        """Called when the suite says what it is busy with."""

    def advance(self, result: CaseResult) -> None:
        """Called with each case's result."""


def run_suite(suite: Suite, progress: ProgressDisplay, keyword: str | None = None) -> Report:
    """Run the cases that match `keyword`, a pytest `-k` expression. Those cut off by a signal are not exercised.

    Raises `SettingsError` if `keyword` is malformed or matches nothing, and whatever the suite raises outside a case.
    """
    started = time.monotonic()
    suite.show_activity_with(progress.announce)
    run = _RunPlugin(suite, progress)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with patch.dict(os.environ, _NO_USER_SETTINGS):
            pytest.main([*_ISOLATED, f"-k={keyword or ''}"], plugins=[run])
    finally:
        signal.signal(signal.SIGTERM, previous)
    if isinstance(run.error, pytest.UsageError):
        raise SettingsError(str(run.error))
    if run.error:
        raise run.error
    if not run.items:
        raise SettingsError(f"No case matches -k {keyword!r}")
    results = [_result_of(item) for item in run.items if suite.is_reported(item.case.id)]
    return Report(title=suite.title, results=results, facts=suite.facts, seconds=time.monotonic() - started)


def _result_of(item: CaseItem) -> CaseResult:
    if item.result:
        return item.result
    return CaseResult(id=item.case.id, group=item.case.group, status="not-exercised", detail="The run was interrupted.")


class _RunPlugin:
    """A pytest plugin that collects the suite in place of files, and stops at an error outside a case."""

    def __init__(self, suite: Suite, progress: ProgressDisplay) -> None:
        self._suite = suite
        self._progress = progress
        self.items: list[CaseItem] = []
        self.error: BaseException | None = None

    def pytest_collection(self, session: pytest.Session) -> bool:
        select: Callable[..., Any] = session.config.hook.pytest_collection_modifyitems
        try:
            items = list(SuiteCollector.from_parent(session, name="", suite=self._suite).collect())
            select(session=session, config=session.config, items=items)
        except Exception as error:
            self.error = error
            items = []
        self.items = items
        session.items = [*items]
        if self._suite.shows_each_case:
            self._progress.begin(len(items))
        return True

    def pytest_runtest_makereport(self, item: CaseItem, call: pytest.CallInfo[None]) -> None:
        if item.result is None and call.excinfo:
            self.error = call.excinfo.value
            item.session.shouldstop = True
        elif item.result and call.when == "call" and self._suite.shows_each_case:
            self._progress.advance(item.result)
