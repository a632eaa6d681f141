"""The bridge process: it listens, takes commands and runs an adapter's turns, one at a time."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

from harness import limits
from harness._util import codec
from harness.bridge.server import steering
from harness.bridge.server.commands import read_command
from harness.bridge.server.connection import HostConnection
from harness.bridge.server.diagnostics import Diagnostics
from harness.bridge.server.driver import Driver
from harness.bridge.server.event_log import EventLog
from harness.bridge.server.handles import Handles
from harness.bridge.server.publisher import Publisher
from harness.bridge.server.state_files import StateFiles
from harness.bridge.server.turn import Turn, TurnAborted, error_value
from harness.errors import BridgeError, HarnessError, ProtocolError

if TYPE_CHECKING:
    from harness.protocol.frames import Command, StartCommand, UserMessageCommand

ABORT_SECONDS = 10
HOOK_SECONDS = 5


def serve(bridge_type: str, state_dir: str, driver: Driver) -> NoReturn:
    """Run a bridge until it is told to end, then exit the process.

    Its token, port and other settings come from the `BRIDGE_` variables that the host sets, which it removes from the
    environment. The exit status is 1 if the bridge could not start, or the driver's `save` or `close` failed.

    Args:
        bridge_type: The adapter's `harness_id`. The host looks for it in `bridge-meta.json`.
        state_dir: The value of the `--bridge-state-dir` flag. The bridge makes and locks this directory, and keeps its
            event log there.
        driver: Runs the turns.
    """

    async def run() -> int:
        return await _BridgeServer(bridge_type, state_dir, driver).run()

    # Once it has freed a block this large, glibc stops mapping and unmapping memory for each of asyncio's reads.
    # It also reuses the memory of large frames. It heeds no block of 32 MiB or more.
    bytes(31 * limits.MIB)
    try:
        # Not `asyncio.run`, which would wait for a runtime's stuck tasks and threads.
        status = asyncio.new_event_loop().run_until_complete(run())
    except (HarnessError, OSError, ValueError) as error:
        print(f"[harness:{bridge_type}:error] {error}", file=sys.stderr)
        status = 1
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)


class _BridgeServer:
    """The `ConnectionListener` of all sockets, which acts on their commands."""

    def __init__(self, bridge_type: str, state_dir: str, driver: Driver) -> None:
        # Taken out of the environment, so that no child inherits them.
        self._token = os.environ.pop("BRIDGE_CHANNEL_TOKEN", "")
        self._host = os.environ.pop("BRIDGE_WS_HOST", "127.0.0.1")
        self._requested_port = int(os.environ.pop("BRIDGE_WS_PORT", "") or 0)
        self._idle_seconds = float(os.environ.pop("BRIDGE_IDLE_TIMEOUT_MS", "") or 0) / 1000
        replay = os.environ.pop("BRIDGE_REPLAY_FROM_DISK", "") == "1"
        if not self._token:
            raise BridgeError("BRIDGE_CHANNEL_TOKEN is not set, and a bridge does not run without a token")
        self._type = bridge_type
        self._driver = driver
        self._loop = asyncio.get_running_loop()
        self._files = StateFiles(state_dir)
        self._publisher = Publisher(EventLog(self._files.path("event-log.ndjson"), replay=replay))
        self._diagnostics = Diagnostics(bridge_type, self._publisher.emit)
        self._port = 0
        self._connections: set[HostConnection] = set()
        self._handles = Handles()
        self._turn: Turn | None = None
        self._task: asyncio.Task[None] | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._ending: asyncio.Future[tuple[str, HostConnection | None]] = self._loop.create_future()
        self._set_state("init")
        self._files.flush()

    async def run(self) -> int:
        self._loop.set_exception_handler(self._uncaught)
        self._loop.add_signal_handler(signal.SIGTERM, self._end, "stop", None)
        server = await self._loop.create_server(
            lambda: HostConnection(self._token, self), self._host, self._requested_port
        )
        self._port = server.sockets[0].getsockname()[1]
        self._set_state("waiting")
        self._files.flush()
        print(codec.dumps_text({"type": "bridge-ready", "port": self._port}), flush=True)
        self._reset_idle_timer()
        self._driver.listening()
        reason, requester = await self._ending
        server.close()
        return await self._shut_down(reason, requester)

    def opened(self, connection: HostConnection) -> None:
        self._handles.opened(connection, self._connections)
        self._connections.add(connection)
        self._reset_idle_timer()
        # Only a host that names its handle is one of ours.
        extensions = [*self._driver.extensions, "notes"] if connection.handle else [*self._driver.extensions]
        connection.reply(
            {
                "type": "bridge-hello",
                "state": self._state,
                "lastSeq": self._publisher.last_seq,
                "capabilities": {"experimental_userMessageResponses": True, "extensions": extensions},
            }
        )

    def writable(self) -> None:
        self._publisher.flush()

    def lost(self, connection: HostConnection) -> None:
        self._connections.discard(connection)
        self._publisher.followers.remove(connection)
        self._publisher.flush()
        if connection is self._publisher.subscriber:
            for follower in self._publisher.followers.connections:
                self._send_status(follower, 0)
        self._reset_idle_timer()

    def received(self, connection: HostConnection, data: bytes) -> None:
        if self._ending.done():
            return
        try:
            command = read_command(data)
        except ProtocolError as error:
            connection.reply({"type": "error", "error": str(error)})
            return
        if command["type"] == "status":
            self._send_status(connection, command["request"])
        elif command["type"] == "follow":
            self._send_status(connection, 0)
            self._publisher.follow(connection, command["turnId"], command["lastSeenEventId"])
        elif self._handles.admit(connection, command["type"]):
            self._obey(connection, command, len(data))
        else:
            connection.close_as_taken_over()

    def _send_status(self, connection: HostConnection, request: int) -> None:
        self._publisher.flush()
        if connection is not self._publisher.subscriber:
            self._files.flush()  # it may read them next
        connection.reply(self._publisher.status(request, self._state))

    def _obey(self, connection: HostConnection, command: Command, size: int) -> None:
        match command["type"]:
            case "start":
                self._start(connection, command)
            case "tool-result" if self._turn:
                self._turn.deliver_result(command, size)
            case "tool-approval-response" if self._turn:
                self._turn.deliver_approval(command)
            case "host-note" if self._turn and self._publisher.takes_note(connection, command["number"]):
                self._turn.emit_extension({"type": "host-note", "number": command["number"], "note": command["note"]})
            case "user-message":
                self._steer(connection, command)
            case "abort" if self._turn and not self._turn.ended:
                self._turn.abort()
            case "resume":
                self._publisher.subscribe(connection, command["lastSeenEventId"])
            case "stop" | "destroy":
                self._end(command["type"], connection)

    def _start(self, connection: HostConnection, start: StartCommand) -> None:
        if self._turn and not self._turn.ended:
            self._turn.supersede()

        def on_end() -> None:
            if self._turn is turn:
                self._set_state("waiting")

        # Commands that follow `start` belong to the new turn, even while the old one winds down.
        turn = Turn(start, self._publisher, self._diagnostics, on_end, knows_extensions=connection.handle is not None)
        self._turn = turn
        self._set_state("running")
        previous = self._task
        if previous and previous.done():
            previous = None
        if not previous:
            self._publisher.restart(connection, start.pop("turnNote", None))
        self._task = self._loop.create_task(self._run_turn(connection, start, turn, previous))

    async def _run_turn(
        self, connection: HostConnection, start: StartCommand, turn: Turn, previous: asyncio.Task[None] | None
    ) -> None:
        if previous:
            await asyncio.wait([previous], timeout=ABORT_SECONDS + 1)
            previous.cancel()
            self._publisher.restart(connection, start.pop("turnNote", None))
        task = asyncio.current_task()
        assert task

        def give_up() -> None:
            turn.fail(BridgeError(f"The agent was still working {ABORT_SECONDS} s after the abort"))
            task.cancel()

        turn.on_abort(lambda: self._loop.call_later(ABORT_SECONDS, give_up))
        try:
            self._files.write_start(start)
            self._diagnostics.configure(start)
            await self._driver.run_turn(start, turn)
            if not turn.ended:
                if turn.aborted:
                    raise TurnAborted()
                raise BridgeError("The adapter ended the turn without a finish")
        except asyncio.CancelledError:
            turn.fail(TurnAborted())
        except Exception as error:
            if self._diagnostics.enabled:
                self._diagnostics.warn("".join(traceback.format_exception(error)), "error")
            turn.fail(error)
        self._publisher.flush()

    def _steer(self, connection: HostConnection, command: UserMessageCommand) -> None:
        message_id = command.get("messageId") or os.urandom(16).hex()
        if not self._turn or self._turn.ended:
            connection.reply(steering.response(message_id, "No turn is running"))
        elif connection is not self._publisher.subscriber:
            connection.reply(steering.response(message_id, "This socket does not own the turn"))
        else:
            self._turn.deliver_message(message_id, command["text"])

    def _uncaught(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """A stray exception fails the running turn. Between turns it is only printed, so it cannot fail the next."""
        error = context.get("exception")
        if not error:
            self._diagnostics.warn(context["message"], "error")
            return
        self._diagnostics.warn("".join(traceback.format_exception(error)), "error")
        if self._turn:
            self._turn.fail(error)

    def _set_state(self, state: str) -> None:
        self._state = state
        meta = {"type": self._type, "port": self._port, "state": state, "pid": os.getpid()}
        self._files.write("bridge-meta.json", meta)

    def _reset_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._idle_seconds and not self._connections:
            self._idle_timer = self._loop.call_later(self._idle_seconds, self._end, "stop", None)

    def _end(self, reason: str, requester: HostConnection | None) -> None:
        if not self._ending.done():
            self._ending.set_result((reason, requester))

    async def _shut_down(self, reason: str, requester: HostConnection | None) -> int:
        """Run the driver's hooks, hang up, and return the exit status. `requester` sent `stop` or `destroy`."""
        if self._turn:
            self._turn.close()
        self._set_state("done")
        self._publisher.flush()
        saved = True
        if reason == "stop":
            saved = await self._run_hook("save", self._driver.save, requester)
        closed = await self._run_hook("close", lambda: self._driver.close(reason == "destroy"), requester)
        self._publisher.flush()
        self._files.flush()
        for connection in self._connections:
            connection.close(1000, reason, within=HOOK_SECONDS)
        if requester:
            await requester.closed
        return 0 if saved and closed else 1

    async def _run_hook(self, name: str, hook: Callable[[], Awaitable[Any]], requester: HostConnection | None) -> bool:
        """Run `save` or `close` within its deadline, tell `requester` the outcome, and say whether it worked."""
        try:
            async with asyncio.timeout(HOOK_SECONDS):
                data = await hook()
        except Exception as error:
            value = error_value(error)
            value["message"] = f"The adapter's {name} hook failed: {value['message']}"
            self._diagnostics.warn(value["message"], "error")
            if requester:
                requester.reply({"type": "error", "error": value})
            return False
        if requester and name == "save":
            requester.reply({"type": "bridge-stop", "data": data})
        return True
