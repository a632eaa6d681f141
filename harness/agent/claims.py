"""Deciding between sessions that act on one turn at the same time."""

import asyncio
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress

from harness.errors import HarnessError
from harness.protocol.events import BridgeStatus
from harness.sandbox.bootstrap import identity_of
from harness.sandbox.contract import Sandbox
from harness.turn_log import TurnLog

LAPSE_SECONDS = 5
POLL_SECONDS = 0.1

# A claim that has lapsed is followed by one with a longer name. A full disk refuses nobody.
_CLAIM = """
mkdir -p {directory}; claim={directory}/{name}
until mkdir "$claim" || ! test -d "$claim"; do
    age=$(($(date +%s) - $(date -r "$claim" +%s || echo 0)))
    {may_lapse} && [ "${{age#-}}" -ge {seconds} ] || exit 1
    claim="$claim+"
done
"""

_Witness = Callable[[BridgeStatus | None], bool]


class Claims:
    """Lets one of several sessions act when all want the same. Each method says whether this one has won.

    The sandbox is all that two hosts share, and only one `mkdir` there can win. The winner may die before it acts, so a
    claim lapses if the log shows nothing of it. If it was only slow, the notes still keep a tool from running twice.
    """

    def __init__(self, session_id: str, sandbox: Sandbox, log: TurnLog | None) -> None:
        self._directory = shlex.quote(f".agent-runs/{session_id}/answered")
        self._sandbox = sandbox
        self._log = log

    async def answer(self, id: str, run_id: str | None, last_note: int) -> bool:
        """Claim an approval or a call that was still open after the note `last_note`. Without a log, none lapses."""
        key = [run_id, id] if run_id else [id]
        return await self._win(key, lambda status: not status or self._has_moved_on(status, last_note))

    async def take_up(self, turn_id: str, last_note: int) -> bool:
        """Claim a turn that has had no host since the note `last_note`."""

        def is_taken(status: BridgeStatus | None) -> bool:
            return bool(status and (status.attended or status.state != "running" or status.last_note > last_note))

        return await self._win(["take up", turn_id, str(last_note)], is_taken)

    async def prompt(self) -> bool:
        """Claim the next turn, unless one is running that this session does not know."""
        before = await self._status()
        if not (before and self._log):
            return True
        if before.state == "running" and before.turn_id != self._log.turn_id:
            return False
        key = ["prompt after", before.turn_id or self._log.turn_id]
        return await self._win(key, lambda status: bool(status and status.turn_id != before.turn_id))

    def _has_moved_on(self, status: BridgeStatus, last_note: int) -> bool:
        assert self._log
        is_same_turn = status.turn_id is not None and status.turn_id == self._log.turn_id
        return not is_same_turn or status.state != "running" or status.last_note > last_note

    async def _win(self, key: Sequence[str | None], has_acted: _Witness) -> bool:
        name = identity_of(key)
        if await self._try(name, may_lapse=False):
            return True
        while not has_acted(await self._status()):
            if await self._try(name, may_lapse=True):
                return True
            await asyncio.sleep(POLL_SECONDS)
        return False

    async def _try(self, name: str, *, may_lapse: bool) -> bool:
        script = _CLAIM.format(
            directory=self._directory, name=name, may_lapse=str(may_lapse).lower(), seconds=LAPSE_SECONDS
        )
        return not (await self._sandbox.run(script)).exit_code

    async def _status(self) -> BridgeStatus | None:
        with suppress(HarnessError):
            return await self._log.status() if self._log else None
        return None
