"""A fake bridge, for testing a host. The host launches a stdio proxy in its place, and connects to a server here."""

import asyncio
import shlex
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed

from conformance.bridge.drivers.environment import SuiteEnvironment
from conformance.bridge.drivers.message_log import MessageLog, parse_message
from conformance.bridge.drivers.proxy_client import ProxyClient, proxied_agent
from conformance.bridge.transcript.call_names import QUESTIONS
from harness import limits
from harness._util import codec
from harness._util.json_values import JsonObject


class FakeBridge(MessageLog):
    """Greets each launch and each socket as a bridge does, and otherwise sends only what it is told to."""

    subject = "host"

    def __init__(self, environment: SuiteEnvironment, expected_lines: int = 0) -> None:
        super().__init__(environment.deadline, expected_lines)
        self.environment = environment
        self.processes: list[ProxyClient] = []
        """One for each time that the host launched the bridge."""
        self.sockets: list[ServerConnection] = []
        self.commands: list[JsonObject] = []
        self._folder = environment.resources.new_folder()
        self._port = 0
        self._commands_by_type: dict[str, list[JsonObject]] = defaultdict(list)
        self._answered: set[str] = set()
        self._prints_ready_line = True
        self._hello: JsonObject | None = None
        self.set_hello("waiting", last_seq=0)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Accept launches and connections during the block."""
        async with (
            proxied_agent(self.environment.resources, self._folder, {}) as launches,
            serve(
                self._serve, "127.0.0.1", 0, max_size=limits.FRAME_BYTES, compression=None, close_timeout=0
            ) as server,
            self.running(),
        ):
            self._port = next(iter(server.sockets)).getsockname()[1]
            self.spawn(self._accept_launches(launches))
            yield

    @property
    def adapter_settings(self) -> dict[str, Any]:
        """The settings that make an adapter use this bridge while it is serving."""
        return {
            "bridge_command": shlex.quote(f"{self._folder}/agent"),
            "port_endpoint": {"url": f"ws://127.0.0.1:{self._port}/path?kept=1", "headers": {"x-kept": "1"}},
            "startup_timeout_ms": self.deadline * 1000,
        }

    def set_hello(self, state: str, *, last_seq: int) -> None:
        """Choose what new sockets are greeted with."""
        self._hello = {"type": "bridge-hello", "state": state, "lastSeq": last_seq}

    def withhold_hello(self) -> None:
        """Leave new sockets ungreeted, until the next `set_hello`."""
        self._hello = None

    def withhold_ready_line(self) -> None:
        """Have a launched process print nothing by itself."""
        self._prints_ready_line = False

    async def send(self, frame: JsonObject) -> None:
        """Log a frame and send it on the latest socket, if that is still open."""
        self.log("bridge>host", frame)
        with suppress(ConnectionClosed):
            await self.sockets[-1].send(codec.dumps(frame), text=True)

    async def wait_for_command(self, *types: str, number: int = 1) -> JsonObject:
        """The command that is the `number`th of its type, for whichever of the types has had that many."""

        def find() -> JsonObject | None:
            for kind in types:
                if len(self._commands_by_type[kind]) >= number:
                    return self._commands_by_type[kind][number - 1]
            return None

        return await self.until(find, f"a {' or '.join(types)} command")

    async def wait_for_answer(self, question_id: str) -> None:
        """Wait until the host has answered the tool call or approval request that has this id."""
        await self.until(lambda: question_id in self._answered, "an answer")

    def forget_answers(self) -> None:
        """Call it when a turn starts, as a new turn may use the ids of an earlier one."""
        self._answered.clear()

    async def drop_socket(self, code: int) -> None:
        """Close the latest socket with this close code, and go on running."""
        await self.sockets[-1].close(code)

    async def exit(self, reason: str) -> None:
        """End as a bridge does after `stop` or `destroy`, which `reason` names."""
        await self.sockets[-1].close(1000, reason)
        self.processes[-1].exit(0)

    async def _accept_launches(self, launches: AsyncIterator[ProxyClient]) -> None:
        async for process in launches:
            self.cleanup.callback(process.close)
            self.processes.append(process)
            if self._prints_ready_line:
                process.write("stdio", codec.dumps({"type": "bridge-ready", "port": self._port}))
            self.notify()

    async def _serve(self, socket: ServerConnection) -> None:
        self.sockets.append(socket)
        self.log("event", {"type": "connect"})
        if self._hello:
            await self.send(self._hello)
        with suppress(ConnectionClosed, asyncio.CancelledError):
            async for data in socket:
                self._receive(parse_message(data))
        self.notify()

    def _receive(self, command: JsonObject) -> None:
        kind = str(command.get("type"))
        self.commands.append(command)
        self._commands_by_type[kind].append(command)
        if kind in QUESTIONS:
            self._answered.add(str(command.get(QUESTIONS[kind])))
        self.log("host>bridge", command)
