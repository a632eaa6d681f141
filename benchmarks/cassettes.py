"""Replay from a cassette, its loading included, beside vcrpy, and how its time and its file grow.

vcrpy has the easier job: it answers inside the client's process, with no socket, and only a body that is the same byte
for byte. Ours is replayed in other work directories than were recorded, so every request and reply is mapped.
"""

import asyncio
import json
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.growth import grows
from benchmarks.measure import Measure
from benchmarks.setting import time_of
from mock_sandbox import ModelRequest, RecordedModel, ScriptedModel, say

TURNS = 10  # of each conversation, unless it is the one long one
TOOLS = [
    {"name": f"tool_{number}", "description": "Does a thing to a file. " * 20, "input_schema": {"type": "object"}}
    for number in range(10)
]


def answer(request: ModelRequest) -> object:
    return say("I have read ", request.system, "/a.txt, ", *["and it is fine. "] * 10)


def converse(url: str, requests: int, turns: int, run: str) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for session in range(requests // turns):
        work_dir = f"/workspace/deepagents-{run}{session:015}"
        messages = []
        for turn in range(turns):
            messages.append({"role": "user", "content": f"Task {session}, step {turn}: read {work_dir}/a.txt. " * 5})
            body = {"model": "m", "max_tokens": 9, "system": work_dir, "tools": TOOLS, "messages": messages}
            with opener.open(f"{url}/v1/messages", json.dumps(body).encode()) as response:
                text = json.load(response)["content"][0]["text"]
            assert work_dir in text
            messages.append({"role": "assistant", "content": text})


@contextmanager
def new_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "cassette.json")


async def record(path: Path, requests: int, turns: int) -> None:
    async with ScriptedModel(otherwise=answer) as upstream, RecordedModel(path, record_from=upstream.url) as model:
        await asyncio.to_thread(converse, model.url, requests, turns, "A")


async def ours(requests: int, turns: int = TURNS) -> float:
    async def replay() -> None:
        async with RecordedModel(path) as model:
            await asyncio.to_thread(converse, model.url, requests, turns, "B")

    with new_file() as path:
        await record(path, requests, turns)
        return await time_of(replay())


async def with_vcrpy(requests: int) -> float:
    import vcr

    def run(mode: str) -> None:
        with vcr.use_cassette(str(path), record_mode=mode, serializer="json", match_on=["raw_body"]):
            converse(url, requests, TURNS, "A")

    with new_file() as path:
        async with ScriptedModel(otherwise=answer) as upstream:
            url = upstream.url
            await asyncio.to_thread(run, "all")
        return await time_of(asyncio.to_thread(run, "none"))


async def scripted(requests: int) -> float:
    """One long conversation. Each request repeats all before it, so no server can take less than quadratic time."""
    async with ScriptedModel(otherwise=answer) as model:
        return await time_of(asyncio.to_thread(converse, model.url, requests, requests, "A"))


async def kilobytes(requests: int, times: int = 1) -> float:
    """The file of one long conversation."""
    with new_file() as path:
        await record(path, requests, requests)
        return times * path.stat().st_size / 1000


MEASURES = [
    Measure("cassette_100", "ms", partial(ours, 100), partial(with_vcrpy, 100), 0.5),
    Measure("cassette_1000", "ms", partial(ours, 1000), partial(with_vcrpy, 1000), 1, rounds=1),
    Measure("cassette_conversation", "ms", partial(ours, 1000, 1000), partial(scripted, 1000), 0.5, rounds=1),
    grows("grow_cassette", ours, 1000),
    Measure("grow_cassette_file", "kB", partial(kilobytes, 1000), partial(kilobytes, 100, times=10), 0.95, rounds=1),
]
