"""Reading a turn's log without taking the turn: from its bridge while that answers, and else from its file (BX-13)."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence

from typing_extensions import override

from harness._util import codec
from harness.bridge.host.connection import BridgeConnection
from harness.bridge.host.dialler import ATTEMPT_SECONDS, BridgeDialler
from harness.bridge.host.inbox import Inbox
from harness.bridge.host.log_start import LogStart
from harness.bridge.host.state_directory import StateDirectory
from harness.errors import BridgeError, TurnLostError
from harness.protocol.events import BridgeStatus, BridgeThread, Event
from harness.turn_log import LogReader

Translator = Callable[[list[Event]], list[Event]]


class BridgeLogReader(LogReader):
    """Reads the turn that begins with `start`.

    Args:
        start: The log's first event.
        dialler: Reaches the bridge, if one is known.
        files: The session's state directory.
        translate: Makes what a consumer sees of a batch.
        on_thread: Takes the agent's id for the conversation.
    """

    def __init__(
        self,
        start: LogStart,
        dialler: BridgeDialler | None,
        files: StateDirectory,
        translate: Translator,
        on_thread: Callable[[str], None],
    ) -> None:
        self.turn = start.turn
        self.start = start
        self._dialler = dialler
        self._files = files
        self._translate = translate
        self._on_thread = on_thread
        self._inbox = Inbox(start.seq - 1, self._observe)
        self._changed = asyncio.Event()
        self._connection: BridgeConnection | None = None
        self._lines: AsyncIterator[list[bytes]] | None = None
        self._request = 0
        self._status: BridgeStatus | None = None
        self._is_accepted = False

    @override
    async def receive(self) -> Sequence[Event]:
        while True:
            if not self._inbox.is_empty:
                events = self._translate(await self._inbox.take())
                if self._connection and not self._inbox.full:
                    self._connection.transport.resume_reading()
                if events:
                    return events
            elif self._status and self._status.last_seq <= self._inbox.cursor:
                status, self._status = self._status, None
                return [status]
            elif not self._dialler:
                await self._read_file()
            elif self._connection and not self._connection.closed.done():
                self._changed.clear()
                await self._changed.wait()
            else:
                await self._connect(self._dialler)

    @override
    def ask_status(self) -> int:
        self._request += 1
        if self._connection:
            self._connection.send([self._status_command()])
        return self._request

    @override
    async def close(self) -> None:
        self._lines = None
        if self._connection:
            self._connection.transport.abort()
            await self._connection.closed

    async def _connect(self, dialler: BridgeDialler) -> None:
        try:
            connection, _ = await (dialler.reconnect() if self._connection else dialler.connect(ATTEMPT_SECONDS))
        except (ConnectionError, BridgeError):
            self._dialler = None
            return
        self._connection = connection
        self._is_accepted = False
        connection.closed.add_done_callback(lambda _: self._changed.set())
        connection.listen(self._on_messages, dialler.heartbeat_seconds)
        follow = {"type": "follow", "turnId": self.turn.id, "lastSeenEventId": self._inbox.cursor}
        connection.send([codec.dumps(follow), self._status_command()])

    def _status_command(self) -> bytes:
        return codec.dumps({"type": "status", "request": self._request})

    def _on_messages(self, messages: list[bytes]) -> None:
        self._inbox.put(messages)
        self._changed.set()
        if self._connection and self._inbox.full:
            self._connection.transport.pause_reading()

    def _observe(self, event: Event) -> None:
        if type(event) is BridgeThread:
            self._on_thread(event.thread_id)
        elif type(event) is BridgeStatus and event.turn_id == self.turn.id:
            self._is_accepted = True
            if self._status:  # one that was not asked for must not hide an answer
                event.request = max(event.request, self._status.request)
            self._status = event
        elif type(event) is BridgeStatus and not self._is_accepted:
            self._dialler = None  # the bridge has gone on, and may have set the turn's file aside

    async def _read_file(self) -> None:
        self._status = None
        if not self._lines:
            self._lines = await self._files.lines_of(self.turn.id)
        lines = await anext(self._lines, None) if self._lines else None
        if lines is None:
            raise TurnLostError("The turn was lost with its bridge. The session goes on from its last saved state.")
        self._inbox.put(lines)
        await asyncio.sleep(0)
