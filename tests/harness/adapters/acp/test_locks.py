"""If a profile's source has changed, `make lock` mends these."""

import json
import re
from pathlib import PurePosixPath

import pytest

from harness.adapters import ACP
from harness.adapters.acp.locks import PROFILES
from harness.adapters.acp.profile import Profile


def installation(adapter):
    """The files that install the agent, by name, and the command that does it."""
    recipe = adapter.recipe()
    paths = [PurePosixPath(path) for path in recipe.files]
    files = {path.name: recipe.files[str(path)] for path in paths if path.parent.name == "implementation"}
    return files, recipe.commands[-2]


def test_each_tested_profile_has_a_lock_and_no_lock_holds_an_address():
    tested = {name for name in Profile.names() if Profile.load(name).tested}
    files = list(PROFILES.glob("*/*"))
    assert {file.parent.name for file in files} == tested
    assert [file for file in files if "://" in file.read_text()] == []


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode", "qwen"])
def test_an_npm_agent_is_installed_from_a_lock_that_covers_every_platform(name):
    files, command = installation(ACP.from_profile(name))
    packages = json.loads(files["package-lock.json"])["packages"]
    assert command.startswith("npm ci ")
    assert packages.pop("")["dependencies"] == json.loads(files["package.json"])["dependencies"]
    locked = {path.rpartition("node_modules/")[2] for path in packages}
    for package in packages.values():
        assert package["version"] and package["integrity"]
        assert {*package.get("dependencies", ()), *package.get("optionalDependencies", ())} <= locked


def test_a_python_agent_is_installed_within_exact_constraints():
    files, command = installation(ACP.from_profile("deepagents-acp"))
    constraints = files["constraints.txt"].splitlines()
    assert command.endswith("--constraints implementation/constraints.txt")
    assert set(files["requirements.txt"].splitlines()) < set(constraints)
    assert [line for line in constraints if not re.fullmatch(r"[\w.-]+==[\w.]+( ; .*)?", line)] == []


@pytest.mark.parametrize(
    ("name", "change"), [("codex", {"package_version": "2.14.0"}), ("deepagents-acp", {"requirements": ["deepagents"]})]
)
def test_a_source_that_asks_for_other_versions_gets_no_lock(name, change):
    files, command = installation(ACP.from_profile(name, source=Profile.load(name).agent["source"] | change))
    assert files.keys().isdisjoint(["package-lock.json", "constraints.txt"])
    assert "npm ci" not in command and "--constraints" not in command
