"""Carries a TCP connection over a channel. Only a connection that ended well is closed; any other is reset."""

from __future__ import annotations

import asyncio
import socket
import struct
from contextlib import suppress

from .link import LinkChannel
from .receiver import Receiver


async def relay(channel: LinkChannel, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy both ways, passing on half-closes, until both have ended or one side has gone."""
    reset_on_close(writer)
    sending = asyncio.ensure_future(_send(Receiver(reader, writer), channel))
    try:
        with suppress(OSError):
            while data := await channel.read():
                if not writer.is_closing():
                    writer.write(data)
                    with suppress(OSError):  # what was read from the socket before it broke is still to be sent
                        await writer.drain()
                elif sending.done():
                    return
            writer.write_eof()
            await asyncio.wait([sending, channel.closed], return_when=asyncio.FIRST_COMPLETED)
            await close_cleanly(writer)
            channel.close()
    finally:
        if sending.cancel():
            channel.abort()
        else:  # all that was read from the socket is on its way, and a reset could overtake it
            channel.close()
        writer.transport.abort()


def reset_on_close(writer: asyncio.StreamWriter) -> None:
    """Have the kernel reset the connection when its socket closes, be that because this process was killed."""
    _set_linger(writer, reset=True)


async def close_cleanly(writer: asyncio.StreamWriter) -> None:
    """Hand all that was written to the kernel, and only then undo `reset_on_close`."""
    if writer.transport.get_write_buffer_size():
        writer.transport.set_write_buffer_limits(0)
        await writer.drain()
    close_flushed(writer)


def close_flushed(writer: asyncio.StreamWriter) -> None:
    """`close_cleanly`, for a writer that holds nothing back."""
    if not writer.is_closing():
        _set_linger(writer, reset=False)
        writer.close()


def _set_linger(writer: asyncio.StreamWriter, *, reset: bool) -> None:
    with suppress(OSError):  # the connection is gone already
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))


async def _send(receiver: Receiver, channel: LinkChannel) -> None:
    try:
        while data := await receiver.read():
            await channel.write(data)
        channel.write_eof()
    except OSError:
        channel.abort()
