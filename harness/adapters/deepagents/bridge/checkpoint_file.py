"""The SQLite file that holds a conversation. It is opened at boot, before Deep Agents is loaded."""

import os
import sqlite3
from contextlib import suppress

from harness.errors import SessionStateError

FILE_NAME = "conversation.checkpoint"
_VERSION = 1
_APPLICATION_ID = 0x484B4441


def create(path: str) -> sqlite3.Connection:
    """Replace the file with an empty one. A conversation has one from its start, so a missing file means a loss."""
    delete(path)
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    connection = _connect(path)
    connection.executescript(
        f"PRAGMA synchronous=OFF; PRAGMA application_id={_APPLICATION_ID}; PRAGMA user_version={_VERSION};"
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL"
    )
    return connection


def reopen(path: str) -> sqlite3.Connection:
    """Open an existing file. Raises `SessionStateError` if it is missing, damaged or from a newer release."""
    if not os.path.exists(path):
        raise SessionStateError(f"The saved conversation is missing: {path}")
    try:
        connection = _connect(path)
        [(application,)] = connection.execute("PRAGMA application_id")
        [(version,)] = connection.execute("PRAGMA user_version")
        [(verdict,)] = connection.execute("PRAGMA quick_check(1)")
    except sqlite3.DatabaseError as error:
        raise SessionStateError(f"The saved conversation cannot be read: {path}: {error}") from None
    if application != _APPLICATION_ID or verdict != "ok":
        raise SessionStateError(f"The saved conversation cannot be read: {path} is damaged or of another kind")
    if version > _VERSION:
        raise SessionStateError(
            f"The saved conversation {path} has version {version}, and this release reads up to version {_VERSION}"
        )
    return connection


def delete(path: str) -> None:
    """Remove the file and those that SQLite keeps beside it, if they exist."""
    for suffix in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            os.unlink(path + suffix)


def _connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, check_same_thread=False)
    # A commit then survives the death of the bridge or its container, and waits for no disk.
    connection.execute("PRAGMA synchronous=NORMAL")
    return connection
