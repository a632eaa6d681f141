"""What is stored of a chat, and how workers change it without undoing each other's changes."""

from collections.abc import Callable
from typing import Literal

from pydantic import Field

from harness._util import codec
from harness._util.json_values import JsonObject
from harness._util.models import WireModel, validating
from harness.chat.store import ChatStore
from harness.errors import SessionStateError


class ChatRecord(WireModel):
    """A chat's session, and the messages that its client last sent."""

    version: Literal[1] = 1
    session_id: str
    state: str = Field(repr=False)
    messages: list[JsonObject] = Field(default_factory=list, repr=False)

    def as_text(self) -> str:
        """What the store gets."""
        fields = {"sessionId": self.session_id, "state": self.state, "messages": self.messages}
        return codec.dumps_text({"version": self.version, **fields})


class ChatRecords:
    """The records in a store."""

    def __init__(self, store: ChatStore) -> None:
        self._store = store

    async def find(self, chat_id: str) -> ChatRecord | None:
        """Raises `SessionStateError` for a record that is damaged, or from a newer release."""
        text = await self._store.load(chat_id)
        return None if text is None else _parse(chat_id, text)

    async def add(self, chat_id: str, record: ChatRecord) -> bool:
        """False if the chat has a record already."""
        return await self._store.swap(chat_id, None, record.as_text())

    async def change(self, chat_id: str, session_id: str, change: Callable[[ChatRecord], ChatRecord | None]) -> None:
        """Replace the latest record by what `change` makes of it, unless the chat no longer has that session."""
        while text := await self._store.load(chat_id):
            record = _parse(chat_id, text)
            if record.session_id != session_id:
                return
            changed = change(record)
            if changed == record or await self._store.swap(chat_id, text, changed.as_text() if changed else None):
                return


def _parse(chat_id: str, text: str) -> ChatRecord:
    subject = f"The stored chat {chat_id!r} cannot be read"
    try:
        fields = codec.loads(text)
    except ValueError:
        raise SessionStateError(f"{subject}: it is not JSON") from None
    with validating(subject, SessionStateError):
        return ChatRecord.model_validate(fields)
