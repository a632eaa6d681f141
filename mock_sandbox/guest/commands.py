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
from .link import CHUNK, WINDOW, ChannelError, JsonObject, LinkChannel

STDOUT, STDERR, EXIT = b"o", b"e", b"x"
LINGER_SECONDS = 0.25  # how long a background child that holds the output open delays the exit code
KILL_ROUNDS = 100


class Running(NamedTuple):
    pid: int
    privileged: bool


class Commands:
    def __init__(self, env: dict[str, str]) -> None:
        self._shell = shutil.which("bash", path=env.get("PATH")) or shutil.which("bash", path=os.defpath) or "/bin/sh"
        self._env = {"SHELL": self._shell, **env}  # without it, bash looks the user up at every start
        self._exits: dict[int, asyncio.Future[int]] = {}
        self._running: dict[str, Running] = {}
        self._loop = asyncio.get_running_loop()
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)

    async def run(self, channel: LinkChannel, request: JsonObject) -> None:
        """The command goes on if the channel closes; its output is then dropped."""
        process = self._start(request, subprocess.PIPE)
        assert process.stdout and process.stderr
        self._running[request["token"]] = Running(process.pid, bool(request.get("user")))
        channel.post_json({"pid": process.pid})
        pipes = {STDOUT: process.stdout, STDERR: process.stderr}
        pumps = [asyncio.ensure_future(self._pump(pipe, tag, channel)) for tag, pipe in pipes.items()]
        feeder = asyncio.ensure_future(self._feed(channel, process.stdin)) if process.stdin else None
        process.returncode = await self._exits[process.pid]
        if not all(pump.done() for pump in pumps):
            await asyncio.wait(pumps, timeout=LINGER_SECONDS)
        for tag, pipe in pipes.items():
            # A pump that waits for a slow reader has left the command's last words in the pipe.
            rest = b"" if pipe.closed else pipe.read(WINDOW) or b""
            for start in range(0, len(rest), CHUNK // 2):
                channel.post(tag + rest[start : start + CHUNK // 2])
        del self._running[request["token"]]
        channel.post(EXIT + b"%d" % process.returncode)
        channel.close()
        if feeder:
            feeder.cancel()
        await asyncio.gather(*pumps)

    async def signal(self, channel: LinkChannel, request: JsonObject) -> JsonObject:
        """Signal a command's process group. SIGKILL also reaches the children that left it."""
        if running := self._running.get(request["token"]):
            number = int(request["signal"])
            targets = [-running.pid, *(processes.descendants(running.pid) if number == signal.SIGKILL else ())]
            if running.privileged:
                script = f"kill -{number} {' '.join(map(str, targets))} 2>/dev/null"
                killer = self._start({"command": script, "user": "root"}, subprocess.DEVNULL)
                killer.returncode = await self._exits[killer.pid]
            else:
                processes.send(targets, number)
        return {}

    def kill_all(self) -> None:
        groups = [-pid for pid in self._exits]
        for _ in range(KILL_ROUNDS):
            survivors = processes.descendants(os.getpid())
            processes.send([*groups, *survivors])
            if not survivors:
                return
            groups = []

    def _start(self, request: JsonObject, output: int) -> subprocess.Popen[bytes]:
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
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if exited := self._exits.pop(ended[0], None):
                    code = os.waitstatus_to_exitcode(ended[1])
                    exited.set_result(code if code >= 0 else 128 - code)

    async def _pump(self, pipe: IO[bytes], tag: bytes, channel: LinkChannel) -> None:
        os.set_blocking(pipe.fileno(), False)
        with pipe:
            while (data := pipe.read(CHUNK - len(tag))) != b"":
                if data is None:
                    await self._ready(pipe, self._loop.add_reader, self._loop.remove_reader)
                    continue
                with suppress(ChannelError):
                    await channel.write(tag + data)
                await asyncio.sleep(0)

    async def _feed(self, channel: LinkChannel, pipe: IO[bytes]) -> None:
        os.set_blocking(pipe.fileno(), False)
        with suppress(OSError), pipe:
            while data := await channel.read():
                while data := data[pipe.write(data) or 0 :]:
                    await self._ready(pipe, self._loop.add_writer, self._loop.remove_writer)

    async def _ready(self, pipe: IO[bytes], watch: Callable[..., None], unwatch: Callable[[int], bool]) -> None:
        ready = asyncio.Event()
        watch(pipe.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            unwatch(pipe.fileno())
