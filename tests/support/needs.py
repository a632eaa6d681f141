"""What some tests need of the machine. Without it they skip and say why; in CI they fail."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PEERS = ROOT / "tests" / "peers"


def require(present, reason):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def node():
    """The path of Node 22+, once upstream's npm packages are known to be installed."""
    require(_find_node(), "needs Node 22 or later, on PATH or in build/node")
    require((PEERS / "node_modules").is_dir(), "needs upstream's npm packages: run `make peers`")
    return _find_node()


@functools.cache
def _find_node():
    path = shutil.which("node", path=f"{ROOT / 'build/node/bin'}{os.pathsep}{os.environ['PATH']}")
    if path and int(subprocess.check_output([path, "--version"], text=True)[1:].split(".")[0]) >= 22:
        return path
    return None
