"""A container with no network of its own, whose first process is the guest."""

import asyncio
import os
import re
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from http import HTTPStatus
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from docker import APIClient
from docker.errors import APIError, NotFound, create_api_error_from_http_exception
from docker.types import LogConfig, Mount
from requests import HTTPError, Response
from typing_extensions import override

from harness.errors import SandboxError
from mock_sandbox import state
from mock_sandbox.engines import docker_client, docker_image, docker_volumes
from mock_sandbox.engines.base import UV_CACHE, Engine, Progress, SavedFiles, StartedGuest
from mock_sandbox.engines.docker_remote import in_the_clear
from mock_sandbox.engines.docker_stream import LOADER, AttachedStream
from mock_sandbox.guest.link import Link
from mock_sandbox.guest.requests import SandboxAccount
from mock_sandbox.settings import Host, LaunchOptions, Spec
from mock_sandbox.state import SandboxRecord, Snapshot, StoredRecord

T = TypeVar("T")

MEMORY_MB = 4096
PROCESSES = 4096
STACKED_SNAPSHOTS = 64  # each adds a layer, and Docker refuses an image of about 125
SNAPSHOTS = "harness-kit-snapshot"
HOME_LABEL = "harness-kit.home"
_NOT_FOUND_EXIT_CODE = 127

# Only for the guest's first moments, before any command runs: it adds the user, sets up loopback and drops them all.
_SETUP_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "NET_ADMIN", "SETGID", "SETPCAP", "SETUID"]


class DockerEngine(Engine):
    """Runs each sandbox as a container, and saves each snapshot as an image."""

    def __init__(self) -> None:
        self._links: WeakValueDictionary[str, Link] = WeakValueDictionary()  # to the guests, by their sandboxes' keys

    @override
    def problem(self) -> str | None:
        try:
            with docker_client.engine_at(None) as client:
                client.ping()
        except SandboxError as error:
            return str(error)
        return None

    @override
    def address(self) -> str:
        return docker_client.address()

    @override
    async def prepare(self, spec: Spec, host: Host, progress: Progress) -> str:
        name = spec.image or docker_image.default_tag(host.base_image)
        loop = asyncio.get_running_loop()

        def report(line: str) -> None:
            loop.call_soon_threadsafe(progress, line)

        def find() -> Awaitable[str | None]:
            return _with_client(None, lambda client: docker_image.image_id(client, name))

        if found := await find():
            return found
        # Two builds at once would give two images, and so two sets of templates.
        async with state.locked(state.runtime_folder() / "image.lock", create=True):
            if not await find():
                if spec.image:
                    await _with_client(None, lambda client: docker_image.pull(client, name, report))
                else:
                    await _with_client(None, lambda client: docker_image.build(client, host, report))
        return await find() or name

    @override
    def layers_from(self, source: Snapshot) -> list[str]:
        return [*source.layers, source.key]

    @override
    async def create(self, record: SandboxRecord, source: Snapshot | None, options: LaunchOptions) -> None:
        await _with_client(record, lambda client: _create_container(client, record, source, options))

    @override
    async def start(self, record: SandboxRecord, options: LaunchOptions, link: Link) -> StartedGuest:
        spec = record.spec
        if record.ended_because:
            await _with_client(record, lambda client: _halt(client, record))
        attached = await _with_client(record, lambda client: _attach_and_start(client, record))
        stream = AttachedStream(link)
        self._links[record.key] = link
        await asyncio.get_running_loop().create_connection(lambda: stream, sock=attached)

        async def end() -> str:
            with suppress(SandboxError):
                if await _with_client(record, lambda client: _halt(client, record)):
                    return "It ran out of memory; raise memory_mb."
            return stream.stderr.decode(errors="replace")

        env = {"HOME": spec.home_path, "USER": spec.account}
        directories = [spec.home_path, spec.work_path]
        if options.bootstrap:
            env["UV_CACHE_DIR"] = UV_CACHE
            directories.append(UV_CACHE)
        return StartedGuest(spec.work_path, env, end, _account(spec, directories), inherit_env=True)

    @override
    async def snapshot(self, record: SandboxRecord, snapshot: Snapshot) -> SavedFiles:
        flatten = len(record.layers) >= STACKED_SNAPSHOTS

        def save(client: APIClient) -> int:
            container = client.inspect_container(_container(record))
            # A supervisor that died during a snapshot has left it paused.
            is_running = container["State"]["Status"] == "running"
            pause = _paused(client, record, self._links.get(record.key)) if is_running else nullcontext()
            with pause:
                volume_bytes = docker_volumes.save(client, container, snapshot)
                if flatten:
                    _import_flat(client, record, snapshot)
                else:
                    client.commit(_container(record), SNAPSHOTS, snapshot.key)
            return volume_bytes + int(client.history(_image(snapshot.key))[0]["Size"])  # type: ignore[no-untyped-call]

        size = await _with_client(record, save)
        return SavedFiles([] if flatten else record.layers, size)

    @override
    async def holds(self, snapshot: Snapshot) -> bool:
        return bool(await _with_client(snapshot, lambda client: docker_image.image_id(client, _image(snapshot.key))))

    @override
    async def remove(self, record: SandboxRecord | Snapshot) -> None:
        def remove(client: APIClient) -> None:
            with suppress(NotFound):
                if isinstance(record, SandboxRecord):
                    # Also any that was copying a volume when its supervisor died, as it would keep the volume.
                    found = client.containers(all=True, filters={"name": _container(record)})
                    for container in sorted(found, key=lambda one: one["Names"]):  # the sandbox's own comes last
                        client.remove_container(container["Id"], force=True, v=True)
            # A deleted snapshot's image stays until the last container and image that stand on it have gone.
            own = [record.key] if isinstance(record, Snapshot) else []
            for key in reversed([*record.layers, *own]):
                if key in own or not (state.home() / Snapshot.kind / key).exists():
                    with suppress(APIError):
                        client.remove_image(_image(key))

        if record.docker_host:
            await _with_client(record, remove)


