"""Ubuntu keeps user namespaces from any program that has no AppArmor profile. This is one for `bwrap` alone."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from harness.errors import SandboxError

RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
PROFILES = Path("/etc/apparmor.d")

# Ubuntu 25.04's own. It lets no child of bwrap use a namespace, and the guest needs one for the sandbox's network.
_UBUNTU_PROFILE = "bwrap-userns-restrict"
_OUR_PROFILE = "harness-bwrap"


def profile() -> str:
    """The text of the profile for the `bwrap` on `PATH`. Raises `SandboxError` if there is none."""
    found = shutil.which("bwrap")
    if not found:
        raise SandboxError("bubblewrap is not installed, so there is no program to write a profile for.")
    # AppArmor takes the path for a pattern.
    program = "".join(f"\\{char}" if char in '\\"*?[]{}^@' else char for char in os.path.realpath(found))
    return (
        "# Lets bubblewrap, and what it starts, make user namespaces. It confines nothing.\n"
        "abi <abi/4.0>,\n\n"
        f'profile {_OUR_PROFILE} "{program}" flags=(unconfined) {{\n'
        "  userns,\n"
        "}\n"
    )


def remedy() -> str | None:
    """The commands that install the profile, or None if AppArmor does not restrict user namespaces here."""
    if not _is_restricted():
        return None
    ours, theirs = PROFILES / _OUR_PROFILE, PROFILES / _UBUNTU_PROFILE
    commands = [f"harness doctor --apparmor-profile | sudo tee {ours}", f"sudo apparmor_parser --replace {ours}"]
    if theirs.exists() and not (PROFILES / "disable" / _UBUNTU_PROFILE).exists():
        commands[:0] = [f"sudo apparmor_parser --remove {theirs}", f"sudo ln -s {theirs} {PROFILES}/disable/"]
    return "\n    ".join(["AppArmor keeps user namespaces from it. To allow them to bwrap alone:", *commands])


def _is_restricted() -> bool:
    with suppress(OSError):
        return RESTRICTION.read_text().strip() == "1"
    return False
