"""The pytest plugin. Every pytest run imports it, so it imports nothing heavy until a fixture or case needs it."""

import sys
import warnings
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import pytest
import pytest_asyncio

if TYPE_CHECKING:
    from harness.sandbox.contract import NetworkSandbox
    from mock_sandbox import LocalSandbox, ScriptedModel
    from mock_sandbox.settings import EngineName


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--harness-engine`, and the ini option of the same meaning."""
    about = "The engine behind the sandbox fixtures: auto (the default), docker, bubblewrap or process."
    parser.getgroup("harness").addoption("--harness-engine", metavar="ENGINE", help=about)
    parser.addini("harness_engine", about, default="auto")


@pytest.hookimpl(tryfirst=True)
def pytest_configure() -> None:
    """We bring pytest-asyncio along, so keep it from warning projects that have no use for its settings."""
    unset = 'The configuration option "asyncio_default_fixture_loop_scope" is unset'
    warnings.filterwarnings("ignore", unset, pytest.PytestDeprecationWarning, "pytest_asyncio")


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(
    collector: pytest.Module | pytest.Class, name: str, obj: object
) -> pytest.Collector | None:
    """Collect a suite that a test file assigns to a name like a test's."""
    suites = sys.modules.get("conformance.core.suite")  # not imported means that no suite exists
    if suites and isinstance(obj, suites.Suite) and collector.funcnamefilter(name):
        collected: pytest.Collector = suites.SuiteCollector.from_parent(collector, name=name, suite=obj)
        return collected
    return None


@pytest.fixture
def harness_engine(pytestconfig: pytest.Config) -> "EngineName":
    """The engine of the sandbox fixtures. Override or parametrize it to choose another."""
    from mock_sandbox import choose_engine

    return choose_engine(pytestconfig.getoption("harness_engine") or pytestconfig.getini("harness_engine"))


@pytest_asyncio.fixture
async def scripted_model() -> "AsyncIterator[ScriptedModel]":
    """A running `ScriptedModel` with no steps. Give it some with `add`."""
    from mock_sandbox import ScriptedModel

    async with ScriptedModel() as model:
        yield model


@pytest.fixture
def scripted_model_env(scripted_model: "ScriptedModel", harness_engine: "EngineName") -> dict[str, str]:
    """Base URLs and dummy keys that aim the usual clients, inside the sandbox, at `scripted_model`."""
    from harness.adapters.acp.profile import Scripted

    usual = Scripted()
    return usual.env_for(scripted_model.url if harness_engine == "process" else f"https://{usual.hosts[0]}")


@pytest_asyncio.fixture
async def sandbox_provider(
    scripted_model: "ScriptedModel", harness_engine: "EngineName"
) -> "AsyncIterator[LocalSandbox]":
    """A `LocalSandbox` whose only network is the usual model hosts, which lead to `scripted_model`."""
    from harness.adapters.acp.profile import Scripted
    from mock_sandbox import LocalSandbox

    routes = dict.fromkeys(Scripted().hosts, scripted_model.url)
    isolated = harness_engine != "process"
    provider = LocalSandbox(engine=harness_engine, network="routes-only", routes=routes) if isolated else None
    async with provider or LocalSandbox(engine=harness_engine) as ready:
        yield ready


@pytest_asyncio.fixture
async def sandbox(sandbox_provider: "LocalSandbox") -> "AsyncIterator[NetworkSandbox]":
    """A running sandbox from `sandbox_provider`, destroyed after the test."""
    async with sandbox_provider.create_session() as session:
        yield session
