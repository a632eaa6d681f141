"""The host's channel to one bridge process. It outlives its sockets (BR-65 to BR-69, BR-77, BX-03, BX-06)."""

import asyncio
import uuid
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from harness import limits
from harness._util import codec
from harness.bridge.host.channel_state import DISCARDING, IN_TURN, TRANSITIONS, ChannelEvent, ChannelState
from harness.bridge.host.dialler import BridgeDialler
from harness.bridge.host.inbox import Inbox
from harness.bridge.host.log_start import LogStart
from harness.errors import (
    BridgeError,
    CapabilityUnsupportedError,
    HarnessError,
    LimitError,
    SessionStateError,
    TurnError,
)
from harness.protocol.events import (
    BridgeStatus,
    BridgeStop,
    BridgeThread,
    DebugEvent,
    Error,
    Event,
    Finish,
    Hello,
    HostNote,
    SandboxLog,
    ToolResult,
    UserMessageResponse,
)
from harness.protocol.frames import AbortCommand, ApprovalResponseCommand, HostNoteFrame, ToolResultCommand
from harness.terminal import printable

TurnCommand = ToolResultCommand | ApprovalResponseCommand | AbortCommand | HostNoteFrame
Shutdown = Literal["stop", "destroy"]

NOTE_SECONDS = 0.002  # how long a note waits to share a write with the next command

_ABORT: AbortCommand = {"type": "abort"}


class _SentStart(NamedTuple):
    data: bytes
    cursor: int
    """The number of the last event before it."""


class _SentMessage(NamedTuple):
    data: bytes
    response: asyncio.Future[UserMessageResponse]


