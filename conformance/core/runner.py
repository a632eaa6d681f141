"""Runs a suite under pytest, unaffected by the user's pytest settings and plugins."""

import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol
from unittest.mock import patch

import pytest

from conformance.core.results import CaseResult, Report
from conformance.core.suite import CaseItem, Suite, SuiteCollector
from harness.errors import SettingsError

_UNUSED_PLUGINS = ("terminal", "cacheprovider", "faulthandler", "logging", "threadexception", "unraisableexception")
_ISOLATED = (
    *("--config-file", os.devnull, "--rootdir", str(Path(__file__).parent)),
    *("--noconftest", "--capture=no", "--assert=plain"),
    *(f"-pno:{name}" for name in _UNUSED_PLUGINS),
)
_NO_USER_SETTINGS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": ""}


class Watcher(Protocol):
    def begin(self, total: int) -> None: ...
    def announce(self, activity: str) -> None: ...
    def advance(self, result: CaseResult) -> None: ...


def run_suite(suite: Suite, watcher: Watcher, keyword: str | None = None) -> Report:
    """Run the cases that match `keyword`, a pytest `-k` expression. Those cut off by a signal are not exercised."""
    started = time.monotonic()
    suite.announce = watcher.announce
    run = _Run(suite, watcher)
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
    results = [item.result or _cut_off(item) for item in run.items]
    return Report(title=suite.title, results=results, facts=suite.facts, seconds=time.monotonic() - started)


def _cut_off(item: CaseItem) -> CaseResult:
    return CaseResult(id=item.case.id, group=item.case.group, status="not-exercised", detail="The run was interrupted.")


class _Run:
    def __init__(self, suite: Suite, watcher: Watcher) -> None:
        self._suite = suite
        self._watcher = watcher
        self.items: list[CaseItem] = []
        self.error: BaseException | None = None

    def pytest_collection(self, session: pytest.Session) -> bool:
        select: Callable[..., Any] = session.config.hook.pytest_collection_modifyitems
        try:
            items = list(SuiteCollector.from_parent(session, name="", suite=self._suite).collect())
            select(session=session, config=session.config, items=items)
        except Exception as error:
            self.error, items = error, []
        self.items, session.items = items, [*items]
        self._watcher.begin(len(items))
        return True

    def pytest_runtest_makereport(self, item: CaseItem, call: pytest.CallInfo[None]) -> None:
        if item.result is None and call.excinfo:
            self.error = call.excinfo.value
            item.session.shouldstop = True
        elif item.result and call.when == "call":
            self._watcher.advance(item.result)
