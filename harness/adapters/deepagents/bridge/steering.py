"""The user's messages that a running turn has accepted, until they are in the conversation.

A message is accepted at once, because its sender may be who the turn waits for. It is saved first, so if the turn is
aborted, fails or dies with the bridge, the next turn has it.
"""

import asyncio
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from uuid import uuid4

from langchain_core.messages import AnyMessage, HumanMessage

from harness._util import codec
from harness.bridge.server.steering import UserMessages

# Made on first use, beside LangGraph's tables.
_TABLE = "steering_v1"


class SteeringQueue:
    """The waiting messages of one conversation, in the order that they came."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._texts: dict[str, str] = {}
        if database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [_TABLE]).fetchall():
            self._texts.update(database.execute(f"SELECT id, text FROM {_TABLE} ORDER BY rowid"))

    @property
    def waiting(self) -> list[HumanMessage]:
        """The messages that have not been seen in the conversation yet."""
        return [HumanMessage(text, id=message_id) for message_id, text in self._texts.items()]

    @contextmanager
    def accepting(self, incoming: UserMessages) -> Iterator[None]:
        """Queue the host's messages during the block. None is accepted after it, so the turn's end refuses those."""
        task = asyncio.create_task(self._accept(incoming))
        try:
            yield
        finally:
            task.cancel()

    def forget(self, messages: Sequence[AnyMessage]) -> None:
        """Stop holding those of the waiting messages that are among `messages`."""
        if not self._texts:
            return
        taken = self._texts.keys() & {message.id for message in messages}
        with self._database:
            self._database.executemany(f"DELETE FROM {_TABLE} WHERE id = ?", [[message_id] for message_id in taken])
        for message_id in taken:
            del self._texts[message_id]

    async def _accept(self, incoming: UserMessages) -> None:
        while True:
            host_id, text = await incoming.next()
            incoming.answer(host_id, refusal=self._add(codec.mend(text)))

    def _add(self, text: str) -> str | None:
        """Returns why the message cannot be added, if so."""
        if not text.strip():
            return "The message is blank"
        message_id = uuid4().hex
        try:
            with self._database:
                self._database.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE} (id TEXT PRIMARY KEY, text TEXT)")
                self._database.execute(f"INSERT INTO {_TABLE} VALUES (?, ?)", [message_id, text])
        except sqlite3.Error as error:
            return f"The message could not be saved: {error}"
        self._texts[message_id] = text
        return None
