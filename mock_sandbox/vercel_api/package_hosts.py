"""The hosts that package installs need, which `--network routes-only` leaves open."""

from contextlib import suppress
from typing import Literal

from harness._util.models import WireModel
from harness._util.stored import read_stored, write_stored
from harness.errors import SandboxError
from mock_sandbox import state
from mock_sandbox.gateway import host_environment
from mock_sandbox.gateway.registries import find_file_hosts, find_registries


class _IndexFileHosts(WireModel):
    version: Literal[1] = 1
    origins: list[str]


def package_hosts() -> list[str]:
    """Those of this machine's registries, and of the default index's files. It blocks while it asks."""
    registries = find_registries(host_environment())
    if registries.default_index:
        registries = registries.including(_file_hosts_of(registries.default_index))
    return [host for host, _ in registries.origins]


def _file_hosts_of(index: str) -> list[str]:
    """The answer is kept, so that a server which is used offline does not ask at each start."""
    path = state.folder(state.REGISTRIES) / f"{state.digest(index)}.json"
    with suppress(FileNotFoundError, SandboxError):
        return read_stored(_IndexFileHosts, path, SandboxError, "").origins
    origins = find_file_hosts(index, host_environment())
    if origins:
        with suppress(OSError):  # as when another server is writing it
            write_stored(path, _IndexFileHosts(origins=origins).model_dump())
    return origins
