"""Carries a TCP connection over a channel."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from .link import CHUNK, Channel


async def relay(channel: Channel, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy both ways, passing on half-closes, until both have ended or one side has gone."""

    async def to_channel() -> None:
        try:
            while data := await reader.read(CHUNK):
                await channel.write(data)
            channel.write_eof()
        except OSError:
            channel.close()

    sending = asyncio.ensure_future(to_channel())
    try:
        with suppress(OSError):
            while data := await channel.read():
                writer.write(data)
                await writer.drain()
            writer.write_eof()
            await asyncio.wait([sending, channel.closed], return_when=asyncio.FIRST_COMPLETED)
    finally:
        sending.cancel()
        channel.close()
        writer.close()
