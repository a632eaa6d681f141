"""Each interface at a large size, against ten times its time at a tenth of that size. A ratio of 1 is linear."""

import asyncio
import json
import sys
import tempfile
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

from benchmarks import deep_agents, ours, sandboxes
from benchmarks.measure import Measure
from benchmarks.setting import HERE, output_of, time_of
from harness import VercelSandbox
from mock_sandbox import LocalSandbox, ScriptedModel, VercelApi, say

RECORDING = HERE.parent / "fixtures/transcripts/acp/text-plain.ndjson"
HELP_MILLISECONDS = 150

Timer = Callable[[int], Awaitable[float]]


async def command_time(*arguments: object) -> float:
    return await time_of(output_of(Path(sys.executable).with_name("harness"), *arguments))


async def ui_stream(deltas: int) -> float:
    async def read() -> None:
        async for _ in session.stream(f"stream {deltas}").to_ui_message_sse():
            pass

    async with ours.Measures("process", deltas).warm() as session:
        return await time_of(read())


async def generated(script: str, size: int) -> float:
    return await ours.Measures("process", size).generated(script)


async def repeated(work: Callable[[], Awaitable[object]], count: int) -> float:
    return sum([await time_of(work()) for _ in range(count)])


async def turns(count: int) -> float:
    async with ours.Measures("process", 1).warm() as session:
        return await repeated(lambda: session.generate("stream 1"), count)


async def deepagents_turns(count: int) -> float:
    async with (
        ScriptedModel(otherwise=say("Hello.")) as model,
        deep_agents.agent_for(model, LocalSandbox(engine="process")).create_session() as session,
    ):
        await session.generate("Hi.")
        return await repeated(lambda: session.generate("Hi."), count)


async def sessions(count: int) -> float:
    async def one() -> None:
        async with ours.Measures("process", 1).warm():
            pass

    await one()
    return await time_of(asyncio.gather(*(one() for _ in range(count))))


async def small_files(count: int) -> float:
    async with LocalSandbox(engine="process").create_session() as box:
        names = iter(range(count))
        return await repeated(lambda: box.write_text(f"files/{next(names)}", "x" * 100), count)


async def vercel_commands(count: int) -> float:
    async with VercelApi(engine="docker", temporary=True) as api:
        provider = VercelSandbox(base_url=api.url, token=api.token, team_id="team", project_id="project")
        async with provider.create_session() as box:
            return await repeated(lambda: box.run("true"), count)


async def gateway_requests(count: int) -> float:
    return count * await sandboxes.swapped_request(count)


async def on_transcript(arguments: list[str], chunks: int) -> float:
    """Runs a command on a recording whose one text chunk is repeated, with the frames that follow from that."""
    header, *rows = map(json.loads, RECORDING.read_text().splitlines())
    first = next(n for n, row in enumerate(rows) if row["msg"].get("method") == "session/update")
    update, raw, start, delta = rows[first : first + 4]
    rows[first : first + 4] = [update, raw, start, delta, *[update, raw, delta] * (chunks - 1)]
    numbers = iter(range(1, len(rows)))
    rows = [{**row, "msg": row["msg"] | {"seq": next(numbers)}} if "seq" in row["msg"] else row for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "long.ndjson")
        path.write_text("".join(json.dumps(row) + "\n" for row in [header, *rows]))
        return await command_time(*arguments, path)


async def run_command(files: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(files):
            Path(folder, f"{number}.txt").write_text("x" * 100)
        script = HERE.parent / "examples/script.toml"
        return await command_time("run", "--engine", "process", "--script", script, "--dir", folder, "--apply", "Hi.")


async def help_time() -> float:
    commands = [[], *([name] for name in entry_points(group="harness.commands").names)]
    return max([min([await command_time(*command, "--help") for _ in range(3)]) for command in commands])


async def help_allowance() -> float:
    return HELP_MILLISECONDS


def grows(name: str, timer: Timer, size: int, rounds: int = 3) -> Measure:
    async def ten_small() -> float:
        return 10 * await timer(size // 10)

    # Noise, and the collector's passes over a larger heap, are allowed a quarter.
    return Measure(name, "ms", partial(timer, size), ten_small, 0.75, rounds)


MEASURES = [
    Measure("help", "ms", help_time, help_allowance, 1, rounds=1),
    grows("grow_generate", partial(generated, "stream"), 200_000),
    grows("grow_ui_stream", ui_stream, 200_000),
    grows("grow_tool_result", partial(generated, "tool_result"), 10_000_000),
    grows("grow_tool_calls", partial(generated, "tool_calls"), 1000),
    grows("grow_turns", turns, 1000),
    grows("grow_deepagents_turns", deepagents_turns, 200, rounds=1),
    grows("grow_sessions", sessions, 50, rounds=1),
    grows("grow_small_files", small_files, 10_000, rounds=1),
    grows("grow_run_command", run_command, 10_000, rounds=1),
    grows("grow_check_log", partial(on_transcript, ["check", "--log"]), 20_000, rounds=1),
    grows("grow_replay", partial(on_transcript, ["conformance", "--engine", "process", "--transcript"]), 20_000, 1),
]
DOCKER_MEASURES = [
    grows("grow_vercel_api", vercel_commands, 200, rounds=1),
    grows("grow_gateway", gateway_requests, 3000, rounds=1),
]
