"""Runs commands. A channel carries the pid, then tagged output, then the exit code; stdin goes the other way."""

from __future__ import annotations

import asyncio
import os
import shutil
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from . import pipes, processes
from .link import LinkChannel
from .operation import NoFields
from .requests import EXIT, STDERR, STDOUT, RunRequest, SignalRequest

KILL_ROUNDS = 100


class StartedCommand(NamedTuple):
    """A child of the guest. `exited` gets its exit code."""

    process: subprocess.Popen[bytes]
    exited: asyncio.Future[int]
    privileged: bool


class Commands:
    """The guest's child processes. `env` is the environment that each starts with."""

    def __init__(self, env: dict[str, str]) -> None:
        self._shell = shutil.which("bash", path=env.get("PATH")) or shutil.which("bash", path=os.defpath) or "/bin/sh"
        self._env = {"SHELL": self._shell, **env}  # without it, bash looks the user up at every start
        self._children: dict[int, StartedCommand] = {}
        self._running: dict[str, StartedCommand] = {}
        self._loop = asyncio.get_running_loop()
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)

    async def run(self, channel: LinkChannel, request: RunRequest) -> None:
        """Run a command to its end. It goes on if the channel closes, and its output is then dropped."""
        stdin = subprocess.PIPE if request.get("stdin") else subprocess.DEVNULL
        process, exited, _ = self.start(request, stdin, subprocess.PIPE)
        assert process.stdout and process.stderr
        channel.post_json({"pid": process.pid})
        outputs = {STDOUT: process.stdout, STDERR: process.stderr}
        pumps = [asyncio.ensure_future(pipes.pump(pipe, tag, channel)) for tag, pipe in outputs.items()]
        feeder = asyncio.ensure_future(pipes.feed(channel, process.stdin)) if process.stdin else None
        code = await exited
        if not all(pump.done() for pump in pumps):
            await asyncio.wait(pumps, timeout=pipes.LINGER_SECONDS)
        for tag, pipe in outputs.items():
            pipes.flush(pipe, tag, channel)
        self.forget(request["token"])
        channel.post(EXIT + b"%d" % code)
        channel.close()
        if feeder:
            feeder.cancel()
        await asyncio.gather(*pumps)

    async def signal(self, channel: LinkChannel, request: SignalRequest) -> NoFields:
        """Signal a command's process group. SIGKILL also reaches the children that left it."""
        if running := self._running.get(request["token"]):
            number = int(request["signal"])
            targets = [-running.process.pid]
            if number == signal.SIGKILL:
                targets += processes.descendants(running.process.pid)
            if running.privileged:
                await self.send_as_root(targets, number)
            else:
                processes.send(targets, number)
        return {}

    async def send_as_root(self, targets: list[int], number: int) -> None:
        """`processes.send`, through sudo."""
        script = f"kill -{number} {' '.join(map(str, targets))} 2>/dev/null"
        await self._spawn(
            {"token": "", "command": script, "user": "root"}, subprocess.DEVNULL, subprocess.DEVNULL
        ).exited

    def start(
        self, request: RunRequest, stdin: int, output: int, prepare: Callable[[], None] | None = None
    ) -> StartedCommand:
        """Start a command in a session of its own, where `prepare` runs first. `signal` finds it until `forget`."""
        command = self._running[request["token"]] = self._spawn(request, stdin, output, prepare)
        return command

    def forget(self, token: str) -> None:
        """Stop taking signals for a command, whose pid may become another's."""
        del self._running[token]

    def kill_all(self) -> None:
        """Kill every process under the guest, in rounds, as some may be forking meanwhile."""
        groups = [-pid for pid in self._children]
        for _ in range(KILL_ROUNDS):
            survivors = processes.descendants(os.getpid())
            processes.send([*groups, *survivors])
            if not survivors:
                return
            groups = []

    def _spawn(
        self, request: RunRequest, stdin: int, output: int, prepare: Callable[[], None] | None = None
    ) -> StartedCommand:
        argv = request.get("argv") or [self._shell, "-c", request["command"]]
        env = {**self._env, **request.get("env", {})}
        if user := request.get("user"):
            argv = ["sudo", "-n", "-E", "-H", "-u", user, "--", *argv]
        process = subprocess.Popen(
            argv,
            bufsize=0,
            cwd=request.get("cwd"),
            env=env,
            stdin=stdin,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=prepare,
        )
        command = self._children[process.pid] = StartedCommand(process, self._loop.create_future(), bool(user))
        return command

    def _reap(self) -> None:
        """Orphans are adopted by the guest, so it waits for every child and not only for its commands."""
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if command := self._children.pop(pid, None):
                    code = command.process.returncode = os.waitstatus_to_exitcode(status)
                    command.exited.set_result(code if code >= 0 else 128 - code)
