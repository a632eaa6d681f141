"""The pytest plugin. Every pytest run imports it, so it imports nothing heavy until a fixture or case needs it."""

import sys

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(
    collector: pytest.Module | pytest.Class, name: str, obj: object
) -> pytest.Collector | None:
    suites = sys.modules.get("conformance.suite")  # not imported means that no suite exists
    if suites and isinstance(obj, suites.Suite) and collector.funcnamefilter(name):
        collected: pytest.Collector = suites.SuiteCollector.from_parent(collector, name=name, suite=obj)
        return collected
    return None
