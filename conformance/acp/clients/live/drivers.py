"""The two ways to make a client act: run its command, or ask the person who uses it."""

import asyncio
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from conformance.acp.clients.live.endpoint import AgentEndpoint
from harness._util.placeholders import fill
from harness._util.redaction import CUT
from harness.bridge.reaper import Reaper

PROMPT_TEXT = "Run the check."
_OUTPUT_BYTES = 4096
_EXIT_SECONDS = 0.5
_OUTPUT_SECONDS = 0.2
_INTRODUCTION = """\
Add an ACP agent to your editor, with this command and no arguments:

    {agent}

Open this empty folder as the project. The check reads, writes and runs nothing anywhere else.

    {project}

Then follow the steps. Enter skips a step. Ctrl-C ends the check and gives the report.
"""


class ClientDriver(Protocol):
    """Gets a client to start our agent, to prompt it and to cancel."""

    has_person: bool

    @property
    def ended(self) -> str:
        """Why the client will do no more in this scenario, as a sentence without its full stop; or nothing."""

    @property
    def exit_code(self) -> int | None:
        """That of the client's process, if it has one that has exited."""

    @property
    def output(self) -> str:
        """The end of what the client has printed."""

    async def start(self, hint: str) -> None:
        """Have the client prompt our agent. `hint` tells a person what else to do or expect."""

    def interrupt(self) -> None:
        """Do what a user does to stop a turn."""

    async def stop(self) -> None:
        """End what `start` began."""


class HeadlessDriver:
    """Runs the client's command for each scenario, with a home and a working directory in `folder`."""

    has_person = False

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], folder: Path, endpoint: AgentEndpoint) -> None:
        replacements = {"agent": str(endpoint.executable), "prompt": PROMPT_TEXT}
        self._argv: list[str] = fill(list(argv), replacements)
        self._env = {"HOME": str(folder / "home"), "TMPDIR": str(folder / "tmp"), **fill(dict(env), replacements)}
        self._takes_prompt = any("{prompt}" in part for part in (*argv, *env.values()))
        self._folder = folder
        self._endpoint = endpoint
        self._reaper = Reaper()
        self._process: asyncio.subprocess.Process | None = None
        self._failure = ""
        self._is_output_read = False
        self._tasks: list[asyncio.Task[None]] = []
        self._tail = b""

    @property
    def exit_code(self) -> int | None:
        """That of the latest run, once it has exited."""
        return self._process.returncode if self._process else None

    @property
    def ended(self) -> str:
        """How the latest run ended. A launcher may exit and leave the client running, which is no end."""
        if self.exit_code is None or not self._is_output_read or self._endpoint.connected:
            return self._failure
        return f"The client exited with code {self.exit_code}"

    @property
    def output(self) -> str:
        """The end of the latest run's standard output and error."""
        return (CUT if len(self._tail) == _OUTPUT_BYTES else "") + self._tail.decode(errors="replace")

    async def start(self, hint: str) -> None:
        """Run the command. If it has no `{prompt}`, the prompt is its input."""
        for name in ("home", "tmp"):
            (self._folder / name).mkdir(exist_ok=True)
        self._process, self._tail, self._is_output_read = None, b"", False
        # Through a pipe of our own, since asyncio would wait for the client's children to close theirs.
        reading, writing = os.pipe()
        self._tasks = [asyncio.create_task(self._read_output(reading))]
        try:
            self._process = await asyncio.create_subprocess_exec(
                *self._argv,
                env=self._env | self._reaper.mark,
                cwd=self._folder / "project",
                stdin=subprocess.PIPE,
                stdout=writing,
                stderr=writing,
                start_new_session=True,
            )
        except OSError as error:
            self._failure = f"The client could not be started ({error.strerror})"
            return
        finally:
            os.close(writing)
        self._reaper.watch([self._process.pid])
        self._tasks.append(asyncio.create_task(self._watch(self._process, self._tasks[0])))

    def interrupt(self) -> None:
        """Signal the client as Ctrl-C in its terminal would."""
        self._signal(signal.SIGINT)

    async def stop(self) -> None:
        """End the client, and all that it started."""
        try:
            if self._process and self.exit_code is None:
                self._signal(signal.SIGTERM)
                await self._endpoint.waiter.until(lambda: self.exit_code is not None, _EXIT_SECONDS)
        finally:
            self._signal(signal.SIGKILL)
            self._reaper.release()
            self._reaper = Reaper()
            self._endpoint.disconnect()
            if self._process:
                await self._process.wait()
            self._process = None
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _signal(self, number: int) -> None:
        if self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    async def _watch(self, process: asyncio.subprocess.Process, reading: asyncio.Task[None]) -> None:
        assert process.stdin
        if not self._takes_prompt:
            process.stdin.write(f"{PROMPT_TEXT}\n".encode())
        process.stdin.close()
        await process.wait()
        # Its last words may tell why it exited. A child of it can keep the pipe open, so the wait is short.
        await asyncio.wait([reading], timeout=_OUTPUT_SECONDS)
        self._is_output_read = True
        self._endpoint.waiter.notify()

    async def _read_output(self, descriptor: int) -> None:
        reader = asyncio.StreamReader()
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(descriptor, "rb", 0)
        )
        try:
            while chunk := await reader.read(65536):
                self._tail = (self._tail + chunk)[-_OUTPUT_BYTES:]
        finally:
            transport.close()


class EditorDriver:
    """Tells a person what to do in the client. `skip` and `finish` may be called from any thread."""

    has_person = True
    exit_code = None
    output = ""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._endpoint: AgentEndpoint | None = None
        self._steps = 0
        self._skipped = threading.Event()
        self._finished = threading.Event()

    def introduce(self, endpoint: AgentEndpoint, project: Path) -> None:
        """Tell the person how to set the editor up."""
        self._endpoint = endpoint
        self._tell(_INTRODUCTION.format(agent=endpoint.executable, project=project))

    def skip(self) -> None:
        """Leave out the step that is under way."""
        self._skipped.set()

    def finish(self) -> None:
        """Leave out all steps that are left."""
        self._finished.set()

    @property
    def ended(self) -> str:
        """Whether the person has left this step out, in words."""
        if self._finished.is_set():
            return "The check was ended before this step was done"
        return "This step was skipped" if self._skipped.is_set() else ""

    async def start(self, hint: str) -> None:
        """Print the next step."""
        self._skipped.clear()
        if self.ended:
            return
        self._steps += 1
        if not self._endpoint or not self._endpoint.agents:
            action = "Start a conversation with the agent, and send any message."
        elif self._endpoint.connected:
            action = "Send another message."
        else:
            action = (
                "The agent has exited. Start it again (a new conversation, or restart the editor), and send a message."
            )
        self._tell(f"Step {self._steps}. {action} {hint}".strip())

    def interrupt(self) -> None:
        """Ask the person to stop the turn."""
        self._tell("        Now stop the turn, with the editor's stop button or key. If it cannot, press Enter.")

    async def stop(self) -> None:
        """Nothing: the editor stays open for the next step."""
