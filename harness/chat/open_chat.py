"""A chat's session while one request uses it, and afterwards for as long as its turn needs this worker."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from harness._util.asyncs import uninterrupted
from harness._util.json_values import JsonObject
from harness.agent.session import Session
from harness.chat.records import ChatRecord, ChatRecords
from harness.errors import HarnessError

logger = logging.getLogger("harness.chat")

READER_SECONDS = 60  # how long a response may lag behind the end of its turn


class OpenChat:
    """Stores the checkpoints of `session`, which was opened from the stored `state`."""

    def __init__(self, chat_id: str, session: Session[Any], state: str, records: ChatRecords) -> None:
        self.session = session
        self._chat_id = chat_id
        self._state = state
        self._records = records
        self._has_no_reader = asyncio.Event()
        self._has_no_reader.set()

    async def save(self, messages: list[JsonObject] | None = None) -> None:
        """Store a checkpoint, unless another request has stored a later one. One with `messages` always wins."""
        state = (await self.session.checkpoint()).model_dump_json()

        def change(record: ChatRecord) -> ChatRecord:
            if messages is not None:
                return record.model_copy(update={"state": state, "messages": messages})
            return record.model_copy(update={"state": state}) if record.state == self._state else record

        await self._records.change(self._chat_id, self.session.id, change)
        self._state = state

    def response(self, events: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """The same events. The session stays open until they are read or given up."""

        async def read() -> AsyncIterator[bytes]:
            try:
                async for event in events:
                    yield event
            finally:
                self._has_no_reader.set()

        self._has_no_reader.clear()
        return read()

    async def attend(self) -> None:
        """Stay with the turn until it ends or pauses, as its host tools run here. Then close."""
        try:
            with suppress(HarnessError):  # the client gets it as an `error` chunk
                await self.session.watch().wait()
            await self._save_or_log()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_no_reader.wait(), READER_SECONDS)
        finally:
            await self.close()

    async def close(self) -> None:
        """Save, and let go of the session. Its sandbox and its turn go on."""
        await uninterrupted(self._close())

    async def _close(self) -> None:
        await self._save_or_log()
        await self.session.leave()

    async def _save_or_log(self) -> None:
        try:
            if self.session.status == "active":
                await self.save()
        except Exception as error:  # the state that is stored still leads to the session
            logger.warning("Chat %r was not saved: %s", self._chat_id, error)
