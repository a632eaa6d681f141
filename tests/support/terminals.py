"""Helpers for tests of terminals."""

import asyncio
import secrets

from tests.support.engines import eventually
from tests.support.programs import processes_with

PROMPT = "ready> "
SHELL = ["env", f"PS1={PROMPT}", "bash", "--norc"]


class Screen:
    """Reads what a terminal shows from an async iterator of bytes."""

    def __init__(self, chunks):
        self._chunks = aiter(chunks)
        self._unseen = b""

    async def until(self, text):
        """All that is shown up to the next `text`."""
        try:
            async with asyncio.timeout(60):
                while text.encode() not in self._unseen:
                    self._unseen += await anext(self._chunks)
        except (TimeoutError, StopAsyncIteration):
            raise AssertionError(f"{text!r} did not come after {self._unseen[-500:]!r}") from None
        before, _, self._unseen = self._unseen.partition(text.encode())
        return before.decode()

    async def rest(self):
        return self._unseen + b"".join([chunk async for chunk in self._chunks])


class Sleepers:
    """`command` sleeps for a number of seconds that no other process has among its arguments."""

    def __init__(self):
        self._seconds = f"600.{secrets.randbelow(10**9)}"
        self.command = f"sleep {self._seconds}"

    def count(self):
        return sum(process.info["cmdline"][0] == "sleep" for process in processes_with(self._seconds))

    async def number(self, expected):
        await eventually(lambda: self.count() == expected)
