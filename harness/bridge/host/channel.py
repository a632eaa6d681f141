"""The host's channel to one bridge process. It outlives its sockets (BR-65 to BR-69, BR-77, BX-03, BX-06)."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from harness import limits
from harness._util import codec
from harness.bridge.host.dial import BridgeConnection, dial
from harness.bridge.host.inbox import Inbox
from harness.bridge.host.settings import Reconnect
from harness.errors import BridgeError, HarnessError, LimitError, SessionStateError, TurnError
from harness.protocol.events import (
    BridgeStop,
    BridgeThread,
    DebugEvent,
    Error,
    Event,
    Finish,
    Hello,
    SandboxLog,
    ToolResult,
    UserMessageResponse,
)
from harness.protocol.frames import Frame
from harness.sandbox.contract import PortEndpoint

ATTEMPT_SECONDS = 10


class Channel:
    def __init__(
        self,
        endpoint: PortEndpoint,
        token: str,
        term: int,
        policy: Reconnect,
        report: Callable[[SandboxLog | DebugEvent], None],
        post_mortem: Callable[[], Awaitable[HarnessError | None]],
    ) -> None:
        """`post_mortem` is asked, when the bridge cannot be reached, whether it has died and how."""
        self.failure: HarnessError | None = None
        self.turn_open = False
        """Whether the bridge owes the terminal frame of a turn."""
        self.claimed = False
        """Whether this channel has asked for the bridge's events."""
        self.on_thread: Callable[[str], None] = lambda thread_id: None
        self._endpoint, self._token, self._policy = endpoint, token, policy
        self._handle = f"{uuid.uuid4().hex} {term}"
        self._report, self._post_mortem = report, post_mortem
        self._inbox = Inbox(0, self._observe)
        self._start: bytes | None = None
        self._farewell: list[bytes] = []
        self._unconfirmed: dict[tuple[str, str], bytes] = {}
        self._steering: dict[str, tuple[bytes, asyncio.Future[UserMessageResponse]]] = {}
        self._discarding = self._stopped = False
        self._last_error: Error | None = None
        self._progress = asyncio.Event()

    @property
    def cursor(self) -> int:
        return self._inbox.cursor

    async def open(self, seconds: float) -> Hello:
        """Connect, with one try."""
        self._link, hello = await dial(self._endpoint, self._token, seconds, self._handle)
        self._inbox.cursor = hello.last_seq or 0
        self._link.listen(self._on_messages, self._policy.heartbeat_ms / 1000)
        self._keeper = asyncio.create_task(self._keep_connected())
        return hello

    def resume(self, cursor: int) -> None:
        """Take up the bridge's turn after `cursor`."""
        self._inbox.cursor = cursor
        self.claimed = self.turn_open = True
        self._link.send([self._resume_command()])

    def start(self, frame: Mapping[str, Any]) -> None:
        data = self._encode(frame)
        self._inbox.clear()
        self._inbox.may_skip |= not self.claimed
        self._start, self._cursor_at_start = data, self.cursor
        self.claimed = self.turn_open = True
        self._link.transport.resume_reading()
        self._link.send([data])

    def send(self, frame: Frame) -> None:
        """Send an answer or `abort`. It is repeated after a reconnect, which the bridge's BR-40 makes safe."""
        data = self._encode(frame)
        if self.turn_open:
            self._unconfirmed[frame["type"], frame.get("toolCallId") or frame.get("approvalId") or ""] = data
            self._link.send([data])

    async def steer(self, text: str) -> None:
        message_id = str(uuid.uuid4())
        data = self._encode({"type": "user-message", "messageId": message_id, "text": text})
        answer: asyncio.Future[UserMessageResponse] = asyncio.get_running_loop().create_future()
        self._steering[message_id] = (data, answer)
        self._link.send([data])
        try:
            await self._until(answer.done)
        finally:
            del self._steering[message_id]
        if not answer.result().accepted:
            raise TurnError(f"The runtime refused the message: {(answer.result().error or {}).get('message')}")

    async def receive(self) -> list[Event]:
        try:
            return await self._inbox.take()
        finally:
            if not self._inbox.full:
                self._link.transport.resume_reading()

    async def abandon_turn(self, seconds: float) -> None:
        """Abort the open turn and drop its events up to the last, so that none enters the next (BX-07)."""
        if ("abort", "") not in self._unconfirmed:
            self.send({"type": "abort"})
        self._discard()
        try:
            async with asyncio.timeout(seconds):
                await self._until(lambda: not self.turn_open)
        except TimeoutError:
            error = BridgeError(f"The bridge did not end the aborted turn within {seconds} s")
            self._fail(error)
            raise error from None
        finally:
            self._discarding = False

    async def settle(self) -> None:
        """Wait until the commands given so far have been written to an open socket."""
        if self._start or self._unconfirmed:
            await self._until(lambda: self._link.is_open)

    async def end(self, command: str, seconds: float) -> bool:
        """Send `stop` or `destroy`, and say if the bridge hung up in time (BR-44). An unconfirmed `stop` raises."""
        self._discard()
        self._last_error = None
        try:
            self._farewell = [self._encode({"type": command})]
            self._link.send(self._farewell)
            hung_up, _ = await asyncio.wait([self._keeper], timeout=seconds)
        finally:
            await self.close()
        if isinstance(self.failure, SessionStateError):
            raise self.failure
        if command == "stop" and not self._stopped:
            cause = self._last_error.to_exception() if self._last_error else self.failure
            raise BridgeError(f"The bridge may not have saved its state: {cause}")
        return bool(hung_up)

    async def close(self) -> None:
        self._discarding = True
        self._fail(BridgeError("The link to the bridge was closed"))
        self._link.close()
        await asyncio.wait([self._keeper, self._link.closed])

    @property
    def _turn_has_begun(self) -> bool:
        return self.turn_open and not (self._start and self.cursor == self._cursor_at_start)

    def _encode(self, frame: Mapping[str, Any]) -> bytes:
        if self.failure:
            raise self.failure
        data = codec.dumps(frame)
        if len(data) > limits.FRAME_BYTES:
            raise LimitError(f"A {frame['type']} frame of {len(data)} bytes is over the limit of {limits.FRAME_BYTES}")
        return data

    def _resume_command(self) -> bytes:
        return codec.dumps({"type": "resume", "lastSeenEventId": self.cursor})

    def _discard(self) -> None:
        self._discarding = True
        self._inbox.clear()
        self._link.transport.resume_reading()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self.failure:
                raise self.failure
            self._progress.clear()
            await self._progress.wait()

    def _on_messages(self, messages: list[bytes]) -> None:
        self._inbox.put(messages)
        if self._discarding:
            self._inbox.clear()
        elif self._inbox.full:
            self._link.transport.pause_reading()

    def _observe(self, event: Event) -> None:
        match event:
            case Error() if not event.seq and self._turn_has_begun and not self.failure:
                # The bridge has refused a command (BR-19). That fails the turn here, but there it is still running.
                self._last_error = event
                self._unconfirmed.clear()
                self.send({"type": "abort"})
            case Finish() | Error():
                self._last_error = event if isinstance(event, Error) else None
                self.turn_open, self._start = False, None
                self._unconfirmed.clear()
                self._progress.set()
            case ToolResult():
                self._unconfirmed.pop(("tool-result", event.tool_call_id), None)
            case SandboxLog() | DebugEvent():
                self._report(event)
            case BridgeThread():
                self.on_thread(event.thread_id)
            case BridgeStop():
                self._stopped = True
            case UserMessageResponse() if waiting := self._steering.get(event.message_id):
                if not waiting[1].done():
                    waiting[1].set_result(event)
                self._progress.set()

    def _fail(self, error: HarnessError) -> None:
        if not self.failure:
            self.failure = error
            self._inbox.fail(error)
            self._progress.set()
        self._keeper.cancel()

    async def _keep_connected(self) -> None:
        try:
            while True:
                await asyncio.shield(self._link.closed)
                if error := self._link.final_error():
                    raise error
                if self._farewell and (self._stopped or self._link.protocol.close_rcvd):
                    return
                self._link, hello = await self._reconnect()
                self._link.listen(self._on_messages, self._policy.heartbeat_ms / 1000)
                self._link.send(self._commands_to_repeat(hello))
                self._progress.set()
        except HarnessError as error:
            self._fail(error)

    async def _reconnect(self) -> tuple[BridgeConnection, Hello]:
        cause: object = "no attempt finished"
        delay = 0.0
        with suppress(TimeoutError):
            async with asyncio.timeout(self._policy.max_elapsed_ms / 1000):
                while True:
                    try:
                        return await dial(self._endpoint, self._token, ATTEMPT_SECONDS, self._handle)
                    except ConnectionError as error:
                        cause = error
                    if death := await self._post_mortem():
                        raise death
                    delay = min(delay * 1.5 or self._policy.initial_delay_ms, self._policy.max_delay_ms)
                    await asyncio.sleep(delay / 1000)
        raise BridgeError(f"Could not reconnect to the bridge within {self._policy.max_elapsed_ms / 1000:g} s: {cause}")

    def _commands_to_repeat(self, hello: Hello) -> list[bytes]:
        if self._farewell:
            return self._farewell
        commands = [self._resume_command()] if self.claimed else []
        # An idle bridge that has numbered nothing since `start` never got it.
        if self._start and hello.state == "waiting" and hello.last_seq == self._cursor_at_start:
            commands.append(self._start)
        return [*commands, *self._unconfirmed.values(), *(data for data, _ in self._steering.values())]
