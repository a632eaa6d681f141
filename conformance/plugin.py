"""The pytest plugin. Every pytest run imports it, so it imports nothing heavy until a fixture or case needs it."""

import hashlib
import inspect
import re
import sys
import warnings
from collections.abc import AsyncIterator, Generator
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest
import pytest_asyncio

if TYPE_CHECKING:
    from harness.sandbox.contract import NetworkSandbox
    from mock_sandbox import LocalSandbox, RecordedModel, ScriptedModel, sync
    from mock_sandbox.settings import EngineName

_RECORDED: "pytest.StashKey[RecordedModel]" = pytest.StashKey()
_PASSED: "pytest.StashKey[bool]" = pytest.StashKey()
_MODEL: "pytest.StashKey[ScriptedModel]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--harness-engine`, `--harness-record` and `--harness-record-from`, and their ini options."""
    about = "The engine behind the sandbox fixtures: auto (the default), docker, bubblewrap or process."
    parser.getgroup("harness").addoption("--harness-engine", metavar="ENGINE", help=about)
    parser.addini("harness_engine", about, default="auto")
    about = "Record the cassettes of the tests that use recorded_model, from a real model."
    parser.getgroup("harness").addoption("--harness-record", action="store_true", help=about)
    about = "The base URL that --harness-record records from. By default, each API's own provider."
    parser.getgroup("harness").addoption("--harness-record-from", metavar="URL", help=about)
    parser.addini("harness_record_from", about, default="auto")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """Declare our marker, and keep pytest-asyncio, which we bring along, from warning projects that do not use it."""
    config.addinivalue_line("markers", "recorded_model(cassette, **settings): the settings of that fixture")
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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Fail a test whose scripted model had errors. If it has failed already, show them, as they may be the cause."""
    try:
        yield
    except BaseException as failure:
        if errors := _take_model_errors(item):
            failure.add_note(errors)
        raise
    if errors := _take_model_errors(item):
        pytest.fail(errors, pytrace=False)


def _take_model_errors(item: pytest.Item) -> str | None:
    errors = item.stash[_MODEL].take_errors() if _MODEL in item.stash else []
    if not errors:
        return None
    lines = [f"  {type(error).__name__}: {error}" for error in errors]
    advice = "If the test expects them, call scripted_model.take_errors()."
    return "\n".join(["The scripted model had errors:", *lines, advice])


@pytest.fixture
def harness_engine(pytestconfig: pytest.Config) -> "EngineName":
    """The engine of the sandbox fixtures. Override or parametrize it to choose another."""
    from mock_sandbox import choose_engine

    return choose_engine(pytestconfig.getoption("harness_engine") or pytestconfig.getini("harness_engine"))


def _is_plain_test(request: pytest.FixtureRequest) -> bool:
    return not pytest_asyncio.is_async_test(request.node) and not inspect.iscoroutinefunction(request.function)


@asynccontextmanager
async def _entered(resource: Any, request: pytest.FixtureRequest) -> AsyncIterator[Any]:
    """Enter with `with` for a plain `def` test, during which the fixtures' event loop stands still."""
    async with AsyncExitStack() as stack:
        if _is_plain_test(request) and isinstance(resource, AbstractContextManager):
            yield stack.enter_context(resource)
        else:
            yield await stack.enter_async_context(resource)


@pytest_asyncio.fixture
async def scripted_model(request: pytest.FixtureRequest) -> "AsyncIterator[ScriptedModel]":
    """A running `ScriptedModel` with no steps. Give it some with `add`. Its `errors` fail the test."""
    from mock_sandbox import ScriptedModel

    async with _entered(ScriptedModel(), request) as model:
        request.node.stash[_MODEL] = model
        yield model
    errors = _take_model_errors(request.node)  # those that came while other fixtures were torn down
    del request.node.stash[_MODEL]
    if errors:
        pytest.fail(errors, pytrace=False)


