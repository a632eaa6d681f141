"""Working a puppet (see `stdio_proxy.py`) from outside its sandbox."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Literal
from urllib.parse import urlsplit

from conformance.bridge.drivers.environment import SandboxResources
from harness import limits
from harness._util import codec
from harness._util.json_values import JsonObject
from harness.errors import SandboxError
from harness.protocol.jsonrpc import Lines
from harness.sandbox.contract import Process

Stream = Literal["stdio", "child"]


class ProxyClient:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, launch: JsonObject) -> None:
        self.launch = launch
        """The `argv`, `env` and `cwd` that the puppet was started with."""
        self.has_child = False
        self.child_exit_code: int | None = None
        self._reader = reader
        self._writer = writer

    def write(self, stream: Stream, line: bytes) -> None:
        self._order(b"i" if stream == "stdio" else b"c", line)

    def write_stderr(self, text: str) -> None:
        self._order(b"e", text.encode())

    def start_child(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self.has_child = True
        self._order(b"s", codec.dumps({"argv": argv, "env": env}))

    def exit(self, code: int) -> None:
        self._order(b"x", b"%d" % code)

    def close(self) -> None:
        self._writer.close()

    async def lines(self) -> AsyncIterator[tuple[Stream, bytes]]:
        """What the puppet and its child are sent, until either exits."""
        with suppress(ConnectionError):
            async for line in self._reader:
                if line.startswith(b"x"):
                    self.child_exit_code = int(line[1:])
                    return
                if line[1:].strip():
                    yield "stdio" if line.startswith(b"i") else "child", line[1:-1]

    def _order(self, tag: bytes, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(tag + data + b"\n")


@asynccontextmanager
async def proxied_agent(
    resources: SandboxResources, folder: str, descriptor: JsonObject
) -> AsyncIterator[AsyncIterator[ProxyClient]]:
    """Make `folder` an ACP bridge's implementation directory, and give each puppet that is started from it."""
    pipe = f"{folder}/puppets"
    script = f'#!/bin/sh\nexec {shlex.join(resources.proxy_command(pipe))} "$@"\n'
    implementation = codec.dumps_text(descriptor | {"executablePath": "agent"})
    # The pipe is opened for writing too, so that it does not end when one puppet has announced itself.
    watcher = await resources.sandbox.spawn(
        f"set -e; mkdir -p {shlex.quote(folder)}; cd {shlex.quote(folder)}; rm -f puppets; mkfifo puppets\n"
        f"printf %s {shlex.quote(script)} >agent; printf %s {shlex.quote(implementation)} >implementation.json\n"
        "chmod +x agent; exec 0<>puppets; echo; exec cat"
    )
    try:
        if await anext(watcher.stdout, None) is None:
            raise SandboxError(f"Cannot put a scripted agent in {folder}")
        yield _arrivals(resources, watcher)
    finally:
        await asyncio.shield(watcher.kill())


async def _arrivals(resources: SandboxResources, watcher: Process) -> AsyncIterator[ProxyClient]:
    announcements = Lines()
    async for chunk in watcher.stdout:
        for announcement in announcements.feed(chunk):
            port, secret = announcement.split()
            address = urlsplit((await resources.expose_port(int(port))).url)
            with suppress(ConnectionError):
                reader, writer = await asyncio.open_connection(address.hostname, address.port, limit=limits.LINE_BYTES)
                writer.write(secret + b"\n")
                if greeting := await reader.readline():
                    yield ProxyClient(reader, writer, codec.loads(greeting[1:]))