class Channel:
    """Sends commands to a bridge and queues its events, across dropped sockets. channel_state.py has its states.

    A method that sends raises the channel's `failure` if it has one, and `LimitError` for a frame that is too large.

    Args:
        dialler: Makes its connections.
        report: Takes the bridge's diagnostics.
        on_thread: Takes the agent's id for the conversation, each time that the bridge gives it.
    """

    def __init__(
        self,
        dialler: BridgeDialler,
        report: Callable[[SandboxLog | DebugEvent], None],
        on_thread: Callable[[str], None],
    ) -> None:
        self._dialler = dialler
        self._report = report
        self._on_thread = on_thread
        self._state = ChannelState.UNSUBSCRIBED
        self._failure: HarnessError | None = None
        self._inbox = Inbox(0, self._observe)
        self._progress = asyncio.Event()
        # What was sent, and may have to be sent again after a reconnect.
        self._start: _SentStart | None = None
        self._unconfirmed: dict[tuple[str, str], bytes] = {}
        self._user_messages: dict[str, _SentMessage] = {}
        self._shutdown: bytes | None = None
        self._unsent_notes: list[bytes] = []
        self._first_note: HostNote | None = None
        self._awaits_first_note = False
        self._status_request = 0
        self._status_waiters = 0
        self._status: BridgeStatus | None = None
        # The bridge's latest answer of each kind to `stop`.
        self._stop_confirmation: BridgeStop | None = None
        self._last_error: Error | None = None

    @property
    def state(self) -> ChannelState:
        """What the channel expects of its bridge."""
        return self._state

    @property
    def failure(self) -> HarnessError | None:
        """Why the channel is closed, or None if it is not."""
        return self._failure

    @property
    def cursor(self) -> int:
        """The number of the last event that has arrived, whether or not it has been read."""
        return self._inbox.cursor

    @property
    def dialler(self) -> BridgeDialler:
        """What makes its connections."""
        return self._dialler

    @property
    def log_start(self) -> LogStart | None:
        """The latest first note of a turn that has arrived."""
        return LogStart.of(self._first_note) if self._first_note else None

    async def open(self, seconds: float) -> Hello:
        """Connect, with one try. Raises as `BridgeDialler.connect` does."""
        self._connection, hello = await self._dialler.connect(seconds)
        self._inbox.move_to(hello.last_seq or 0)
        self._connection.listen(self._on_messages, self._dialler.heartbeat_seconds)
        self._reconnecting = asyncio.create_task(self._keep_connected())
        return hello

    def resume(self, cursor: int) -> None:
        """Take up the bridge's turn after the event numbered `cursor`. A failure is left for `receive` to raise."""
        self._advance(ChannelEvent.TURN_OPENED)
        self._inbox.move_to(cursor)
        self._connection.send([self._resume_command()])

    def start(self, frame: Mapping[str, Any]) -> None:
        """Begin a turn with the `start` command `frame`. Unread events of the turn before are dropped."""
        data = self._encode(frame)
        if self._state is ChannelState.UNSUBSCRIBED:
            self._inbox.allow_gap()  # the bridge may have numbered more since its hello
        self._advance(ChannelEvent.TURN_OPENED)
        self._start = _SentStart(data, self.cursor)
        self._awaits_first_note = "turnNote" in frame
        self._drop_unread()
        self._connection.send([data])

    def send(self, command: TurnCommand) -> None:
        """Send an answer, a note or `abort`, if a turn is open. It is repeated after a reconnect (BR-40, BX-12)."""
        data = self._encode(command)
        if self._state not in IN_TURN:
            return
        self._unconfirmed[_key_of(command)] = data
        if command["type"] != "host-note":
            self._send_after_notes(data)
            return
        if not self._unsent_notes:
            asyncio.get_running_loop().call_later(NOTE_SECONDS, self._send_after_notes)
        self._unsent_notes.append(data)

    async def status(self) -> BridgeStatus:
        """Ask how far the bridge's log goes, once it has all that was sent before."""
        self._status_waiters += 1
        try:
            self._connection.transport.resume_reading()
            await self._until(lambda: not self._awaits_first_note)
            self._status_request += 1
            request = self._status_request
            self._send_after_notes(self._status_command())
            await self._until(lambda: self._status is not None and self._status.request >= request)
        finally:
            self._status_waiters -= 1
        assert self._status
        return self._status

    async def steer(self, text: str) -> None:
        """Send a user message, and wait for the agent to take it. Raises `TurnError` if it is refused."""
        message_id = str(uuid.uuid4())
        data = self._encode({"type": "user-message", "messageId": message_id, "text": text})
        message = _SentMessage(data, asyncio.get_running_loop().create_future())
        self._user_messages[message_id] = message
        self._connection.transport.resume_reading()
        self._connection.send([data])
        try:
            await self._until(message.response.done)
        finally:
            del self._user_messages[message_id]
        response = message.response.result()
        if not response.accepted:
            error = response.error or {}
            reason = printable(codec.mend(str(error.get("message"))))
            if error.get("name") == CapabilityUnsupportedError.wire_name:
                raise CapabilityUnsupportedError(reason)
            raise TurnError(f"The runtime refused the message: {reason}")

    async def receive(self) -> list[Event]:
        """Wait for the next batch of events. Raises as `Inbox.take` does."""
        try:
            return await self._inbox.take()
        finally:
            if not self._inbox.full:
                self._connection.transport.resume_reading()

    async def abandon_turn(self, seconds: float) -> None:
        """Abort the running turn and drop its events up to the last, so that none enters the next (BX-07).

        Raises `BridgeError`, and closes the channel, if the turn has not ended within `seconds`.
        """
        if _key_of(_ABORT) not in self._unconfirmed:
            self.send(_ABORT)
        self._advance(ChannelEvent.TURN_ABANDONED)
        self._drop_unread()
        try:
            async with asyncio.timeout(seconds):
                await self._until(lambda: self._state in (ChannelState.IDLE, ChannelState.ENDING))
        except TimeoutError:
            error = BridgeError(f"The bridge did not end the aborted turn within {seconds} s")
            self._fail(error)
            raise error from None
        finally:
            if self._state is ChannelState.ABANDONING:
                self._advance(ChannelEvent.WAIT_CANCELLED)

    async def wait_until_sent(self) -> None:
        """Wait until the commands given so far have been written to an open socket."""
        self._send_after_notes()
        if self._start or self._unconfirmed:
            await self._until(lambda: self._connection.is_open)

    async def end(self, command: Shutdown, seconds: float) -> bool:
        """Send `stop` or `destroy`, close the channel, and say whether the bridge hung up within `seconds` (BR-44).

        Raises `SessionStateError` if the bridge serves another handle, and `BridgeError` if it did not confirm `stop`.
        """
        self._drop_unread()
        self._last_error = None
        try:
            self._shutdown = self._encode({"type": command})
            self._advance(ChannelEvent.SHUTDOWN_SENT)
            self._send_after_notes(self._shutdown)
            hung_up, _ = await asyncio.wait([self._reconnecting], timeout=seconds)
        finally:
            await self.close()
        if isinstance(self._failure, SessionStateError):
            raise self._failure
        if command == "stop" and not self._stop_confirmation:
            cause = self._last_error.to_exception() if self._last_error else self._failure
            raise BridgeError(f"The bridge may not have saved its state: {cause}")
        return bool(hung_up)

    async def close(self) -> None:
        """Hang up, and leave the bridge as it is."""
        self._fail(BridgeError("The link to the bridge was closed"))
        self._connection.close()
        await asyncio.wait([self._reconnecting, self._connection.closed])

    # The state.

    def _advance(self, event: ChannelEvent) -> None:
        self._state = TRANSITIONS.next_state(self._state, event)

    def _fail(self, error: HarnessError) -> None:
        if self._state is not ChannelState.CLOSED:
            self._advance(ChannelEvent.CLOSED)
            self._failure = error
            self._inbox.fail(error)
            self._progress.set()
        self._reconnecting.cancel()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._failure:
                raise self._failure
            self._progress.clear()
            await self._progress.wait()

    @property
    def _turn_has_begun(self) -> bool:
        """Whether a turn is open, and is more than a `start` that has had no event."""
        if self._start and self._start.cursor == self.cursor:
            return False
        return self._state in IN_TURN

    # Sending.

    def _encode(self, frame: Mapping[str, Any]) -> bytes:
        if self._failure:
            raise self._failure
        data = codec.dumps(frame)
        if len(data) > limits.FRAME_BYTES:
            raise LimitError(f"A {frame['type']} frame of {len(data)} bytes is over the limit of {limits.FRAME_BYTES}")
        return data

    def _send_after_notes(self, *commands: bytes) -> None:
        notes, self._unsent_notes = self._unsent_notes, []
        self._connection.send([*notes, *commands])

    def _status_command(self) -> bytes:
        return codec.dumps({"type": "status", "request": self._status_request})

    def _resume_command(self) -> bytes:
        return codec.dumps({"type": "resume", "lastSeenEventId": self.cursor})

    # Receiving.

    def _drop_unread(self) -> None:
        self._inbox.clear()
        self._connection.transport.resume_reading()

    def _on_messages(self, messages: list[bytes]) -> None:
        # Asked first, since the last frame of an abandoned turn changes the state and must be dropped too.
        is_discarding = self._state in DISCARDING
        self._inbox.put(messages)
        if is_discarding:
            self._inbox.clear()
        elif self._inbox.full and not (self._user_messages or self._status_waiters):  # who waits may be the only reader
            self._connection.transport.pause_reading()

    def _observe(self, event: Event) -> None:
        # Not `isinstance` or `match`, which are several times slower with pydantic's classes.
        if type(event) is Finish:
            self._end_turn(None)
        elif type(event) is Error:
            self._observe_error(event)
        elif type(event) is ToolResult:
            self._unconfirmed.pop(("tool-result", event.tool_call_id), None)
        elif type(event) is HostNote:
            self._observe_note(event)
        elif type(event) is BridgeStatus:
            self._status = event
            self._progress.set()
        elif type(event) is SandboxLog or type(event) is DebugEvent:
            self._report(event)
        elif type(event) is BridgeThread:
            self._on_thread(event.thread_id)
        elif type(event) is BridgeStop:
            self._stop_confirmation = event
        elif type(event) is UserMessageResponse:
            self._observe_response(event)

    def _observe_note(self, note: HostNote) -> None:
        self._unconfirmed.pop(("host-note", str(note.number)), None)
        if not note.number:
            self._first_note = note
            self._awaits_first_note = False
            self._progress.set()

    def _observe_error(self, error: Error) -> None:
        if error.seq or not self._turn_has_begun:
            self._end_turn(error)
            return
        # The bridge has refused a command (BR-19). That fails the turn here, but there it is still running.
        self._last_error = error
        self._unconfirmed.clear()
        self.send(_ABORT)

    def _observe_response(self, response: UserMessageResponse) -> None:
        message = self._user_messages.get(response.message_id)
        if message and not message.response.done():
            message.response.set_result(response)
            self._progress.set()

    def _end_turn(self, error: Error | None) -> None:
        self._advance(ChannelEvent.TURN_ENDED)
        self._last_error = error
        self._start = None
        self._awaits_first_note = False
        self._unconfirmed.clear()
        self._unsent_notes = []
        self._progress.set()

    # Reconnecting.

    async def _keep_connected(self) -> None:
        """Replace each socket that drops, until the channel fails or the bridge hangs up as it was told to."""
        try:
            while True:
                await asyncio.shield(self._connection.closed)
                if error := self._connection.final_error():
                    raise error
                if self._shutdown and (self._stop_confirmation or self._connection.protocol.close_rcvd):
                    return
                self._connection, hello = await self._dialler.reconnect()
                self._connection.listen(self._on_messages, self._dialler.heartbeat_seconds)
                self._connection.send(self._commands_to_repeat(hello))
                self._progress.set()
        except HarnessError as error:
            self._fail(error)

    def _commands_to_repeat(self, hello: Hello) -> list[bytes]:
        if self._shutdown:
            return [self._shutdown]
        commands = []
        if self._state is not ChannelState.UNSUBSCRIBED:
            commands.append(self._resume_command())
        # An idle bridge that has numbered nothing since `start` never got it.
        if self._start and hello.state == "waiting" and hello.last_seq == self._start.cursor:
            commands.append(self._start.data)
        commands.extend(self._unconfirmed.values())
        commands.extend(message.data for message in self._user_messages.values())
        if self._status_waiters:
            commands.append(self._status_command())
        return commands


def _key_of(command: TurnCommand) -> tuple[str, str]:
    """A command's type, and the id of what it answers."""
    if command["type"] == "tool-result":
        return command["type"], command["toolCallId"]
    if command["type"] == "tool-approval-response":
        return command["type"], command["approvalId"]
    if command["type"] == "host-note":
        return command["type"], str(command["number"])
    return command["type"], ""
