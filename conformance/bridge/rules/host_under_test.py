"""Our host, connected to a fake bridge, for the cases that test a host's rules."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from conformance.bridge.drivers.adapter_proxy import AdapterProxy
from conformance.bridge.drivers.environment import SuiteEnvironment
from conformance.bridge.drivers.fake_bridge import FakeBridge
from harness import HarnessAgent, Session
from harness._util.json_values import JsonObject
from harness.adapters import DeepAgents

T = TypeVar("T")


class HostUnderTest(FakeBridge):
    """A fake bridge that also acts as the host's caller, so that a case controls both sides of the host."""

    def __init__(self, environment: SuiteEnvironment) -> None:
        super().__init__(environment)
        self.sandbox = environment.sandbox
        self._seq = 0

    def new_agent(self, stop_when: Any = (), **settings: Any) -> HarnessAgent[Any]:
        """An agent that uses this bridge. The settings are those of `DeepAgents`."""
        adapter = DeepAgents(auth={}, **self.adapter_settings, **settings)
        return HarnessAgent(harness=AdapterProxy(adapter), stop_when=stop_when)

    def start_session(self, **settings: Any) -> "asyncio.Future[Session[Any]]":
        """Begin to create a session of a `new_agent`, in the background."""
        return self.in_background(self.new_agent(**settings).create_session(sandbox_session=self.sandbox))

    def in_background(self, work: Awaitable[T]) -> "asyncio.Future[T]":
        """Like `spawn`, but an error is kept for the case to judge."""
        future = asyncio.ensure_future(work)
        future.add_done_callback(lambda _: self.notify())
        self.cleanup.callback(future.cancel)
        return future

    async def outcome(self, future: "asyncio.Future[Any]") -> Any:
        """Wait for background work, and return its result or its exception."""
        await self.until(future.done, "an outcome")
        if error := future.exception():
            return error
        return future.result()

    @asynccontextmanager
    async def session(self, opening: "asyncio.Future[Session[Any]] | None" = None) -> AsyncIterator[Session[Any]]:
        """The session that is being opened, or else a new one. It is destroyed at the end of the block."""
        if opening is None:
            opening = self.start_session()
        await self.outcome(opening)
        session = opening.result()
        try:
            yield session
        finally:
            ending = self.in_background(session.destroy())
            await self.until(
                lambda: ending.done() or self.commands[-1:] == [{"type": "destroy"}], "its destroy command"
            )
            await self.exit("destroy")
            await ending

    async def emit(self, *frames: JsonObject) -> None:
        """Send frames of a running turn, each with the next `seq`."""
        for frame in frames:
            self._seq += 1
            self.set_hello("running", last_seq=self._seq)
            await self.send(frame | {"seq": self._seq})

    async def start_turn(self, session: Session[Any], *frames: JsonObject) -> "asyncio.Future[Any]":
        """Prompt in the background, and answer the host's `start` with these frames."""
        result = self.in_background(session.generate("Go."))
        await self.wait_for_command("start")
        await self.emit(*frames)
        return result

    async def wait_for_launch(self) -> dict[str, str]:
        """The flags that the host launches the bridge with, by name."""
        await self.until(lambda: self.processes, "a launch")
        argv = self.processes[-1].launch["argv"]
        return dict(zip(argv[::2], argv[1::2], strict=False))
