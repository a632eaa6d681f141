"""Carries a command's input and output between its channel and its pipes or terminal, with back-pressure."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from .link import CHUNK, WINDOW, ChannelError, LinkChannel

LINGER_SECONDS = 0.25  # how long a background child that holds the output open delays the exit code


async def pump(source: IO[bytes], tag: bytes, channel: LinkChannel) -> None:
    """Send all that comes from `source`, and close it at its end. Once the channel has closed, it is dropped."""
    loop = asyncio.get_running_loop()
    os.set_blocking(source.fileno(), False)
    with source:
        while (data := _read(source)) != b"":
            if data is None:
                await _ready(source, loop.add_reader, loop.remove_reader)
                continue
            with suppress(ChannelError):
                await channel.write(tag + data)
            await asyncio.sleep(0)


def flush(source: IO[bytes], tag: bytes, channel: LinkChannel) -> None:
    """Send the end of a command's output, which a `pump` that waits for a slow reader has left in `source`."""
    room = WINDOW
    while room > 0 and not source.closed and (data := _read(source)):
        channel.post(tag + data)
        room -= len(data)


async def feed(channel: LinkChannel, sink: IO[bytes]) -> None:
    """Write the channel's messages to `sink`, and close it after the last."""
    loop = asyncio.get_running_loop()
    os.set_blocking(sink.fileno(), False)
    with suppress(OSError), sink:
        while data := await channel.read():
            while data:
                written = sink.write(data) or 0  # None if it is full
                data = data[written:]
                if data:
                    await _ready(sink, loop.add_writer, loop.remove_writer)


def _read(source: IO[bytes]) -> bytes | None:
    """As much as fits in a message beside its tag. None if there is nothing yet, and no bytes at the end."""
    try:
        return source.read(CHUNK - 1)
    except OSError:  # how a terminal ends on Linux
        return b""


async def _ready(file: IO[bytes], watch: Callable[..., None], unwatch: Callable[[int], bool]) -> None:
    ready = asyncio.Event()
    watch(file.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(file.fileno())
