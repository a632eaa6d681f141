"""The lock of all that the bridge installs into a sandbox."""

import ast
import re
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness import HarnessAgent
from harness.adapters import DeepAgents
from harness.bridge.recipe import bootstrap_dir, bridge_recipe
from mock_sandbox import LocalSandbox
from tests.support.engines import need_engine
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow

PACKAGE = ROOT / "harness/adapters/deepagents"
DIRECTORY = bootstrap_dir("deepagents")


def lines_of(text):
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def version_of(pin):
    [specifier] = pin.specifier
    return specifier.version


DECLARED = lines_of((PACKAGE / "requirements.in").read_text())
LOCK_LINES = (PACKAGE / "requirements.txt").read_text().splitlines()
SHARED = lines_of(bridge_recipe("deepagents", "main").files[f"{DIRECTORY}/requirements.txt"])
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


@pytest.fixture(params=["linux x86_64", "darwin x86_64", "darwin arm64"])
def for_machine(request):
    """Keeps the requirements that apply to one kind of machine."""
    machine = dict(zip(["sys_platform", "platform_machine"], request.param.split(), strict=True))
    return lambda lines: [one for one in map(Requirement, lines) if not one.marker or one.marker.evaluate(machine)]


@pytest.fixture
def lock(for_machine):
    return {pin.name: version_of(pin) for pin in for_machine(LOCK_LINES)}


def test_the_lock_has_one_version_of_each_package_and_no_address(for_machine, lock):
    assert [line for line in LOCK_LINES if not re.fullmatch(r"[a-z0-9-]+==[\w.]+( ; [^/]+)?", line)] == []
    assert len(lock) == len(for_machine(LOCK_LINES))


def test_the_lock_meets_what_is_declared_here_and_by_the_shared_recipe(for_machine, lock):
    assert set(SHARED) <= set(DECLARED)
    for requirement in for_machine(DECLARED):
        assert lock[requirement.name] in requirement.specifier, requirement


def test_all_that_the_bridge_imports_is_declared():
    modules = set()
    for path in (PACKAGE / "bridge").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    packages = {module.partition(".")[0] for module in modules} - {"harness", *sys.stdlib_module_names}
    declared = {Requirement(line).name for line in DECLARED}
    assert "deepagents" in packages
    assert {canonicalize_name(package) for package in packages} <= declared


def test_the_recipe_pins_what_the_code_is_checked_against():
    constrained = {line for line in DECLARED if Requirement(line).specifier and ";" not in line} - set(SHARED)
    assert constrained <= set(PROJECT["dependency-groups"]["dev"])
    assert not [line for line in PROJECT["project"]["dependencies"] if line.startswith(("deepagents", "lang"))]


def test_the_project_accepts_each_locked_version(for_machine, lock):
    for requirement in for_machine(PROJECT["project"]["dependencies"] + PROJECT["dependency-groups"]["dev"]):
        if requirement.name in lock:
            assert lock[requirement.name] in requirement.specifier, requirement


@pytest.mark.parametrize("engine", ["process", "docker"])
async def test_a_sandbox_has_exactly_the_lock(engine):
    agent = HarnessAgent(harness=DeepAgents(auth={}), sandbox=LocalSandbox(engine=need_engine(engine)))
    async with agent.create_session() as session:
        directory = await session.sandbox.default_directory()
        listing = await session.sandbox.run(f"ls '{directory}/{DIRECTORY}/lib'")
    found = re.findall(r"^(\S+)-(\S+)\.dist-info$", listing.stdout, re.MULTILINE)
    wanted = [pin for pin in map(Requirement, LOCK_LINES) if not pin.marker or pin.marker.evaluate()]
    assert {(canonicalize_name(name), version) for name, version in found} == {
        (pin.name, version_of(pin)) for pin in wanted
    }


def test_the_recipe_ships_each_module_of_ours_that_the_bridge_imports():
    files = DeepAgents().recipe().files
    sources = {path.split("/src/")[1]: text for path, text in files.items() if "/src/" in path}
    shipped = {path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in sources}
    imported = set(re.findall(r"^from (harness\S*) import", "\n".join(sources.values()), re.MULTILINE))
    assert imported - shipped == set()
