"""Other machines need no compiler: what an installer would choose there has a wheel."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from uv import find_uv_bin

from harness.adapters import ACP, DeepAgents
from tests.support.needs import ROOT

pytestmark = pytest.mark.install

MACS = ["x86_64-apple-darwin", "aarch64-apple-darwin"]
DOCKER_ON_ARM = "aarch64-manylinux_2_36"
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]


def resolve(platform, python, *arguments):
    command = [find_uv_bin(), "pip", "compile", "--quiet", "--no-header", "--no-annotate", "--python", sys.executable]
    done = subprocess.run(
        [*command, "--python-platform", platform, "--python-version", python, *arguments],
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "13.0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{platform}, Python {python}: {done.stderr}"
    return done.stdout.splitlines()


def assert_only_wheels(platforms, *sources):
    """With `--only-binary` alone, an older release would be taken, which no installer does by default."""

    def compare(machine):
        chosen = resolve(*machine, *sources)
        assert chosen and chosen == resolve(*machine, *sources, "--only-binary", ":all:", "--offline"), machine

    machines = list(itertools.product(platforms, PYTHONS))
    with ThreadPoolExecutor(len(machines)) as pool:  # each mostly waits for the index
        list(pool.map(compare, machines))


def test_the_package_installs_from_wheels():
    assert_only_wheels(MACS, ROOT / "pyproject.toml", "--all-extras")


@pytest.mark.parametrize("adapter", [DeepAgents(), ACP.from_profile("codex")], ids=["deepagents", "acp"])
def test_a_bridge_installs_from_wheels(adapter, tmp_path):
    recipe = adapter.recipe()
    (tmp_path / "requirements.txt").write_text(recipe.files[f"{recipe.bootstrap_dir}/requirements.txt"])
    assert_only_wheels([*MACS, DOCKER_ON_ARM], tmp_path / "requirements.txt")
