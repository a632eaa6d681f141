"""Saves a container as an image, and removes such images."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress

from docker import APIClient
from docker.errors import APIError

from harness.errors import CapabilityUnsupportedError
from mock_sandbox import state
from mock_sandbox.engines import docker_names, docker_volumes
from mock_sandbox.engines.base import SavedFiles
from mock_sandbox.engines.docker_info import info_of
from mock_sandbox.engines.docker_names import SNAPSHOTS
from mock_sandbox.engines.docker_volumes import Container
from mock_sandbox.guest.link import Link
from mock_sandbox.state import SandboxRecord, Snapshot

STACKED_SNAPSHOTS = 64  # each adds a layer, and Docker refuses an image of about 125


def save(client: APIClient, record: SandboxRecord, snapshot: Snapshot, link: Link | None) -> SavedFiles:
    """Save the files and volumes of a sandbox, which is paused meanwhile if it runs. `link` is to its guest."""
    flatten = len(record.layers) >= STACKED_SNAPSHOTS
    container = client.inspect_container(docker_names.container(record))
    # A supervisor that died during a snapshot has left it paused.
    is_running = container["State"]["Status"] == "running"
    with _paused(client, container, link) if is_running else nullcontext():
        volume_bytes = docker_volumes.save(client, container, snapshot)
        if flatten:
            _import_flat(client, container, snapshot)
        else:
            client.commit(container["Id"], SNAPSHOTS, snapshot.key, pause=False)
    layer = client.history(docker_names.image(snapshot.key))[0]  # type: ignore[no-untyped-call]
    return SavedFiles([] if flatten else record.layers, volume_bytes + int(layer["Size"]))


def remove_images(client: APIClient, record: SandboxRecord | Snapshot) -> None:
    """A deleted snapshot's image stays until the last container and image that stand on it have gone."""
    own = [record.key] if isinstance(record, Snapshot) else []
    for key in reversed([*record.layers, *own]):
        if key in own or not (state.home() / Snapshot.kind / key).exists():
            remove_image(client, docker_names.image(key))


def remove_image(client: APIClient, name: str) -> bool:
    """False if it is gone already, or a container stands on it."""
    try:
        image_id = client.inspect_image(name)["Id"]  # type: ignore[no-untyped-call]
        client.remove_image(name)
    except APIError:
        return False
    # An image that has children loses only its name. The containerd store may never collect it, but lets it go now.
    with suppress(APIError):
        if not client.inspect_image(image_id)["RepoTags"]:  # type: ignore[no-untyped-call]
            client.remove_image(image_id)
    return True


@contextmanager
def _paused(client: APIClient, container: Container, link: Link | None) -> Iterator[None]:
    """So that the files and the volumes are saved as of one moment, however long that takes."""
    info = info_of(client)
    if not info.can_pause:
        raise CapabilityUnsupportedError(
            f"This {info.product} cannot pause a sandbox, so stop it before the snapshot. {info.limits_remedy}"
        )
    with ExitStack() as undo:
        if link:
            undo.enter_context(link.expecting_silence())
        client.pause(container["Id"])
        undo.callback(client.unpause, container["Id"])
        yield


def _import_flat(client: APIClient, container: Container, snapshot: Snapshot) -> None:
    """Save a container as an image of one layer. Only files go along by themselves; the rest is said again."""

    def assign(name: str, value: str) -> str:
        if not info_of(client).is_podman:  # which strips the quotes and reads no escapes
            value = re.sub(r'(["$\\])', r"\\\1", value)
        return f'{name}="{value}"'

    variables = container["Config"]["Env"] or ()
    changes = [f"ENV {assign(*variable.split('=', 1))}" for variable in variables if "=" in variable]
    changes += [f"LABEL {assign(*label)}" for label in docker_names.labels().items()]
    client.import_image(client.export(container["Id"]), SNAPSHOTS, snapshot.key, changes=changes, stream_src=True)
