"""The guest's requests. It knows nothing of its sandbox until `setup`, so one can be started ahead of need."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import stat

from . import confine, files, processes, requests, user_programs
from .commands import Commands
from .link import CHUNK, ChannelError, JsonObject, Link, LinkChannel
from .operation import NoFields
from .relay import relay
from .terminals import Terminals


class _Guest:
    def __init__(self) -> None:
        self.link = Link("The supervisor", self._handle, dialled=False)
        self._commands: Commands | None = None
        self._handlers = dict([requests.SETUP.served_by(self._setup)])

    async def serve(self) -> None:
        """Work until the stream closes, and then kill every process and exit."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self.link.close, "The guest was told to stop")
        source, sink = os.dup(0), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        if stat.S_ISSOCK(os.fstat(source).st_mode):
            await loop.create_connection(lambda: self.link, sock=socket.socket(fileno=source))
        else:
            await loop.connect_write_pipe(lambda: self.link, os.fdopen(sink, "wb"))
            await loop.connect_read_pipe(lambda: self.link, os.fdopen(source, "rb"))
        await self.link.lost
        if self._commands:
            self._commands.kill_all()
        os._exit(0)

    async def _handle(self, channel: LinkChannel, request: JsonObject) -> JsonObject | None:
        name = request["op"]
        if name not in self._handlers:
            raise ChannelError(
                f"The sandbox's guest has no operation {name!r}. Stop the sandbox and resume it.", "SandboxError"
            )
        return await self._handlers[name](channel, request)

    async def _setup(self, channel: LinkChannel, request: requests.SetupRequest) -> NoFields:
        processes.allow_many_files()
        confine.adopt_orphans()
        if isolation := request.get("isolation"):
            from .outbound import Outbound

            confine.prepare(isolation)
            self._outbound = Outbound(self.link)
            await self._outbound.start()
            confine.drop_privileges(isolation)
        os.chdir(request["cwd"])
        inherited = user_programs.image_variables(request["env"]["HOME"]) if request.get("inheritEnv") else {}
        env = {**inherited, **request["env"]}
        user_programs.make_npm_prefix(env)
        self._commands = Commands(env)
        terminals = Terminals(self._commands)
        self._handlers = dict(
            [
                requests.RUN.served_by(self._commands.run),
                requests.SIGNAL.served_by(self._commands.signal),
                requests.TERMINAL.served_by(terminals.run),
                requests.RESIZE.served_by(terminals.resize),
                requests.READ.served_by(files.read),
                requests.WRITE.served_by(files.write),
                requests.CONNECT.served_by(_connect),
            ]
        )
        return {}


async def _connect(channel: LinkChannel, request: requests.PortRequest) -> None:
    try:
        streams = await asyncio.open_connection("127.0.0.1", request["port"], limit=CHUNK)
    except ConnectionRefusedError:
        # A server that binds "localhost" may have picked IPv6.
        streams = await asyncio.open_connection("::1", request["port"], limit=CHUNK)
    await relay(channel, *streams)


def main() -> None:
    """Serve the supervisor on standard input and output. It does not return."""
    # A signal that the supervisor's starter ignored, as shells and nohup do, would stay ignored in every command.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_DFL)

    async def serve() -> None:
        await _Guest().serve()

    asyncio.run(serve())
