"""The work behind `harness sandbox exec -t`: joins the user's terminal to one in a sandbox."""

import asyncio
import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from harness.errors import HarnessError, SandboxError
from mock_sandbox.guest.link import CHUNK
from mock_sandbox.local.provider import LocalSandbox
from mock_sandbox.local.terminal import COLUMNS, ROWS, LocalTerminal
from mock_sandbox.tasks import ignore_failure

STDIN, STDOUT = 0, 1
PATIENCE_SECONDS = 0.5  # with a terminal that takes no output, once the command is over
_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
# What a full-screen program that is cut off leaves on: the other screen, a hidden cursor, reports of the mouse, of
# focus and of pastes, the modes of the arrows and the keypad, and colours.
_RESET = b"\x1b[?1047l\x1b[?25h\x1b[?1000;1002;1003;1004;1006;2004;1l\x1b>\x1b[0m"


async def execute(name: str, command: str | Sequence[str]) -> int:
    """Run a command on a terminal. Returns its exit code, or 128 + n if signal n ends this program first."""
    async with LocalSandbox().borrow(name) as box:
        columns, rows = _size()
        terminal = await box.open_terminal(command, columns=columns, rows=rows)
        signals: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGWINCH, *_ENDING_SIGNALS):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
        signals.put_nowait(signal.SIGWINCH)  # in case it was resized meanwhile
        with _raw_mode():
            return await _join(terminal, signals)


async def _join(terminal: LocalTerminal, signals: asyncio.Queue[int]) -> int:
    showing = _start_showing(terminal)
    tasks = [asyncio.create_task(_send_keys(terminal)), asyncio.create_task(_obey(signals, terminal))]
    was_cut_off = True
    try:
        done, _ = await asyncio.wait([showing, *tasks], return_when=asyncio.FIRST_COMPLETED)
        code = done.pop().result()
        was_cut_off = code > 128
        return code
    finally:
        for task in tasks:
            task.add_done_callback(ignore_failure)
            task.cancel()
        await terminal.hang_up()
        await asyncio.wait([showing], timeout=PATIENCE_SECONDS)
        showing.add_done_callback(ignore_failure)
        if was_cut_off:
            _reset_screen()


def _start_showing(terminal: LocalTerminal) -> asyncio.Future[int]:
    """Gives the exit code after all output. It uses a thread that exit does not wait for, as a write may block."""
    loop = asyncio.get_running_loop()
    outcome: Future[int] = Future()

    async def read() -> bytes:
        return await anext(terminal.stdout, b"")

    def show() -> None:
        try:
            while data := asyncio.run_coroutine_threadsafe(read(), loop).result():
                while data:
                    select.select([], [STDOUT], [])  # another program may have left it non-blocking
                    with suppress(BlockingIOError):
                        data = data[os.write(STDOUT, data) :]
            outcome.set_result(asyncio.run_coroutine_threadsafe(terminal.wait(), loop).result())
        except OSError:  # the terminal or the pipe was closed
            outcome.set_result(128 + signal.SIGPIPE)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=show, daemon=True).start()
    return asyncio.wrap_future(outcome)


async def _send_keys(terminal: LocalTerminal) -> int:
    """Returns only if the user's terminal is closed."""
    while keys := await _read_keys():
        with suppress(SandboxError):  # the command has ended, and its output says how
            await terminal.write_stdin(keys)
    return 128 + signal.SIGHUP


async def _read_keys() -> bytes:
    loop = asyncio.get_running_loop()
    typed = asyncio.Event()
    loop.add_reader(STDIN, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(STDIN)
    try:
        return os.read(STDIN, CHUNK)
    except OSError:
        return b""


async def _obey(signals: asyncio.Queue[int], terminal: LocalTerminal) -> int:
    """Follow the size of the user's terminal, until a signal comes that ends this program."""
    while (number := await signals.get()) == signal.SIGWINCH:
        with suppress(HarnessError, OSError):  # one of the two terminals has gone, which another task finds
            await terminal.resize(*_size())
    return 128 + number


def _size() -> tuple[int, int]:
    columns, rows = os.get_terminal_size(STDIN)
    return columns or COLUMNS, rows or ROWS


@contextmanager
def _raw_mode() -> Iterator[None]:
    """Every key goes to the sandbox, Ctrl-C and Ctrl-Z too. What was typed ahead is kept."""
    before = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal was closed
            termios.tcsetattr(STDIN, termios.TCSANOW, before)


def _reset_screen() -> None:
    with suppress(OSError):
        if os.isatty(STDOUT) and select.select([], [STDOUT], [], PATIENCE_SECONDS)[1]:
            os.write(STDOUT, _RESET)
