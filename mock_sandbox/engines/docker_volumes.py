"""The volumes that an image declares. Docker leaves them out of a commit, so a snapshot keeps an archive of each."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from docker import APIClient
from docker.types import Mount

from mock_sandbox import state
from mock_sandbox.engines import docker_client, docker_users
from mock_sandbox.engines.docker_info import info_of
from mock_sandbox.engines.docker_names import CACHE_VOLUMES
from mock_sandbox.state import ContainerUser, Snapshot

Container = dict[str, Any]
"""As Docker's inspection gives it."""

_MOUNT_POINT = "/harness-volume"


def save(client: APIClient, container: Container, snapshot: Snapshot) -> int:
    """Archive the container's volumes, and give their size in bytes."""
    size = 0
    for path, name in _own_volumes(container).items():
        archive = _archive(snapshot, path)
        with _holding(client, container, name) as holder, archive.open("wb") as file:
            chunks, _ = client.get_archive(holder, _MOUNT_POINT)
            file.writelines(chunks)
        archive.with_suffix(".path").write_text(path, encoding="utf-8")
        size += archive.stat().st_size
    return size


def saved_paths(snapshot: Snapshot) -> list[str]:
    """Where the snapshot has volumes."""
    return [file.read_text(encoding="utf-8") for file in snapshot.directory.glob("*.path")]


def empty_volume(path: str) -> Mount:
    """Not filled from the image, whose files the snapshot may have deleted. It is removed with its container."""
    return Mount(path, None, "volume", no_copy=True)


def restore(client: APIClient, container: Container, snapshot: Snapshot, paths: list[str], user: ContainerUser) -> None:
    """Fill the empty volumes at `paths` of a container that has not started."""
    names = _own_volumes(container)
    # Podman's archives lack the folder's own name and the files' owners. All files then go to the holder's user.
    owner = user if info_of(client).is_podman else None
    options = {"path": _MOUNT_POINT, "copyUIDGID": "true"} if owner else {"path": "/"}
    for path in paths:
        with _holding(client, container, names[path], owner) as holder, _archive(snapshot, path).open("rb") as file:
            docker_client.checked(
                client.put(docker_client.url(client, f"containers/{holder}/archive"), file, params=options)
            )


def _own_volumes(container: Container) -> dict[str, str]:
    """The names of a container's own volumes, by path. The uv cache is shared, and bind mounts are the user's."""
    volumes = (mount for mount in container["Mounts"] if mount["Type"] == "volume")
    return {volume["Destination"]: volume["Name"] for volume in volumes if not volume["Name"].startswith(CACHE_VOLUMES)}


def _archive(snapshot: Snapshot, path: str) -> Path:
    return snapshot.directory / f"{state.digest(path)}.tar"


@contextmanager
def _holding(client: APIClient, container: Container, volume: str, user: ContainerUser | None = None) -> Iterator[str]:
    """A container that never runs and has the volume alone, so that no mount inside it is read or written."""
    # It has the labels and the end of the name by which leftovers are found.
    name = f"copy-{secrets.token_hex(4)}-{container['Name'].lstrip('/')}"
    mounts = [Mount(_MOUNT_POINT, volume, "volume", no_copy=True)]
    host_config = client.create_host_config(network_mode="none", mounts=mounts)
    if user:
        host_config["UsernsMode"] = docker_users.userns_mode(user)
    client.create_container(
        container["Image"],
        name=name,
        entrypoint=["true"],
        labels=container["Config"]["Labels"],
        user=f"{user.uid}:{user.gid}" if user else None,
        host_config=host_config,
    )
    try:
        yield name
    finally:
        client.remove_container(name, force=True, v=True)
