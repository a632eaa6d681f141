"""The synchronous classes keep up with the async ones."""

import inspect
import re

import pytest

import harness
from harness import sync
from harness.sandbox.contract import Process
from mock_sandbox import LocalSandbox, LocalSession
from mock_sandbox import sync as local_sync
from mock_sandbox.local.process import LocalProcess
from mock_sandbox.local.terminal import LocalTerminal

PAIRS = [
    (harness.HarnessAgent, sync.HarnessAgent),
    (harness.Session, sync.Session),
    (harness.Stream, sync.Stream),
    (harness.Watch, sync.Watch),
    (harness.Sandbox, sync.Sandbox),
    (harness.NetworkSandbox, sync.NetworkSandbox),
    (harness.ProjectSource, sync.ProjectSource),
    (harness.ChatService, sync.ChatService),
    (Process, sync.Process),
    (LocalSandbox, local_sync.LocalSandbox),
    (LocalSession, local_sync.LocalSession),
    (LocalProcess, local_sync.LocalProcess),
    (LocalTerminal, local_sync.LocalTerminal),
]
RENAMED = {"aclose": "close"}
# Only the provider and the commands use these.
LEFT_OUT = {LocalSession: {"visit", "extra_env"}, LocalProcess: {"receiving"}, LocalTerminal: {"receiving"}}


def public_names(kind):
    names = set(dir(kind))
    for base in kind.__mro__:
        names |= inspect.get_annotations(base).keys()
        if inspect.isfunction(vars(base).get("__init__")) and base.__module__.startswith(("harness", "mock_sandbox")):
            names |= set(re.findall(r"self\.(\w+)(?::.*)? = ", inspect.getsource(base.__init__)))
    return {name for name in names if not name.startswith("_")}


def parameters(function):
    return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize(("async_class", "sync_class"), PAIRS, ids=[pair[0].__name__ for pair in PAIRS])
def test_it_has_every_public_name_with_the_same_parameters(async_class, sync_class):
    names = public_names(async_class) - LEFT_OUT.get(async_class, set())
    assert {RENAMED.get(name, name) for name in names} - public_names(sync_class) == set()
    for name in names:
        method = getattr(async_class, name, None)
        if inspect.isfunction(method):
            own = getattr(sync_class, RENAMED.get(name, name))
            assert parameters(own) == parameters(method), name
            assert not inspect.iscoroutinefunction(own), name
            assert inspect.getdoc(own), name
