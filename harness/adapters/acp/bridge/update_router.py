"""Where each `session/update` goes: to the running turn, to the next one, or nowhere if it is replayed history."""

import asyncio
from collections import deque
from typing import Any

from harness._util.json_values import JsonObject, as_object
from harness.adapters.acp.bridge.history import History, HistoryReplay
from harness.adapters.acp.bridge.translator import CHUNK_BLOCKS, TOOL_UPDATES, USER_CHUNK, Translator

KEPT_BETWEEN_TURNS = 256

_CONTENT_UPDATES = (*CHUNK_BLOCKS, *TOOL_UPDATES, USER_CHUNK)


class UpdateRouter:
    """Routes the updates of one conversation, and records in its history those that a turn shows."""

    _reply: asyncio.Future[Any]

    def __init__(self, history: History) -> None:
        self._history = history
        self._session_id: str | None = None
        self._translator: Translator | None = None  # during a turn
        self._replay: HistoryReplay | None = None  # from the restoring of a session to the end of its next turn
        self._between_turns: deque[JsonObject] = deque(maxlen=KEPT_BETWEEN_TURNS)

    def begin_opening(self, method: str, reply: asyncio.Future[Any]) -> None:
        """Note that the request which opens the session was sent. `method` is `new`, `load` or `resume`."""
        if method == "new":
            self._replay = None
        else:
            self._replay = HistoryReplay(self._history.read(), reply, is_due=method == "load")

    def end_opening(self, method: str, session_id: str) -> None:
        """Note that the session is open. A new one has no history, and a restored one's replay is not kept."""
        self._session_id = session_id
        if method == "new":
            self._history.clear()
        else:
            self._between_turns.clear()

    async def wait_for_replay(self) -> None:
        """Give a restored agent a moment to finish replaying its history."""
        if self._replay:
            await self._replay.wait()

    def begin_turn(self, prompt: str, translator: Translator, reply: asyncio.Future[Any]) -> None:
        """Send updates to `translator` until the prompt has its `reply`, beginning with those kept for it."""
        self._translator = translator
        self._reply = reply
        self._history.begin_turn(prompt)
        if self._replay:
            self._replay.note_prompt(prompt)
        while self._between_turns:
            params = self._between_turns.popleft()
            if params.get("sessionId") == self._session_id:
                translator.update(params.get("update"))

    def receive(self, params: JsonObject) -> None:
        """Route the parameters of one `session/update`."""
        update = params.get("update")
        translator = self._translator
        # The reply is done as soon as its line is read, so a later line of the same chunk is outside the turn.
        if translator is None or self._reply.done():
            self._keep_for_next_turn(params)
        elif params.get("sessionId") != self._session_id:
            translator.other_session_update(update)
        elif self._replay:
            self._show(translator, self._replay.filter(update))
        else:
            self._history.note(update)
            translator.update(update)

    def release_held(self) -> None:
        """Show the text that was held because it began like an old message. The turn has gone on, so it is new."""
        if self._replay and self._translator:
            self._show(self._translator, self._replay.release())

    def end_turn(self) -> None:
        """Write the turn to the history. No replay is expected after it."""
        self._translator = None
        self._replay = None
        self._history.end_turn()

    def _keep_for_next_turn(self, params: JsonObject) -> None:
        """Text and tool calls outside a turn are dropped. Other updates, such as a change of mode, still matter."""
        update = params.get("update")
        if self._replay and self._replay.takes(update):
            return
        if as_object(update).get("sessionUpdate") not in _CONTENT_UPDATES:
            self._between_turns.append(params)

    def _show(self, translator: Translator, updates: list[Any]) -> None:
        for update in updates:
            self._history.note(update)
            translator.update(update)
