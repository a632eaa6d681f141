"""Runs commands. A channel carries the pid, then tagged output, then the exit code; stdin goes the other way."""

from __future__ import annotations

import asyncio
import os
import shutil
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import IO, NamedTuple

from . import processes
from .link import CHUNK, WINDOW, ChannelError, LinkChannel
from .operation import NoFields
from .requests import EXIT, STDERR, STDOUT, RunRequest, SignalRequest

LINGER_SECONDS = 0.25  # how long a background child that holds the output open delays the exit code
KILL_ROUNDS = 100


class _RunningCommand(NamedTuple):
    pid: int
    privileged: bool


class Commands:
    """The guest's child processes. `env` is the environment that each starts with."""

    def __init__(self, env: dict[str, str]) -> None:
        self._shell = shutil.which("bash", path=env.get("PATH")) or shutil.which("bash", path=os.defpath) or "/bin/sh"
        self._env = {"SHELL": self._shell, **env}  # without it, bash looks the user up at every start
        self._exits: dict[int, asyncio.Future[int]] = {}
        self._running: dict[str, _RunningCommand] = {}
        self._loop = asyncio.get_running_loop()
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)

    async def run(self, channel: LinkChannel, request: RunRequest) -> None:
        """Run a command to its end. It goes on if the channel closes, and its output is then dropped."""
        process = self._start(request, subprocess.PIPE)
        assert process.stdout and process.stderr
        self._running[request["token"]] = _RunningCommand(process.pid, bool(request.get("user")))
        channel.post_json({"pid": process.pid})
        pipes = {STDOUT: process.stdout, STDERR: process.stderr}
        pumps = [asyncio.ensure_future(self._pump(pipe, tag, channel)) for tag, pipe in pipes.items()]
        feeder = asyncio.ensure_future(self._feed(channel, process.stdin)) if process.stdin else None
        process.returncode = await self._exits[process.pid]
        if not all(pump.done() for pump in pumps):
            await asyncio.wait(pumps, timeout=LINGER_SECONDS)
        for tag, pipe in pipes.items():
            if pipe.closed:
                continue
            # A pump that waits for a slow reader has left the end of the output in the pipe.
            rest = pipe.read(WINDOW) or b""
            for start in range(0, len(rest), CHUNK // 2):
                channel.post(tag + rest[start : start + CHUNK // 2])
        del self._running[request["token"]]
        channel.post(EXIT + b"%d" % process.returncode)
        channel.close()
        if feeder:
            feeder.cancel()
        await asyncio.gather(*pumps)

    async def signal(self, channel: LinkChannel, request: SignalRequest) -> NoFields:
        """Signal a command's process group. SIGKILL also reaches the children that left it."""
        if running := self._running.get(request["token"]):
            number = int(request["signal"])
            targets = [-running.pid]
            if number == signal.SIGKILL:
                targets += processes.descendants(running.pid)
            if running.privileged:
                script = f"kill -{number} {' '.join(map(str, targets))} 2>/dev/null"
                killer = self._start({"token": "", "command": script, "user": "root"}, subprocess.DEVNULL)
                killer.returncode = await self._exits[killer.pid]
            else:
                processes.send(targets, number)
        return {}

    def kill_all(self) -> None:
        """Kill every process under the guest, in rounds, as some may be forking meanwhile."""
        groups = [-pid for pid in self._exits]
        for _ in range(KILL_ROUNDS):
            survivors = processes.descendants(os.getpid())
            processes.send([*groups, *survivors])
            if not survivors:
                return
            groups = []

    def _start(self, request: RunRequest, output: int) -> subprocess.Popen[bytes]:
        argv = request.get("argv") or [self._shell, "-c", request["command"]]
        env = {**self._env, **request.get("env", {})}
        if user := request.get("user"):
            argv = ["sudo", "-n", "-E", "-H", "-u", user, "--", *argv]
        process = subprocess.Popen(
            argv,
            bufsize=0,
            cwd=request.get("cwd"),
            env=env,
            stdin=subprocess.PIPE if request.get("stdin") else subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        self._exits[process.pid] = self._loop.create_future()
        return process

    def _reap(self) -> None:
        """Orphans are adopted by the guest, so it waits for every child and not only for its commands."""
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if exited := self._exits.pop(pid, None):
                    code = os.waitstatus_to_exitcode(status)
                    exited.set_result(code if code >= 0 else 128 - code)

    async def _pump(self, pipe: IO[bytes], tag: bytes, channel: LinkChannel) -> None:
        os.set_blocking(pipe.fileno(), False)
        with pipe:
            while True:
                data = pipe.read(CHUNK - len(tag))
                if data == b"":
                    return
                if data is None:  # nothing yet
                    await self._ready(pipe, self._loop.add_reader, self._loop.remove_reader)
                    continue
                with suppress(ChannelError):
                    await channel.write(tag + data)
                await asyncio.sleep(0)

    async def _feed(self, channel: LinkChannel, pipe: IO[bytes]) -> None:
        os.set_blocking(pipe.fileno(), False)
        with suppress(OSError), pipe:
            while data := await channel.read():
                while data:
                    written = pipe.write(data) or 0  # None if the pipe is full
                    data = data[written:]
                    if data:
                        await self._ready(pipe, self._loop.add_writer, self._loop.remove_writer)

    async def _ready(self, pipe: IO[bytes], watch: Callable[..., None], unwatch: Callable[[int], bool]) -> None:
        ready = asyncio.Event()
        watch(pipe.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            unwatch(pipe.fileno())
