"""Reads the user's lines while the event loop goes on."""

import asyncio
import os
import sys
import threading
from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prompt_toolkit import PromptSession


class Keyboard:
    """The user's input: a terminal with line editing, or else a pipe with one prompt on each line."""

    def __init__(self) -> None:
        self.is_terminal = os.isatty(0) and os.isatty(2)

    async def prompt(self) -> str | None:
        """The next prompt, or None at the end of input."""
        if not self.is_terminal:
            return await _piped_line()
        try:
            return await self._prompts.prompt_async("> ", handle_sigint=False)
        except KeyboardInterrupt:
            return ""
        except EOFError:
            return None

    async def ask(self, question: str) -> str | None:
        """The answer, or None for Ctrl-C and Ctrl-D. What was typed before the question does not answer it."""
        import termios

        from prompt_toolkit.input.typeahead import clear_typeahead

        session = _session()
        clear_typeahead(session.input)
        termios.tcflush(0, termios.TCIFLUSH)
        try:
            return await session.prompt_async(question, handle_sigint=False)
        except (KeyboardInterrupt, EOFError):
            return None

    @cached_property
    def _prompts(self) -> "PromptSession[str]":
        return _session()


def _session() -> "PromptSession[str]":
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    return PromptSession(output=create_output(sys.stderr))


async def _piped_line() -> str | None:
    """A daemon thread reads it, unbuffered, so that a pipe that stays open cannot hold up the program's exit."""
    result: Future[bytes] = Future()
    result.set_running_or_notify_cancel()

    def read() -> None:
        try:
            with open(0, "rb", buffering=0, closefd=False) as stdin:
                result.set_result(stdin.readline())
        except OSError as error:
            result.set_exception(error)

    threading.Thread(target=read, daemon=True).start()
    line = await asyncio.wrap_future(result)
    return line.decode("utf-8-sig", errors="replace") if line else None
