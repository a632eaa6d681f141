"""A bridge that is played from here. The host launches a puppet in its place, and connects to a server of ours."""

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

HELLO = {"type": "bridge-hello", "state": "waiting", "lastSeq": 0}


class FakeBridge(MessageLog):
    subject = "host"

    def __init__(self, environment: SuiteEnvironment) -> None:
        super().__init__(environment.deadline)
        self.environment = environment
        self.folder = environment.resources.new_folder()
        self.processes: list[ProxyClient] = []
        self.sockets: list[ServerConnection] = []
        self.commands: list[JsonObject] = []
        self.answered: set[str] = set()
        self._by_type: dict[str, list[JsonObject]] = defaultdict(list)
        self.hello: JsonObject | None = HELLO
        """What each new socket is greeted with."""
        self.announces = True
        """Whether a launched process prints its ready line by itself."""

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[dict[str, Any]]:
        """Gives the adapter settings that make a host use this bridge."""
        async with (
            proxied_agent(self.environment.resources, self.folder, {}) as arrivals,
            serve(
                self._serve, "127.0.0.1", 0, max_size=limits.FRAME_BYTES, compression=None, close_timeout=0
            ) as server,
            self.running(),
        ):
            self.port = next(iter(server.sockets)).getsockname()[1]
            self.spawn(self._greet(arrivals))
            yield {
                "bridge_command": shlex.quote(f"{self.folder}/agent"),
                "port_endpoint": {"url": f"ws://127.0.0.1:{self.port}/path?kept=1", "headers": {"x-kept": "1"}},
                "startup_timeout_ms": self.deadline * 1000,
            }

    async def send(self, frame: JsonObject) -> None:
        self.log("bridge>host", frame)
        with suppress(ConnectionClosed):
            await self.sockets[-1].send(codec.dumps(frame), text=True)

    async def command(self, *types: str, number: int = 1) -> JsonObject:
        """The command with this number, from 1, among those of one of the types."""
        what = f"a {' or '.join(types)} command"
        found = await self.until(
            lambda: [one for kind in types for one in self._by_type[kind][number - 1 : number]], what
        )
        return found[0]

    async def exit(self, reason: str) -> None:
        await self.sockets[-1].close(1000, reason)
        self.processes[-1].exit(0)

    async def _greet(self, arrivals: AsyncIterator[ProxyClient]) -> None:
        async for process in arrivals:
            self.cleanup.callback(process.close)
            self.processes.append(process)
            if self.announces:
                process.write("stdio", codec.dumps({"type": "bridge-ready", "port": self.port}))
            self.notify()

    async def _serve(self, socket: ServerConnection) -> None:
        self.sockets.append(socket)
        self.log("event", {"type": "connect"})
        if self.hello:
            await self.send(self.hello)
        with suppress(ConnectionClosed, asyncio.CancelledError):
            async for data in socket:
                self.commands.append(command := parse_message(data))
                self._by_type[kind := str(command.get("type"))].append(command)
                if kind in QUESTIONS:
                    self.answered.add(str(command.get(QUESTIONS[kind])))
                self.log("host>bridge", command)
        self.notify()
