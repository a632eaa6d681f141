"""The locks that pin all the dependencies of the bundled profiles' agents.

Each lies in `profiles/<name>/`, beside the manifest that it was resolved from. A source finds its lock by that
manifest, so a lock is no setting: it is not part of a saved state's identity, and a source that asks for other
versions goes without it. refresh_locks.py writes them.
"""

from functools import cache
from pathlib import Path

PROFILES = Path(__file__).with_name("profiles")

LOCK_NAMES = {"package.json": "package-lock.json", "requirements.txt": "constraints.txt"}
"""The file name of a lock, by that of its manifest."""


@cache
def bundled_lock(manifest_name: str, manifest: str) -> dict[str, str]:
    """The lock that was resolved from this manifest, as `{file name: text}`. Empty if there is none."""
    lock_name = LOCK_NAMES[manifest_name]
    for path in PROFILES.glob(f"*/{manifest_name}"):
        if path.read_text("utf-8") == manifest:
            return {lock_name: path.with_name(lock_name).read_text("utf-8")}
    return {}
