"""`make lock` runs this, which resolves the bundled agents' dependencies anew. It needs npm."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

from harness.adapters.acp.locks import LOCK_NAMES, PROFILES
from harness.adapters.acp.profile import Profile
from harness.adapters.acp.sources import NpmSimple, PythonPackage

# What npm records of a package and does not need to install it. Each may hold a URL.
_NOT_NEEDED = ("resolved", "funding", "deprecated")


def main() -> None:
    """Write the manifest and the lock of each tested profile that installs a package, or of those named."""
    for name in sys.argv[1:] or Profile.names():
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
    """For every platform, and every Python that both a bridge and the agent run on."""
    command = [find_uv_bin(), "pip", "compile", "-", "--universal", "--quiet", "--no-header", "--no-annotate"]
    command.append("--python-version")
    for oldest in ("3.11", "3.12", "3.13", "3.14"):
        done = subprocess.run([*command, oldest], input=manifest, text=True, check=False, capture_output=True)
        if done.returncode == 0:
            return done.stdout
    raise SystemExit(done.stderr)


if __name__ == "__main__":
    main()
