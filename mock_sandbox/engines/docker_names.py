"""The names and labels of what a state folder keeps in an engine, which it may share with other state folders."""

import socket
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from mock_sandbox import state
from mock_sandbox.state import ContainerUser, SandboxRecord

SNAPSHOTS = "harness-kit-snapshot"
CACHE_VOLUMES = "harness-kit-uv-"
HOME_LABEL = "harness-kit.home"
MACHINE_LABEL = "harness-kit.machine"


def container(record: SandboxRecord) -> str:
    """The name of a sandbox's container."""
    return f"harness-kit-{record.key}"


def image(key: str) -> str:
    """The name of a snapshot's image."""
    return f"{SNAPSHOTS}:{key}"


def cache_volume(user: ContainerUser) -> str:
    """The name of the bootstraps' uv cache. Users whose files have different owners cannot share one."""
    return f"{CACHE_VOLUMES}{state.digest(labels(), user.uid, user.mapping == 'keep-id')}"


def labels() -> dict[str, str]:
    """They say which state folder a thing belongs to. Machines that share an engine may use the same path."""
    return {HOME_LABEL: str(state.home()), MACHINE_LABEL: _machine()}


def is_ours(found: dict[str, str] | None) -> bool:
    """Whether these labels are this state folder's. Earlier releases did not name the machine."""
    return labels().items() <= {MACHINE_LABEL: _machine(), **(found or {})}.items()


@cache
def _machine() -> str:
    name = ""
    with suppress(OSError):
        name = Path("/etc/machine-id").read_text().strip()
    if not name and sys.platform == "linux":  # a container; a Mac's name changes with its network
        name = socket.gethostname()
    return state.digest("harness-kit", name)
