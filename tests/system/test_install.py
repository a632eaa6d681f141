"""The package as users get it: in a clean environment, outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.needs import ROOT, require

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

NOBODY = 65534
README_EXAMPLE = re.search(r"(?ms)^```python\n(.*?)^```", (ROOT / "README.md").read_text())[1]


def uv(*arguments, check=True):
    return subprocess.run([find_uv_bin(), *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=check).stdout


class Installation:
    def __init__(self, folder, python, *requirements, user=None):
        self.folder, self.user = folder, user
        uv("venv", "--quiet", "--python", python, folder / "env")
        uv("pip", "install", "--quiet", "--compile-bytecode", "--python", folder / "env", *requirements)
        if user:
            os.chown(folder, user, user)

    def run(self, *command):
        kept = {name: value for name, value in os.environ.items() if re.match("SSL_CERT|UV_|PIP_|LANG", name)}
        env = kept | {"HOME": str(self.folder), "PATH": f"{self.folder}/env/bin:/usr/bin:/bin"}
        identity = {"user": self.user, "group": self.user, "extra_groups": []} if self.user else {}
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, **identity)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def passed(self, subcommand, *arguments):
        self.run("harness", subcommand, "--json", "report.json", *arguments)
        report = json.loads((self.folder / "report.json").read_text())
        assert report["verdict"] == "pass"
        return [result["id"] for result in report["results"] if result["status"] == "pass"]

    def serves_its_three_uses(self):
        try:
            assert sum(case.endswith("/bridge") for case in self.passed("conformance")) == 44
            assert self.run("python", "-c", README_EXAMPLE).split() == ["I", "wrote", "the", "note.", "hello"]
            assert len(self.passed("check", "--", "python", "-m", "conformance.acp.reference")) > 50
        finally:
            self.run("harness", "sandbox", "prune", "--all", "-y")


@pytest.fixture
def folder():
    """Not `tmp_path`, which another user cannot enter."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    built = tmp_path_factory.mktemp("dist")
    uv("build", "--quiet", "--wheel", "--out-dir", built, ROOT)
    return next(built.glob("*.whl"))


def test_a_wheel_works_on_python_3_13(folder, wheel):
    given = ROOT / "build/python3.13/bin/python"
    python = given if given.exists() else uv("python", "find", "--system", "3.13", check=False).strip()
    require(python, "needs Python 3.13, on PATH or in build/python3.13")
    Installation(folder, python, wheel).serves_its_three_uses()


@pytest.mark.soak
def test_a_git_url_works_for_a_user_who_is_not_root(folder):
    require(shutil.which("git") and (ROOT / ".git").exists(), "needs git and a checkout")
    # Root's own Python may lie where no other user can read it.
    python, user = ("/usr/bin/python3", NOBODY) if os.getuid() == 0 else (sys.executable, None)
    require(os.path.exists(python), "needs a system Python, to run as another user")
    Installation(folder, python, f"git+{ROOT.as_uri()}", user=user).serves_its_three_uses()


def test_the_core_is_light_and_typed_and_installs_beside_an_old_acp_sdk(folder, wheel):
    installed = Installation(folder, sys.executable, wheel, "agent-client-protocol<1")
    names = {package["name"] for package in json.loads(uv("pip", "list", "--format=json", "--python", folder / "env"))}
    assert not [name for name in names if re.match("deepagents|langchain|vercel|anthropic|mcp", name)]
    packages = next(folder.glob("env/lib/*/site-packages"))
    assert all((packages / name / "py.typed").exists() for name in ("harness", "mock_sandbox", "conformance"))
    assert not (packages / "fixtures").exists()
    installed.run("python", "-c", "import acp; from harness.adapters import ACP, DeepAgents")
