"""A container with no network of its own, whose first process is the guest. Podman serves as well as Docker."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from weakref import WeakValueDictionary

from docker import APIClient
from typing_extensions import override

from harness.errors import SandboxError
from mock_sandbox import state
from mock_sandbox.engines import (
    docker_client,
    docker_container,
    docker_image,
    docker_names,
    docker_snapshots,
    docker_users,
)
from mock_sandbox.engines.base import Engine, Progress, SavedFiles, StartedGuest
from mock_sandbox.engines.docker_client import call
from mock_sandbox.engines.docker_info import info_of
from mock_sandbox.engines.docker_stream import AttachedStream
from mock_sandbox.guest.link import Link
from mock_sandbox.settings import Host, LaunchOptions, Spec
from mock_sandbox.state import SandboxRecord, Snapshot


class DockerEngine(Engine):
    """Runs each sandbox as a container, and saves each snapshot as an image."""

    def __init__(self) -> None:
        self._links: WeakValueDictionary[str, Link] = WeakValueDictionary()  # to the guests, by their sandboxes' keys

    @override
    def problem(self) -> str | None:
        try:
            return docker_client.problem(self.address())
        except SandboxError as error:
            return str(error)

    @override
    def address(self) -> str:
        return docker_client.address()

    @override
    async def unenforced_limits(self) -> frozenset[str]:
        return (await call(None, info_of)).unenforced

    @override
    async def template_variant(self, spec: Spec) -> tuple[str, ...]:
        user = await call(None, lambda client: docker_users.user_for(spec, info_of(client)))
        return ("root",) if user.mapping == "root" else ()

    @override
    async def prepare(self, spec: Spec, host: Host, progress: Progress) -> str:
        name = spec.image or docker_image.default_tag(host.base_image)
        loop = asyncio.get_running_loop()

        def report(line: str) -> None:
            loop.call_soon_threadsafe(progress, line)

        def find() -> Awaitable[str | None]:
            return call(None, lambda client: docker_image.image_id(client, name))

        if found := await find():
            return found
        (await call(None, info_of)).refuse_unenforced(spec)  # now, and not after a long build
        # Two builds at once would give two images, and so two sets of templates.
        async with state.locked(state.runtime_folder() / f"image-{state.digest(self.address())}.lock", create=True):
            if not await find():
                if spec.image:
                    await call(None, lambda client: docker_image.pull(client, name, host, report))
                else:
                    await call(None, lambda client: docker_image.build(client, host, report))
        return await find() or name

    @override
    def layers_from(self, source: Snapshot) -> list[str]:
        return [*source.layers, source.key]

    @override
    async def create(self, record: SandboxRecord, source: Snapshot | None, options: LaunchOptions) -> None:
        await call(record.docker_host, lambda client: docker_container.create(client, record, source, options))

    @override
    async def start(self, record: SandboxRecord, options: LaunchOptions, link: Link) -> StartedGuest:
        host = record.docker_host
        stream = AttachedStream(link)

        def halt() -> Awaitable[bool]:
            return call(host, lambda client: docker_container.halt(client, record))

        async def end() -> str:
            with suppress(SandboxError):
                if await halt():
                    return "It ran out of memory; raise memory_mb."
            return stream.stderr.decode(errors="replace")

        if record.ended_because:
            await halt()
        attached = await call(host, lambda client: docker_container.attach_and_start(client, record))
        try:
            account = await call(host, lambda client: docker_users.set_up(client, record, options))
        except BaseException:
            attached.close()
            await end()
            raise
        self._links[record.key] = link
        await asyncio.get_running_loop().create_connection(lambda: stream, sock=attached)
        env = docker_users.environment(record, options)
        return StartedGuest(record.spec.work_path, env, end, account, inherit_env=True)

    @override
    async def snapshot(self, record: SandboxRecord, snapshot: Snapshot) -> SavedFiles:
        link = self._links.get(record.key)
        return await call(record.docker_host, lambda client: docker_snapshots.save(client, record, snapshot, link))

    @override
    async def holds(self, snapshot: Snapshot) -> bool:
        name = docker_names.image(snapshot.key)
        return bool(await call(snapshot.docker_host, lambda client: docker_image.image_id(client, name)))

    @override
    async def remove(self, record: SandboxRecord | Snapshot) -> None:
        def remove(client: APIClient) -> None:
            if isinstance(record, SandboxRecord):
                docker_container.remove(client, record)
            docker_snapshots.remove_images(client, record)

        if record.docker_host:
            await call(record.docker_host, remove)
