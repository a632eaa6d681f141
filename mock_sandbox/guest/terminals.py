"""Runs commands on pseudo-terminals. A channel carries what a plain command's does, with all output as stdout."""

from __future__ import annotations

import asyncio
import fcntl
import os
import signal
import struct
import termios
from contextlib import ExitStack, suppress
from typing import Any

from . import pipes, processes
from .commands import KILL_ROUNDS, Commands
from .link import LinkChannel
from .operation import NoFields
from .requests import EXIT, STDOUT, ResizeRequest, TerminalRequest

HANG_UP_SECONDS = 2  # for an editor to save its work, or a shell its history
_POLL_SECONDS = 0.05
_IUTF8 = 0x4000  # on Linux and macOS; `termios` names it from Python 3.13 on


class Terminals:
    """The guest's pseudo-terminals, each with one of `commands` as the leader of its session."""

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._masters: dict[str, int] = {}

    async def run(self, channel: LinkChannel, request: TerminalRequest) -> None:
        """Run a command to its end. If the channel closes first, hang up, and kill whatever outlives that."""
        with ExitStack() as opened:
            master, slave = (opened.enter_context(open(end, "r+b", buffering=0)) for end in os.openpty())  # noqa: ASYNC230
            _expect_utf8(slave.fileno())
            _set_size(master.fileno(), request["columns"], request["rows"])
            command = self._commands.start(request, slave.fileno(), slave.fileno(), _take_terminal)
            self._masters[request["token"]] = master.fileno()
            opened.callback(self._masters.pop, request["token"])
            channel.post_json({"pid": command.process.pid})
            # Each closes its file when it is done, and closing the last would hang up.
            output, keys = (opened.enter_context(open(os.dup(master.fileno()), "r+b", buffering=0)) for _ in range(2))  # noqa: ASYNC230
            pump = asyncio.ensure_future(pipes.pump(output, STDOUT, channel))
            feeder = asyncio.ensure_future(pipes.feed(channel, keys))
            # Our own end of the slave stays open until now, as a command may close the terminal and open it again.
            endings: list[asyncio.Future[Any]] = [command.exited, channel.closed]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            slave.close()
            was_dropped = channel.closed.done()
            if was_dropped:
                children = processes.descendants(command.process.pid)  # while they can still be traced to it
            else:
                await asyncio.wait([pump], timeout=pipes.LINGER_SECONDS)
                pipes.flush(output, STDOUT, channel)
                channel.post(EXIT + b"%d" % command.exited.result())
                channel.close()
            pump.cancel()
            feeder.cancel()
            await asyncio.wait([pump, feeder])
        self._commands.forget(request["token"])
        if was_dropped:
            await self._end_session(command.process.pid, children, request["sudo"])

    async def resize(self, channel: LinkChannel, request: ResizeRequest) -> NoFields:
        """Set a terminal's size. The kernel tells its foreground job."""
        if request["token"] in self._masters:
            _set_size(self._masters[request["token"]], request["columns"], request["rows"])
        return {}

    async def _end_session(self, leader: int, children: list[int], sudo: bool) -> None:
        """The kernel's SIGHUP reaches only the leader, and nothing makes a process obey it."""

        async def send(targets: list[int], number: int) -> None:
            if not processes.send(targets, number) and sudo:
                with suppress(OSError):  # the image has no sudo
                    await self._commands.send_as_root(targets, number)

        loop = asyncio.get_running_loop()
        deadline = loop.time() + HANG_UP_SECONDS
        left = processes.of_session(leader, children)
        for number in (signal.SIGHUP, signal.SIGCONT):  # a stopped job must run to act on it
            await send([pid for pid in left if pid != leader], number)
        while left and loop.time() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            left = processes.of_session(leader, left)
        for _ in range(KILL_ROUNDS):  # some may be forking meanwhile
            if not left:
                return
            await send(left, signal.SIGKILL)
            await asyncio.sleep(_POLL_SECONDS)
            left = processes.of_session(leader, left)


def _take_terminal() -> None:
    """In the child, which leads a new session. Without a controlling terminal there is no Ctrl-C or job control."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _expect_utf8(terminal: int) -> None:
    """So that Backspace erases a whole character."""
    modes = termios.tcgetattr(terminal)
    modes[0] |= _IUTF8
    termios.tcsetattr(terminal, termios.TCSANOW, modes)


def _set_size(terminal: int, columns: int, rows: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
