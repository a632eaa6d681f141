"""Whatever a user can import or call says what it does and names what it takes."""

import inspect
import re
from functools import cached_property
from importlib import import_module

import pytest

PACKAGES = ["harness", "harness.adapters", "mock_sandbox", "conformance"]
MODULES = [
    "harness.adapter",
    "harness.adapters.acp.keywords",
    "harness.adapters.acp.profile",
    "harness.adapters.deepagents.keywords",
    "harness.bridge.host.runtime",
    "harness.bridge.host.settings",
    "harness.bridge.recipe",
    "harness.bridge.server",
    "harness.errors",
    "harness.sandbox.bootstrap",
    "harness.sandbox.contract",
    "harness.sandbox.credentials",
    "harness.sandbox.vercel.provider",
    "harness.terminal",
]


def is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] in ("harness", "mock_sandbox", "conformance")


def public_objects():
    for package in map(import_module, PACKAGES):
        yield from (getattr(package, name) for name in package.__all__)
    for module in map(import_module, MODULES):
        named = (value for name, value in vars(module).items() if not name.startswith("_"))
        yield from (value for value in named if getattr(value, "__module__", "").startswith(module.__name__))


def own_docstring(cls):
    """Not one that is inherited, or that `dataclass` made from the signature."""
    text = vars(cls).get("__doc__") or ""
    return "" if text.startswith(f"{cls.__name__}(") else text


def faults_in(name, text, function):
    if not text:
        return [f"{name} has no docstring"]
    parameters = inspect.signature(function).parameters if inspect.isfunction(function) and is_ours(function) else ()
    unnamed = [
        parameter
        for parameter in parameters
        if parameter not in ("self", "cls") and not re.search(rf"`\**{parameter}`|^\s*\**{parameter}:", text, re.M)
    ]
    return [f"{name} does not explain {', '.join(unnamed)}"] if unnamed else []


def faults_of(value):
    if inspect.isfunction(value):
        return faults_in(value.__name__, value.__doc__, value)
    constructor = vars(value).get("__init__")
    is_written = constructor and not constructor.__code__.co_filename.startswith("<")
    is_for_users = is_written and "Made by" not in own_docstring(value) and not issubclass(value, Exception)
    faults = faults_in(value.__name__, own_docstring(value), constructor if is_for_users else None)
    for name, member in inspect.getmembers_static(value):
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        function = member.func if isinstance(member, cached_property) else function
        if name.startswith("_") or name in getattr(value, "__dataclass_fields__", ()):
            continue
        if inspect.isfunction(function) and is_ours(function):
            documented = member if isinstance(member, property) else function
            faults += faults_in(f"{value.__name__}.{name}", inspect.getdoc(documented), function)
    return faults


PUBLIC = {
    f"{value.__module__}.{value.__name__}": value
    for value in public_objects()
    if is_ours(value) and (inspect.isclass(value) or inspect.isfunction(value))
}
# Its keys are no identifiers, so it has no class body, and its docstring stands after it.
del PUBLIC["harness.adapters.acp.keywords.PermissionModeMappingDict"]


@pytest.mark.parametrize("name", PUBLIC)
def test_it_is_documented(name):
    assert faults_of(PUBLIC[name]) == []
