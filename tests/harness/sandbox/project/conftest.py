import os
import subprocess
from pathlib import Path

import pytest

from harness.sandbox.project import Project
from mock_sandbox import LocalSandbox


@pytest.fixture(autouse=True)
def git_of_our_own(tmp_path, monkeypatch):
    """No setting or ignore file of this machine's user counts."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


class Side:
    """The folder or the work directory, as its owner sees it."""

    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)

    def sh(self, command):
        return subprocess.run(command, shell=True, cwd=self.root, check=True, capture_output=True, text=True).stdout

    def write(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def files(self):
        paths = (Path(top, name) for top, _, names in os.walk(self.root) for name in names)
        found = {str(path.relative_to(self.root)): path for path in paths if not path.is_symlink() and path.is_file()}
        return {name: path.read_bytes().decode("latin-1") for name, path in found.items() if ".git/" not in name}

    def mode(self, name):
        return (self.root / name).stat().st_mode & 0o7777


class Rig:
    def __init__(self, top, box):
        self.top, self.box = top, box
        self.user = Side(top / "project")
        self.agent = Side(f"{box.default_working_directory}/w")
        self.backups = top / "backups"

    def project(self, **options):
        """A new object each time, as each command makes one."""
        where = {"baseline_file": self.top / "baseline.json", "backups": self.backups}
        return Project(self.user.root, self.box, str(self.agent.root), **where | options)

    async def send(self):
        return await self.project().send()

    async def apply(self):
        return await self.project().apply()

    async def diff(self):
        return await self.project().diff()


@pytest.fixture
def user(tmp_path):
    return Side(tmp_path / "project")


@pytest.fixture
async def rig(tmp_path):
    async with LocalSandbox(engine="process").create_session() as box:
        yield Rig(tmp_path, box)