@pytest_asyncio.fixture
async def recorded_model(request: pytest.FixtureRequest) -> "AsyncIterator[RecordedModel]":
    """A running `RecordedModel` that replays `cassettes/MODULE/TEST.json`, or records it with `--harness-record`.

    The marker of the same name takes another file, relative to the test's, and the model's keywords.
    """
    from mock_sandbox import RecordedModel

    config, test = request.config, request.node
    settings: dict[str, Any] = {}
    for marker in reversed(list(test.iter_markers("recorded_model"))):
        settings |= dict(zip(["cassette"], marker.args, strict=False)) | marker.kwargs
    cassette = test.path.parent / settings.pop("cassette", _cassette_of(test))
    usual_source = settings.pop("record_from", None) or config.getini("harness_record_from")
    source = config.getoption("harness_record_from") or usual_source
    record_from = source if config.getoption("harness_record") else None
    async with _entered(RecordedModel(cassette, record_from=record_from, **settings), request) as model:
        test.stash[_RECORDED], test.stash[_PASSED] = model, False
        yield model
        del test.stash[_RECORDED]
        if not test.stash[_PASSED]:
            model.discard()


def _cassette_of(test: pytest.Item) -> Path:
    name = test.nodeid.partition("::")[2].replace("::", ".")
    safe = re.sub(r"[^\w.\[\]-]", "_", name, flags=re.ASCII)[:120]
    if safe != name:  # two names must not become one
        safe += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return Path("cassettes", test.path.stem, f"{safe}.json")


@pytest.hookimpl(wrapper=True, specname="pytest_runtest_call")
def pytest_check_cassette(item: pytest.Item) -> Generator[None, None, None]:
    """Fail a test that has left its cassette. If it has failed already, show the mismatch, which may be the cause."""
    model = item.stash.get(_RECORDED, None)
    if model is None:
        return (yield)
    from mock_sandbox import CassetteError

    try:
        yield
    except BaseException as failure:
        for error in model.errors[:1]:
            failure.add_note(f"{type(error).__name__}: {error}")
        raise
    try:
        model.check()
    except CassetteError as error:
        raise error.with_traceback(None) from None  # our own frames would bury the diff
    item.stash[_PASSED] = True


@pytest.fixture
def harness_model_url(request: pytest.FixtureRequest, scripted_model: "ScriptedModel") -> str:
    """Where the sandbox fixtures send model requests: to `recorded_model` if the test uses it, or `scripted_model`."""
    model = request.getfixturevalue("recorded_model") if "recorded_model" in request.fixturenames else scripted_model
    return model.url


@pytest.fixture
def scripted_model_env(harness_model_url: str, harness_engine: "EngineName") -> dict[str, str]:
    """Base URLs and dummy keys that aim the usual clients, inside the sandbox, at the test's model."""
    from harness.adapters.acp.profile import Scripted

    usual = Scripted()
    return usual.env_for(harness_model_url if harness_engine == "process" else f"https://{usual.hosts[0]}")


@pytest_asyncio.fixture
async def sandbox_provider(
    request: pytest.FixtureRequest, harness_model_url: str, harness_engine: "EngineName"
) -> "AsyncIterator[LocalSandbox | sync.LocalSandbox]":
    """A `LocalSandbox` whose only network is the usual model hosts, which lead to the test's model.

    A plain `def` test gets the one in `mock_sandbox.sync`.
    """
    from harness.adapters.acp.profile import Scripted
    from mock_sandbox import LocalSandbox, sync

    kind = sync.LocalSandbox if _is_plain_test(request) else LocalSandbox
    if harness_engine == "process":
        provider = kind(engine=harness_engine)
    else:
        routes = dict.fromkeys(Scripted().hosts, harness_model_url)
        provider = kind(engine=harness_engine, network="routes-only", routes=routes)
    async with _entered(provider, request) as ready:
        yield ready


@pytest_asyncio.fixture
async def sandbox(
    request: pytest.FixtureRequest, sandbox_provider: "LocalSandbox | sync.LocalSandbox"
) -> "AsyncIterator[NetworkSandbox | sync.LocalSession]":
    """A running sandbox from `sandbox_provider`, destroyed after the test."""
    async with _entered(sandbox_provider.create_session(), request) as session:
        yield session
