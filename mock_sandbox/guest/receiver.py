"""Reads a connection as the kernel does: all that arrived, and only then the error.

asyncio drops what is unread when a connection breaks, such as the 413 of a server that will not take an upload.
"""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress
from typing import Any

from .link import CHUNK


class Receiver(asyncio.Protocol):
    """Stands between a plain socket's transport and its streams. Read from it in place of `reader`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._socket = writer.get_extra_info("socket")
        self._streams: Any = writer.transport.get_protocol()
        self._has_ended = False
        self._error: Exception | None = None
        writer.transport.set_protocol(self)

    async def read(self) -> bytes:
        """Some bytes, or none at the end. A broken connection raises only after all that arrived."""
        data = await self._reader.read(CHUNK)
        if self._error and not data:
            raise self._error
        return data

    def data_received(self, data: bytes) -> None:
        """Pass the bytes on to the streams."""
        self._streams.data_received(data)

    def eof_received(self) -> bool:
        """Note that the peer ended cleanly, so that a later error is ignored."""
        self._has_ended = True
        return bool(self._streams.eof_received())

    def pause_writing(self) -> None:
        """Hold up the streams' writer."""
        self._streams.pause_writing()

    def resume_writing(self) -> None:
        """Let the streams' writer go on."""
        self._streams.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        """Rescue what the kernel still has, and keep the error for `read`."""
        if exc and not self._has_ended:
            self._error = exc
            with suppress(OSError):  # the socket is open until this call returns
                while data := os.read(self._socket.fileno(), CHUNK):
                    self._streams.data_received(data)
        self._streams.connection_lost(None)
