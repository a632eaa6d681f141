"""Controlling a stdio proxy from outside its sandbox. `stdio_proxy.py` describes what the two say to each other."""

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

_Stream = Literal["stdio", "child"]
"""The proxy's own standard input and output, or those of its child."""


class ProxyClient:
    """The connection to one running proxy. What is sent after it has closed is dropped."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, launch: JsonObject) -> None:
        self.launch = launch
        """The `argv`, `env` and `cwd` that the proxy was started with."""
        self.has_child = False
        self.child_exit_code: int | None = None
        self._reader = reader
        self._writer = writer

    def write(self, stream: _Stream, line: bytes) -> None:
        """Write a line to the proxy's standard output, or to its child's input."""
        self._send(b"i" if stream == "stdio" else b"c", line)

    def write_stderr(self, text: str) -> None:
        """Have the proxy write `text` as a line of its standard error."""
        self._send(b"e", text.encode())

    def start_child(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """Have the proxy start its one child, with `env` on top of its own variables."""
        self.has_child = True
        self._send(b"s", codec.dumps({"argv": argv, "env": env}))

    def exit(self, code: int) -> None:
        """Have the proxy kill its child and exit with this code."""
        self._send(b"x", b"%d" % code)

    def close(self) -> None:
        """Hang up, which makes the proxy exit with 0."""
        self._writer.close()

    async def lines(self) -> AsyncIterator[tuple[_Stream, bytes]]:
        """The lines of the proxy's standard input and of its child's output, until either exits."""
        with suppress(ConnectionError):
            async for line in self._reader:
                if line.startswith(b"x"):
                    self.child_exit_code = int(line[1:])
                    return
                stream: _Stream = "stdio" if line.startswith(b"i") else "child"
                if line[1:].strip():
                    yield stream, line[1:-1]

    def _send(self, tag: bytes, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(tag + data + b"\n")


@asynccontextmanager
async def proxied_agent(
    resources: SandboxResources, folder: str, descriptor: JsonObject
) -> AsyncIterator[AsyncIterator[ProxyClient]]:
    """Make `folder` an ACP bridge's implementation directory whose `agent` is a stdio proxy.

    Yields an iterator with a client for each start of `agent`. `descriptor` goes into `implementation.json`.
    """
    pipe = f"{folder}/proxies"
    script = f'#!/bin/sh\nexec {shlex.join(resources.proxy_command(pipe))} "$@"\n'
    implementation = codec.dumps_text(descriptor | {"executablePath": "agent"})
    # The pipe is opened for writing too, so that it does not end when one proxy has announced itself.
    watcher = await resources.sandbox.spawn(
        f"set -e; mkdir -p {shlex.quote(folder)}; cd {shlex.quote(folder)}; rm -f proxies; mkfifo proxies\n"
        f"printf %s {shlex.quote(script)} >agent; printf %s {shlex.quote(implementation)} >implementation.json\n"
        "chmod +x agent; exec 0<>proxies; echo; exec cat"
    )
    try:
        if await anext(watcher.stdout, None) is None:
            raise SandboxError(f"Cannot put a scripted agent in {folder}")
        yield _connect_to_each(resources, watcher)
    finally:
        await asyncio.shield(watcher.kill())


async def _connect_to_each(resources: SandboxResources, watcher: Process) -> AsyncIterator[ProxyClient]:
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
