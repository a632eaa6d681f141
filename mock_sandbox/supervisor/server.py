"""The supervisor's life: it accepts callers, keeps the table of sandboxes, and exits when it has nothing to hold."""

import asyncio
import os
import signal
import socket
from contextlib import suppress

from harness import limits
from harness.errors import LimitError
from mock_sandbox.state import SandboxRecord, no_such_sandbox
from mock_sandbox.supervisor.caller import Caller
from mock_sandbox.supervisor.machine import Machine

LINGER_SECONDS = 30
IDLE_POLL_SECONDS = 0.25


class Supervisor:
    def __init__(self) -> None:
        self.address = ""
        self._machines: dict[str, Machine] = {}
        self._callers: dict[asyncio.Task[None], Caller] = {}
        self._idle_seconds = 0.0
        self._linger = float(os.environ.get("HARNESS_SUPERVISOR_LINGER", LINGER_SECONDS))
        self._told_to_stop = False

    async def serve(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self.address = listener.getsockname()
        loop.add_signal_handler(signal.SIGTERM, setattr, self, "_told_to_stop", True)
        server = await loop.create_unix_server(self._accept, sock=listener, backlog=socket.SOMAXCONN)
        while self._idle_seconds <= self._linger and not self._told_to_stop:
            self._idle_seconds += IDLE_POLL_SECONDS
            await asyncio.sleep(IDLE_POLL_SECONDS)
            self._machines = {key: machine for key, machine in self._machines.items() if not machine.destroyed}
            if self._callers or self._running():
                self._idle_seconds = 0
        with suppress(FileNotFoundError):
            os.unlink(self.address)
        server.close()
        await asyncio.gather(*(machine.stop("Its supervisor was told to stop") for machine in self._machines.values()))
        os._exit(0)  # a spare guest sees its stream close and follows

    def leave_when_idle(self) -> None:
        self._linger = 0

    def give_up(self, key: str) -> None:
        """Leave a stopped sandbox to another supervisor, unless a caller here still has to do with it."""
        machine = self._machines.get(key)
        in_use = any(caller.attached is machine for caller in self._callers.values())
        if machine and not (in_use or machine.running or machine.destroyed):
            self._machines.pop(key).unlock()

    def add(self, record: SandboxRecord) -> Machine:
        record.supervisor = self.address
        machine = self._machines[record.key] = Machine(record)
        return machine

    def find(self, name: str, key: str | None) -> Machine:
        record = SandboxRecord.find(name)
        if not record or key not in (None, record.key):
            raise no_such_sandbox(name)
        if record.key not in self._machines:
            if record.expires_at:
                record.expires_at, record.ended_because, record.kept = None, "Its supervisor died", True
            self.add(record).save()
        return self._machines[record.key]

    def make_room(self) -> None:
        if self._running() >= limits.SANDBOXES:
            raise LimitError(f"The limit of {limits.SANDBOXES} running sandboxes is reached; see `harness sandbox ls`")

    def _running(self) -> int:
        return sum(machine.running for machine in self._machines.values())

    def _accept(self) -> asyncio.Protocol:
        self._idle_seconds = 0
        caller = Caller(self)
        task = asyncio.create_task(caller.attend())
        self._callers[task] = caller
        task.add_done_callback(self._callers.pop)
        return caller.link
