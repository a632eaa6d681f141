"""`make lock` runs this, which resolves the bundled agents' dependencies anew. It needs npm."""

import json
import subprocess
import tempfile
from pathlib import Path

from uv import find_uv_bin

from harness.adapters.acp.locks import LOCK_NAMES, PROFILES
from harness.adapters.acp.profile import Profile
from harness.adapters.acp.sources import NpmSimple, PythonPackage

# What npm records of a package and does not need to install it. Each may hold a URL.
_NOT_NEEDED = ("resolved", "funding", "deprecated")


def main() -> None:
    """Write the manifest and the lock of each tested profile that installs a package."""
    for name in Profile.names():
        profile = Profile.load(name)
        source = profile.adapter().settings.source
        if not profile.tested or not isinstance(source, NpmSimple | PythonPackage):
            continue
        resolve = _resolve_npm if isinstance(source, NpmSimple) else _resolve_python
        lock = resolve(source.manifest())
        directory = PROFILES / name
        directory.mkdir(exist_ok=True)
        (directory / source.manifest_name).write_text(source.manifest(), "utf-8")
        (directory / LOCK_NAMES[source.manifest_name]).write_text(lock, "utf-8")
        print(f"Locked {name}")


def _resolve_npm(manifest: str) -> str:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "package.json").write_text(manifest, "utf-8")
        command = ["npm", "install", "--package-lock-only", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        lock = json.loads(Path(directory, "package-lock.json").read_text("utf-8"))
    for package in lock["packages"].values():
        for key in _NOT_NEEDED:
            package.pop(key, None)
    return json.dumps(lock, indent=2) + "\n"


def _resolve_python(manifest: str) -> str:
    """For every platform, and every Python that a bridge runs on."""
    command = [find_uv_bin(), "pip", "compile", "-", "--universal", "--python-version", "3.11"]
    command += ["--quiet", "--no-header", "--no-annotate"]
    return subprocess.run(command, input=manifest, text=True, check=True, stdout=subprocess.PIPE).stdout


if __name__ == "__main__":
    main()
