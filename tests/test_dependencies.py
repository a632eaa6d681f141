"""pyproject.toml declares what the code imports, and nothing else."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.support.needs import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
OURS = {"harness", "mock_sandbox", "conformance", "tests", "benchmarks"}
DISTRIBUTIONS = packages_distributions()
# These run with other packages than the core's: those of a sandbox, of an extra, and of the Makefile's own.
DEEP_AGENTS_BRIDGE = ROOT / "harness/adapters/deepagents/bridge"
VERCEL_PROVIDER = ROOT / "harness/sandbox/vercel"
MODEL_CONVERTER = ROOT / "tests/local_model/convert.py"
RUN_AS_PROGRAMS = {"pip"}


def normal(name):
    return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")


def files_in(*folders):
    found = {path for folder in folders for path in (ROOT / folder).rglob("*.py")}
    return {path for path in found if "node_modules" not in path.parts}


def imported_by(files):
    """For each package that the files import, the distributions that provide it."""
    modules = set()
    for path in files:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    packages = {module.partition(".")[0] for module in modules} - OURS - sys.stdlib_module_names
    return {package: set(map(normal, DISTRIBUTIONS.get(package, []))) for package in packages}


def undeclared(files, declared):
    return {package for package, providers in imported_by(files).items() if not providers & declared}


CORE = set(map(normal, PROJECT["project"]["dependencies"]))
VERCEL = set(map(normal, PROJECT["project"]["optional-dependencies"]["vercel"]))
DEV = set(map(normal, PROJECT["dependency-groups"]["dev"]))
CORE_FILES = files_in("harness", "mock_sandbox", "conformance") - files_in(DEEP_AGENTS_BRIDGE, VERCEL_PROVIDER)


def test_all_that_is_imported_is_declared():
    assert undeclared(CORE_FILES, CORE) == set()
    assert undeclared(files_in(VERCEL_PROVIDER), CORE | VERCEL) == set()
    assert undeclared(files_in("tests", "benchmarks", "examples") - {MODEL_CONVERTER}, CORE | DEV) == set()


def test_all_that_users_must_install_is_imported():
    assert CORE - set().union(*imported_by(CORE_FILES).values()) == RUN_AS_PROGRAMS
