"""Finds what this state folder has left in the engine. It touches nothing of another folder's, or of the user's."""

import re
from collections.abc import Iterator
from contextlib import suppress

from docker.errors import APIError

from mock_sandbox import state
from mock_sandbox.engines import docker_client, docker_names, docker_snapshots
from mock_sandbox.state import SandboxRecord, Snapshot

# Labels are inherited, so the user's own containers and images have ours if they were made from a snapshot.
_CONTAINER = re.compile(r"(?:copy-[0-9a-f]+-)?harness-kit-([0-9a-f]+)")
_SNAPSHOT = re.compile(rf"(?:localhost/|docker\.io/library/)?{docker_names.SNAPSHOTS}:([0-9a-f]+)")
_NO_NAME = "<none>:<none>"


def remove_leftovers(*, caches: bool) -> Iterator[str]:
    """Remove containers and images that have lost their directory, and with `caches` the uv caches.

    Default images stay, as all state folders and releases share them.
    """
    labelled = {"label": f"{docker_names.HOME_LABEL}={state.home()}"}
    with docker_client.engine_at(None) as client:
        for container in client.containers(all=True, filters=labelled):
            name = container["Names"][0].lstrip("/")
            if docker_names.is_ours(container["Labels"]) and _is_orphan(_CONTAINER, SandboxRecord.kind, name):
                with suppress(APIError):
                    client.remove_container(name, force=True, v=True)
                    yield f"container {name}"
        for image in sorted(client.images(filters=labelled), key=lambda image: -image["Created"]):
            if not docker_names.is_ours(image["Labels"]):
                continue
            tags = [tag for tag in image["RepoTags"] or () if tag != _NO_NAME]
            orphans = [tag for tag in tags if _is_orphan(_SNAPSHOT, Snapshot.kind, tag)] if tags else [image["Id"]]
            for name in orphans:
                if docker_snapshots.remove_image(client, name):
                    yield f"image {name}"
        for volume in (client.volumes(filters=labelled)["Volumes"] or ()) if caches else ():
            if docker_names.is_ours(volume["Labels"]):
                with suppress(APIError):  # a bootstrap is using it
                    client.remove_volume(volume["Name"])


def _is_orphan(pattern: re.Pattern[str], kind: str, name: str) -> bool:
    found = pattern.fullmatch(name)
    return found is not None and not (state.home() / kind / found[1]).exists()
