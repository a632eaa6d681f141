"""A loopback TCP proxy whose connections can be cut or silenced."""

import asyncio
from contextlib import suppress


class CuttableProxy:
    def __init__(self, target_port):
        """`target_port` is an async function, asked on each connection."""
        self.connections = 0
        self._target_port = target_port
        self._writers = set()
        self._silenced = set()
        self._tasks = set()
        self._down = False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"ws://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/"
        return self

    async def __aexit__(self, *exc_info):
        self.refuse()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()

    def silence(self):
        """Open connections swallow all that is written to them, and stay open."""
        self._silenced |= self._writers

    def go_down(self):
        """Cut every connection, new ones too, until `come_up`."""
        self._down = True
        self.cut()

    def come_up(self):
        self._down = False

    def refuse(self):
        self._server.close()
        self.cut()

    async def _accept(self, reader, writer):
        if self._down:
            return writer.transport.abort()
        self._tasks.add(task := asyncio.current_task())
        task.add_done_callback(self._tasks.discard)
        self.connections += 1
        self._writers.add(writer)
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", await self._target_port())
            self._writers.add(far_writer)
            await asyncio.gather(self._carry(reader, far_writer), self._carry(far_reader, writer))
        self._close(writer)

    async def _carry(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                if writer not in self._silenced:
                    writer.write(data)
                    await writer.drain()
        self._close(writer)

    def _close(self, writer):
        writer.close()
        self._writers.discard(writer)