def remove_leftovers(*, caches: bool) -> Iterator[str]:
    """Remove this state folder's containers that have lost their directory, and images that have lost their name."""
    ours = {"label": f"{HOME_LABEL}={state.home()}"}
    with docker_client.engine_at(None) as client:
        for container in client.containers(all=True, filters=ours):
            name = container["Names"][0].lstrip("/")
            if not (state.home() / SandboxRecord.kind / name.rpartition("-")[2]).exists():
                with suppress(APIError):
                    client.remove_container(name, force=True, v=True)
                    yield f"container {name}"
        for image in client.images(filters=ours):
            tags = image["RepoTags"] or [image["Id"]]
            for tag in tags:
                if not (state.home() / Snapshot.kind / tag.rpartition(":")[2]).exists():
                    with suppress(APIError):  # a sandbox still stands on it
                        client.remove_image(tag)
                        yield f"image {tag}"
        if caches:
            with suppress(APIError):
                client.remove_volume(_cache_volume())


async def _with_client(record: StoredRecord | None, action: Callable[[APIClient], T]) -> T:
    def work() -> T:
        with docker_client.engine_at(record.docker_host if record else None) as client:
            return action(client)

    return await asyncio.to_thread(work)


def _container(record: SandboxRecord) -> str:
    return f"harness-kit-{record.key}"


def _image(key: str) -> str:
    return f"{SNAPSHOTS}:{key}"


def _cache_volume() -> str:
    return f"harness-kit-uv-{os.getuid()}"


def _account(spec: Spec, directories: list[str]) -> SandboxAccount:
    """The user's own ids, so that a mounted folder can be written; never root's. Mounted folders keep their owner."""
    own = [path for path in directories if not spec.is_mounted(path)]
    uid = 1000 if os.getuid() == 0 else os.getuid()
    gid = 1000 if os.getgid() == 0 else os.getgid()
    return {"name": spec.account, "uid": uid, "gid": gid, "home": spec.home_path, "sudo": spec.sudo, "directories": own}


