"""Where the workers of a service keep their chats."""

import asyncio
import os
import sqlite3
from abc import ABC, abstractmethod
from contextlib import closing
from pathlib import Path

from typing_extensions import override

_BUSY_SECONDS = 30


class ChatStore(ABC):
    """One text for each chat, which all workers share. It lets its reader into the sandbox, so keep it secret."""

    @abstractmethod
    async def load(self, chat_id: str) -> str | None:
        """The text of the chat `chat_id`, or None if it has none."""

    @abstractmethod
    async def swap(self, chat_id: str, old: str | None, new: str | None) -> bool:
        """Replace a chat's text in one atomic step, unless another worker has changed it.

        Args:
            chat_id: The chat.
            old: The text that it must have now. None stands for no text.
            new: The text that it is to have. None deletes it.

        Returns:
            Whether it had `old`, and so was changed.
        """


class SqliteChatStore(ChatStore):
    """Keeps chats in the table `harness_chats` of a SQLite file, for workers on one machine.

    Args:
        path: The file. If it is missing, it is made at the first call, and only its owner can read it.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()

    @override
    async def load(self, chat_id: str) -> str | None:
        return await asyncio.to_thread(self._load, chat_id)

    @override
    async def swap(self, chat_id: str, old: str | None, new: str | None) -> bool:
        return await asyncio.to_thread(self._swap, chat_id, old, new)

    def _load(self, chat_id: str) -> str | None:
        with closing(self._connect()) as database:
            return _record(database, chat_id)

    def _swap(self, chat_id: str, old: str | None, new: str | None) -> bool:
        with closing(self._connect()) as database, database:
            database.execute("BEGIN IMMEDIATE")
            if _record(database, chat_id) != old:
                return False
            if new is None:
                database.execute("DELETE FROM harness_chats WHERE id = ?", [chat_id])
            else:
                database.execute("REPLACE INTO harness_chats VALUES (?, ?)", [chat_id, new])
            return True

    def _connect(self) -> sqlite3.Connection:
        if not self._path.exists():  # closing a descriptor would drop the locks of this process's other connections
            self._path.touch(0o600)
        database = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)
        database.execute("CREATE TABLE IF NOT EXISTS harness_chats (id TEXT PRIMARY KEY, record TEXT NOT NULL)")
        return database


def _record(database: sqlite3.Connection, chat_id: str) -> str | None:
    row = database.execute("SELECT record FROM harness_chats WHERE id = ?", [chat_id]).fetchone()
    return row[0] if row else None
