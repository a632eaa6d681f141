"""The fixture `recorded_model` in a user's own pytest run."""

import asyncio
import subprocess
import sys

import pytest

from mock_sandbox import ScriptedModel, say

pytestmark = pytest.mark.slow

SOURCE = """
import os
import httpx
import pytest

pytestmark = pytest.mark.asyncio


async def ask(url, prompt):
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": prompt}]}
    async with httpx.AsyncClient(trust_env=False) as client:
        return (await client.post(f"{url}/v1/messages", json=body)).text


@pytest.mark.parametrize("prompt", ["a/b", "a b"])
async def test_same(scripted_model_env, recorded_model, prompt):
    assert f"You said {prompt}" in await ask(scripted_model_env["ANTHROPIC_BASE_URL"], prompt)


@pytest.mark.recorded_model("mine.json", ignore=["first|second"], record_from="http://127.0.0.1:1")
async def test_ignored(recorded_model):
    await ask(recorded_model.url, f"Run: {RUN}")


async def test_changed(recorded_model):
    await ask(recorded_model.url, f"The {RUN} prompt")


async def test_changed_and_failing(recorded_model):
    assert "You said" in await ask(recorded_model.url, f"Another {RUN} prompt"), "its own failure"


async def test_failing(recorded_model):
    await ask(recorded_model.url, "Go.")
    assert False
"""


async def pytest_on(folder, run, *arguments):
    (folder / "test_mine.py").write_text(f"RUN = {run!r}\n{SOURCE}")
    options = ["-q", "-p", "no:cacheprovider", "--strict-markers", "--harness-engine", "process", *arguments]
    command = [sys.executable, "-m", "pytest", *options]
    return (await asyncio.to_thread(subprocess.run, command, cwd=folder, capture_output=True, text=True)).stdout


async def test_cassettes_are_recorded_only_when_asked_and_a_mismatch_fails_its_test(tmp_path):
    async with ScriptedModel(otherwise=lambda request: say(f"You said {request.prompt}")) as upstream:
        output = await pytest_on(tmp_path, "first", "--harness-record", "--harness-record-from", upstream.url)
        assert "1 failed, 5 passed" in output, output
        names = sorted(path.name for path in (tmp_path / "cassettes" / "test_mine").iterdir())
        assert names[:2] == ["test_changed.json", "test_changed_and_failing.json"] and len(names) == 4
        assert (tmp_path / "mine.json").exists()

        upstream.requests.clear()
        output = await pytest_on(tmp_path, "second", "--harness-record-from", upstream.url)
        assert upstream.requests == []
    assert "2 failed, 3 passed, 1 error" in output, output
    assert "+ The second prompt" in output and "+ Another second prompt" in output and "its own failure" in output
    assert "There is no cassette" in output
