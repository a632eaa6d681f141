"""Our side of each measure: `python -m benchmarks.ours ENGINE MEASURE SIZE` prints one number."""

import asyncio
import os
import signal
import statistics
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from benchmarks.setting import ACP_SETTINGS, median_time, now, peak_megabytes, time_of
from harness import HarnessAgent, HarnessError, Session
from harness.adapters import ACP
from mock_sandbox import LocalSandbox


async def double(n: int) -> int:
    return 2 * n


class Measures:
    def __init__(self, engine: str, size: int) -> None:
        self.engine = engine
        self.size = size

    def agent(self, with_tool: bool = False) -> HarnessAgent:
        return HarnessAgent(
            harness=ACP(**ACP_SETTINGS, args=["--mcp"] if with_tool else []),
            sandbox=LocalSandbox(engine=self.engine),
            tools=[double] if with_tool else [],
        )

    @asynccontextmanager
    async def warm(self, with_tool: bool = False) -> AsyncIterator[Session]:
        async with self.agent(with_tool).create_session() as session:
            await session.generate("stream 1")
            yield session

    async def count_deltas(self, session: Session) -> None:
        count = 0
        async for part in session.stream(f"stream {self.size}"):
            count += part.type == "text-delta"
        assert count == self.size, f"{count} deltas arrived"

    async def stream(self) -> float:
        async with self.warm() as session:
            return 1000 * self.size / await time_of(self.count_deltas(session))

    async def stream_sync(self) -> float:
        from harness import sync  # here, to keep it out of the measures of memory

        agent = sync.HarnessAgent(harness=ACP(**ACP_SETTINGS), sandbox=LocalSandbox(engine=self.engine))
        with agent.create_session() as session:
            session.generate("stream 1")
            started = now()
            count = 0
            for part in session.stream(f"stream {self.size}"):
                count += part.type == "text-delta"
            assert count == self.size, f"{count} deltas arrived"
            return 1000 * self.size / (now() - started)

    async def watch(self, readers: int = 1) -> float:
        """Deltas in a second, over all the readers of one started turn."""

        async def read() -> None:
            count = 0
            async for part in session.watch():
                count += part.type == "text-delta"
            assert count == self.size, f"{count} deltas arrived"

        async def start_and_read() -> None:
            await session.start(f"stream {self.size}")
            await asyncio.gather(*(read() for _ in range(readers)))

        async with self.warm() as session:
            return 1000 * self.size * readers / await time_of(start_and_read())

    async def watch_20(self) -> float:
        return await self.watch(20)

    async def watch_memory(self) -> float:
        await self.watch()
        return peak_megabytes("self")

    async def turn(self) -> float:
        async with self.warm() as session:
            return await median_time(lambda: session.generate("stream 1"), self.size)

    async def host_tool(self) -> float:
        async with self.warm(with_tool=True) as session:
            return float((await session.generate(f"host_tool {self.size}")).text)

    async def first_delta(self, with_tool: bool = False) -> float:
        times = []
        for _ in range(4):
            agent = self.agent(with_tool)
            started = now()
            async with agent.create_session() as session:
                times += [now() - started async for part in session.stream("stream 1") if part.type == "text-delta"]
        return statistics.median(times[1:])

    async def first_delta_tool(self) -> float:
        return await self.first_delta(with_tool=True)

    async def tool_event(self) -> float:
        async with self.warm() as session:
            parts = session.stream(f"tool_event {self.size}")
            (delay,) = [now() - part.input["sent"] async for part in parts if part.type == "tool-call"]
            return delay

    async def bridge_memory(self) -> float:
        async with self.warm() as session:
            await self.count_deltas(session)
            return peak_megabytes((await session.generate("bridge_pid")).text)

    async def memory(self) -> float:
        return await self.bridge_memory() + peak_megabytes("self")

    async def crash_notice(self) -> float:
        async with self.warm() as session:
            with suppress(HarnessError):
                async for part in session.stream("hang"):
                    if part.type == "text-delta":
                        killed = now()
                        os.kill(int(part.text), signal.SIGKILL)
            return now() - killed

    async def generated(self, script: str) -> float:
        async with self.warm() as session:
            return await time_of(session.generate(f"{script} {self.size}"))

    async def generate(self) -> float:
        return await self.generated("stream")

    async def tool_calls(self) -> float:
        return await self.generated("tool_calls")

    async def tool_result(self) -> float:
        return await self.generated("tool_result")


if __name__ == "__main__":
    engine, measure, size = sys.argv[1:]
    print(asyncio.run(getattr(Measures(engine, int(size)), measure)()))
