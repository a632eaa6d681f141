"""Makes, starts, halts and removes a sandbox's container."""

import os
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from typing import Any

from docker import APIClient
from docker.errors import APIError, NotFound
from docker.types import Healthcheck, LogConfig, Mount
from requests import Response

from harness.errors import SandboxError
from mock_sandbox.engines import docker_client, docker_names, docker_users, docker_volumes
from mock_sandbox.engines.base import UV_CACHE
from mock_sandbox.engines.docker_info import EngineInfo, info_of
from mock_sandbox.engines.docker_remote import in_the_clear
from mock_sandbox.engines.docker_stream import LOADER
from mock_sandbox.settings import LaunchOptions, Spec
from mock_sandbox.state import SandboxRecord, Snapshot

MEMORY_MB = 4096
PROCESSES = 4096
HALT_SECONDS = 120  # a process that is stuck in the kernel never ends
_NO_PYTHON = re.compile(r"python3\W.*not found")  # as runc and crun say it

# Only for the guest's first moments, before any command runs: it adds the user, sets up loopback and drops them all.
_SETUP_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "NET_ADMIN", "SETGID", "SETPCAP", "SETUID"]
# Podman copies these from its own environment into each container, passwords and all.
_PROXY_VARIABLES = [case(f"{kind}_proxy") for kind in ("http", "https", "ftp", "no") for case in (str.lower, str.upper)]


def create(client: APIClient, record: SandboxRecord, source: Snapshot | None, options: LaunchOptions) -> None:
    """Make the container from `source`, or else from the image, and note its user in the record."""
    spec, info = record.spec, info_of(client)
    user = record.container_user = docker_users.user_for(spec, info)
    mounts = [Mount(spec.target_of(mount), mount.source, "bind", mount.read_only) for mount in spec.mounts]
    if options.bootstrap:
        cache = docker_names.cache_volume(user)
        client.create_volume(cache, labels=docker_names.labels())
        mounts.append(Mount(UV_CACHE, cache, "volume"))
    taken = {mount["Target"] for mount in mounts}
    volumes = [path for path in docker_volumes.saved_paths(source) if path not in taken] if source else []
    mounts += map(docker_volumes.empty_volume, volumes)
    host_config = client.create_host_config(
        network_mode="none",
        dns=["127.0.0.2"],
        dns_search=["."],
        extra_hosts={"sandbox": "127.0.0.1"},
        log_config=LogConfig(type="none"),  # or Docker would copy the guest's whole stream, keys and all, to disk
        mounts=mounts,
        **_limits(spec, info),
        **_privileges(spec),
    )
    host_config["UsernsMode"] = docker_users.userns_mode(user)  # the SDK knows only Docker's modes
    config = client.create_container_config(
        docker_names.image(source.key) if source else spec.image or "",
        entrypoint=["python3", "-I", "-S", "-X", "utf8", "-c", LOADER],
        command=["harness-guest"],
        user="0:0",
        hostname="sandbox",
        stdin_open=True,
        labels=docker_names.labels(),
        healthcheck=Healthcheck(test=["NONE"]),
        host_config=host_config,
    )
    if info.is_podman:
        config["UnsetEnv"] = _PROXY_VARIABLES
    name = docker_names.container(record)
    client.create_container_from_config(config, name)  # type: ignore[no-untyped-call]
    if source and volumes:
        docker_volumes.restore(client, client.inspect_container(name), source, volumes, user)


def _limits(spec: Spec, info: EngineInfo) -> dict[str, Any]:
    """A default that the engine cannot enforce is left out. Docker refuses a limit above its number of cores."""
    info.refuse_unenforced(spec)
    memory = f"{spec.memory_mb or MEMORY_MB}m"
    limits: dict[str, dict[str, Any]] = {
        "memory_mb": {"mem_limit": memory, "memswap_limit": memory},
        "cpus": {"nano_cpus": int(min(spec.cpus or 0, info.cores) * 1e9)},
        "processes": {"pids_limit": spec.processes or PROCESSES},
    }
    return {key: value for name in limits.keys() - info.unenforced for key, value in limits[name].items()}


def _privileges(spec: Spec) -> dict[str, Any]:
    if spec.sudo:
        return {"cap_add": ["NET_ADMIN"]}
    return {"cap_drop": ["ALL"], "cap_add": _SETUP_CAPABILITIES, "security_opt": ["no-new-privileges"]}


def attach_and_start(client: APIClient, record: SandboxRecord) -> socket.socket:
    """Start the container, and return a plain socket that has carried its stdio from the first byte."""
    docker_users.make_mount_points(record.spec)
    with ExitStack() as opened, _explaining_missing_python():
        response = opened.enter_context(_attach(client, record))
        client.start(docker_names.container(record))
        connection = response.raw.connection
        if connection and isinstance(connection.sock, ssl.SSLSocket):
            return in_the_clear(connection.sock, opened.pop_all())
        return socket.socket(fileno=os.dup(response.raw.fileno()))


def _attach(client: APIClient, record: SandboxRecord) -> Response:
    """The SDK's `attach_socket` hides the response, which must be closed when its socket is done with."""
    response = client.post(
        docker_client.url(client, f"containers/{docker_names.container(record)}/attach"),
        params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1},
        headers={"Connection": "Upgrade", "Upgrade": "tcp"},
        stream=True,
    )
    if response.status_code == HTTPStatus.NOT_FOUND:
        response.close()
        raise SandboxError(f"The container of the sandbox {record.name!r} has been removed from Docker")
    return docker_client.checked(response)


@contextmanager
def _explaining_missing_python() -> Iterator[None]:
    """Docker finds out at the start, and Podman when it is asked to attach."""
    try:
        yield
    except APIError as error:
        if not _NO_PYTHON.search(error.explanation or ""):
            raise
        raise SandboxError(
            "The image has no python3, which the guest needs (3.9 or later). Add it, or name the image in "
            f"HARNESS_BASE_IMAGE to have the default image built on it. Docker says: {error.explanation}"
        ) from None


def halt(client: APIClient, record: SandboxRecord) -> bool:
    """Make sure that the container has stopped. True if its guest was killed for want of memory."""
    name = docker_names.container(record)
    with suppress(NotFound):
        with suppress(APIError):  # it has stopped already
            client.kill(name)
        client.wait(name, HALT_SECONDS)
        status = client.inspect_container(name)["State"]
        return bool(status["OOMKilled"] and status["ExitCode"] == 137)
    return False


def remove(client: APIClient, record: SandboxRecord) -> None:
    """Also any container that was copying a volume when its supervisor died, as it would keep the volume."""
    found = client.containers(all=True, filters={"name": docker_names.container(record)})
    for container in sorted(found, key=lambda one: one["Names"]):  # the sandbox's own comes last
        with suppress(NotFound):
            client.remove_container(container["Id"], force=True, v=True)