def _create_container(
    client: APIClient, record: SandboxRecord, source: Snapshot | None, options: LaunchOptions
) -> None:
    spec = record.spec
    mounts = [Mount(spec.target_of(mount), mount.source, "bind", mount.read_only) for mount in spec.mounts]
    if options.bootstrap:
        mounts.append(Mount(UV_CACHE, _cache_volume(), "volume"))
    taken = {mount["Target"] for mount in mounts}
    volumes = [path for path in docker_volumes.saved_paths(source) if path not in taken] if source else []
    mounts += map(docker_volumes.empty_volume, volumes)
    privileges: dict[str, Any] = (
        {"cap_add": ["NET_ADMIN"]}
        if spec.sudo
        else {"cap_drop": ["ALL"], "cap_add": _SETUP_CAPABILITIES, "security_opt": ["no-new-privileges"]}
    )
    memory = f"{spec.memory_mb or MEMORY_MB}m"
    image = _image(source.key) if source else spec.image
    client.create_container(
        image or "",
        name=_container(record),
        entrypoint=["python3", "-I", "-S", "-X", "utf8", "-c", LOADER],
        command=["harness-guest"],
        user="0:0",
        hostname="sandbox",
        stdin_open=True,
        labels={HOME_LABEL: str(state.home())},
        healthcheck={"test": ["NONE"]},
        use_config_proxy=False,
        host_config=client.create_host_config(
            network_mode="none",
            dns=["127.0.0.2"],
            dns_search=["."],
            extra_hosts={"sandbox": "127.0.0.1"},
            log_config=LogConfig(type="none"),  # or Docker would copy the guest's whole stream, keys and all, to disk
            mem_limit=memory,
            memswap_limit=memory,
            pids_limit=spec.processes or PROCESSES,
            nano_cpus=int((spec.cpus or 0) * 1e9),
            mounts=mounts,
            **privileges,
        ),
    )
    if source and volumes:
        docker_volumes.restore(client, client.inspect_container(_container(record)), source, volumes)


@contextmanager
def _paused(client: APIClient, record: SandboxRecord, link: Link | None) -> Iterator[None]:
    """So that the files and the volumes are saved as of one moment, however long that takes."""
    with ExitStack() as undo:
        if link:
            undo.enter_context(link.expecting_silence())
        client.pause(_container(record))
        undo.callback(client.unpause, _container(record))
        yield


def _import_flat(client: APIClient, record: SandboxRecord, snapshot: Snapshot) -> None:
    """Save a container as an image of one layer. Only files go along by themselves; the rest is said again."""

    def assign(name: str, value: str) -> str:
        return name + '="' + re.sub(r'(["$\\])', r"\\\1", value) + '"'

    variables = client.inspect_container(_container(record))["Config"]["Env"] or ()
    changes = [f"ENV {assign(*variable.split('=', 1))}" for variable in variables if "=" in variable]
    changes.append(f"LABEL {assign(HOME_LABEL, str(state.home()))}")
    client.import_image(client.export(_container(record)), SNAPSHOTS, snapshot.key, changes=changes, stream_src=True)


def _attach_and_start(client: APIClient, record: SandboxRecord) -> socket.socket:
    """Start the container, and return a plain socket that has carried its stdio from the first byte."""
    with ExitStack() as opened:
        response = opened.enter_context(_attach(client, record))
        _start(client, record)
        connection = response.raw.connection
        if connection and isinstance(connection.sock, ssl.SSLSocket):
            return in_the_clear(connection.sock, opened.pop_all())
        return socket.socket(fileno=os.dup(response.raw.fileno()))


def _attach(client: APIClient, record: SandboxRecord) -> Response:
    """The SDK's `attach_socket` hides the response, which must be closed when its socket is done with."""
    response = client.post(
        f"{client.base_url}/v{client.api_version}/containers/{_container(record)}/attach",
        params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1},
        headers={"Connection": "Upgrade", "Upgrade": "tcp"},
        stream=True,
    )
    if response.status_code == HTTPStatus.NOT_FOUND:
        response.close()
        raise SandboxError(f"The container of the sandbox {record.name!r} has been removed from Docker")
    try:
        response.raise_for_status()
    except HTTPError as error:
        create_api_error_from_http_exception(error)  # raises it
    return response


def _start(client: APIClient, record: SandboxRecord) -> None:
    try:
        client.start(_container(record))
    except APIError as error:
        if client.inspect_container(_container(record))["State"]["ExitCode"] != _NOT_FOUND_EXIT_CODE:
            raise
        raise SandboxError(
            "The image has no python3, which the guest needs (3.9 or later). Add it, or name the image in "
            f"HARNESS_BASE_IMAGE to have the default image built on it. Docker says: {error.explanation}"
        ) from None


def _halt(client: APIClient, record: SandboxRecord) -> bool:
    """Make sure that the container has stopped. True if its guest was killed for want of memory."""
    with suppress(NotFound):
        with suppress(APIError):  # it has stopped already
            client.kill(_container(record))
        client.wait(_container(record), docker_client.TIMEOUT_SECONDS)
        status = client.inspect_container(_container(record))["State"]
        return bool(status["OOMKilled"] and status["ExitCode"] == 137)
    return False
