"""Our stack against upstream's. Each figure comes from a new process."""

import json
import os
import sys
from functools import partial

from benchmarks.measure import Measure
from benchmarks.setting import ACP_SETTINGS, BUILD, HERE, output_of

PEER_PROGRAMS = HERE.parent / "tests/peers/node_modules/.bin"


async def upstream(measure: str, size: int) -> float:
    arguments = [BUILD / "bench-upstream", json.dumps(ACP_SETTINGS), measure, size]
    path = f"{PEER_PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    return float(await output_of("node", HERE / "upstream.mjs", *arguments, PATH=path))


async def ours(measure: str, size: int, engine: str = "process") -> float:
    return float(await output_of(sys.executable, "-m", "benchmarks.ours", engine, measure, size))


def versus(
    name: str, measure: str, size: int, unit: str, target: float, rounds: int = 5, engine: str = "process"
) -> Measure:
    return Measure(name, unit, partial(ours, measure, size, engine), partial(upstream, measure, size), target, rounds)


MEASURES = [
    versus("stream", "stream", 20_000, "deltas/s", 4),
    versus("stream_200k", "stream", 200_000, "deltas/s", 4, rounds=3),
    Measure("stream_sync", "deltas/s", partial(ours, "stream_sync", 200_000), partial(ours, "stream", 200_000), 0.5),
    Measure("watch", "deltas/s", partial(ours, "watch", 200_000), partial(ours, "stream", 200_000), 0.25),
    Measure("watch_20", "deltas/s", partial(ours, "watch_20", 200_000), partial(ours, "stream", 200_000), 1),
    Measure("watch_memory", "MB", partial(ours, "watch_memory", 10**6), partial(ours, "watch_memory", 10**5), 0.9, 1),
    versus("turn", "turn", 300, "ms", 3),
    versus("host_tool", "host_tool", 300, "ms", 2),
    versus("first_delta", "first_delta", 1, "ms", 2),
    versus("first_delta_tool", "first_delta_tool", 1, "ms", 3),
    versus("tool_event", "tool_event", 1200, "ms", 100, rounds=3),
    versus("memory", "memory", 200_000, "MB", 4, rounds=1),
    Measure(
        "bridge_memory_2m",
        "MB",
        partial(ours, "bridge_memory", 2_000_000),
        partial(ours, "bridge_memory", 200_000),
        0.9,
        1,
    ),
    versus("crash_notice", "crash_notice", 1, "ms", 30, rounds=1),
    versus("generate", "generate", 20_000, "ms", 2, rounds=3),
    versus("tool_calls", "tool_calls", 1000, "ms", 2, rounds=3),
    versus("tool_result", "tool_result", 10_000_000, "ms", 2, rounds=3),
]

# Upstream has no local Docker provider, so these keep its figure on plain processes as their baseline.
DOCKER_MEASURES = [
    versus("stream_docker", "stream", 20_000, "deltas/s", 2, rounds=3, engine="docker"),
    versus("turn_docker", "turn", 300, "ms", 2, rounds=3, engine="docker"),
]
