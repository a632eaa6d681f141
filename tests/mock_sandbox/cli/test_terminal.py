"""`harness sandbox exec -t`, on a terminal of the test's."""

import asyncio
import os
import signal
import sys
import termios
from contextlib import asynccontextmanager, suppress

import pytest

from tests.support.engines import eventually, on_engines
from tests.support.programs import force_stop, harness_command
from tests.support.terminals import PROMPT, SHELL, Screen, Sleepers

pytestmark = pytest.mark.slow

SHOW_CURSOR = "\x1b[?25h"


class User:
    """Sits at a terminal on which `process` runs."""

    def __init__(self):
        self.master, self.slave = os.openpty()
        os.set_blocking(self.master, False)
        termios.tcsetwinsize(self.master, (30, 100))
        self._modes = termios.tcgetattr(self.master)
        self.screen = Screen(self._output())

    async def _output(self):
        while True:
            try:
                yield os.read(self.master, 65536)
            except BlockingIOError:
                await asyncio.sleep(0.01)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def has_first_modes(self):
        return termios.tcgetattr(self.master) == self._modes


@asynccontextmanager
async def user_running(*arguments):
    user = User()
    command = [sys.executable, "-m", "harness", "sandbox", "exec", *arguments]
    user.process = await asyncio.create_subprocess_exec(*command, preexec_fn=lambda: os.login_tty(user.slave))
    try:
        yield user
    finally:
        with suppress(ProcessLookupError):
            user.process.kill()
        await user.process.wait()
        os.close(user.master)
        os.close(user.slave)


@on_engines("bubblewrap")
async def test_keys_and_sizes_reach_the_sandbox_and_the_terminal_is_restored(box):
    sleepers = Sleepers()
    async with user_running("-it", box.id, *SHELL) as user:
        await user.screen.until(PROMPT)
        assert not user.has_first_modes()
        user.type("stty size; printf '\\033[1m'\r")
        await user.screen.until("30 100\r\n\x1b[1m")
        termios.tcsetwinsize(user.master, (40, 120))
        user.type(f"until stty size | grep 120; do :; done; {sleepers.command}\r")
        await user.screen.until("40 120")
        await sleepers.number(1)
        user.type("\x03")
        await user.screen.until(PROMPT)
        user.type("exit 7\r")
        assert (await user.process.wait(), user.has_first_modes()) == (7, True)


@on_engines("process")
async def test_a_signal_restores_a_terminal_that_takes_no_output_and_ends_the_command(box):
    sleepers = Sleepers()
    async with user_running("-t", box.id, f"{sleepers.command} & yes") as user:
        await user.screen.until("y\r\n")
        await sleepers.number(1)
        user.process.send_signal(signal.SIGTERM)
        assert (await asyncio.wait_for(user.process.wait(), 30), user.has_first_modes()) == (143, True)
        await sleepers.number(0)


@on_engines("process")
async def test_a_stop_restores_the_terminal_and_its_screen_and_says_why(box):
    async with user_running("-t", box.id, "cat") as user:
        await eventually(lambda: not user.has_first_modes())
        await force_stop(box.id)
        assert (await user.process.wait(), user.has_first_modes()) == (2, True)
        assert SHOW_CURSOR in await user.screen.until("It was stopped")


@on_engines("process")
async def test_closing_the_window_ends_the_command(box):
    sleepers = Sleepers()
    async with user_running("-t", box.id, sleepers.command) as user:
        await eventually(lambda: not user.has_first_modes())
        with open(os.devnull) as nothing:  # noqa: ASYNC230
            os.dup2(nothing.fileno(), user.master)
        assert await user.process.wait() == 129
        await sleepers.number(0)


async def test_it_needs_a_terminal():
    done = await harness_command("sandbox", "exec", "-t", "any", "bash")
    assert (done.exit_code, "-t needs a terminal on standard input" in done.stderr) == (2, True)
