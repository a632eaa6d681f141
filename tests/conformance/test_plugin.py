"""The plugin in a user's own pytest run."""

import os
import re
import subprocess
import sys

import pytest

from mock_sandbox import ScriptedModel, say
from tests.support.conformance import TEXT_PLAIN
from tests.support.engines import engine, on_engines  # noqa: F401
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow


def pytest_on(folder, source, *arguments):
    (folder / "test_mine.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", *arguments]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}  # a run of its own
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def test_an_unrelated_run_imports_nothing_of_ours_but_the_plugin(tmp_path):
    source = """
import sys
def test_modules():
    ours = {name for name in sys.modules if name.split(".")[0] in ("harness", "mock_sandbox", "conformance")}
    assert ours == {"conformance", "conformance.plugin", "harness", "harness._util", "harness._util.lazy"}
    assert not {"pydantic", "aiohttp", "websockets", "docker", "jinja2"} & sys.modules.keys()
"""
    done = pytest_on(tmp_path, source, "-p", "no:respx", "-p", "no:langsmith_plugin")
    assert done.returncode == 0, done.stdout


def test_an_unrelated_run_prints_nothing_but_its_own_result(tmp_path):
    done = pytest_on(tmp_path, "def test_it(): pass", "-qq", "-W", "error")
    assert done.stderr == ""
    assert re.fullmatch(r"\. +\[100%\]\n1 passed in \S+\n", done.stdout)


@on_engines("process", "bubblewrap")
def test_a_sandbox_reaches_the_scripted_model(tmp_path, engine):  # noqa: F811
    source = """
import pytest
from mock_sandbox import say

ASK = '''
import json, os, urllib.request
body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi?"}]}
print(urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json.dumps(body).encode()).read())
'''

@pytest.mark.asyncio
async def test_it(sandbox, scripted_model, scripted_model_env):
    scripted_model.add(say("Hello from the script."))
    await sandbox.write_text("ask.py", ASK)
    done = await sandbox.run("python3 ask.py", env=scripted_model_env)
    assert "Hello from the script." in done.stdout, done.stderr
    assert scripted_model.requests[0].prompt == "Hi?"
"""
    done = pytest_on(tmp_path, source, "--harness-engine", engine)
    assert done.returncode == 0, done.stdout


def test_a_suite_is_collected_and_its_failures_are_the_users(tmp_path):
    (tmp_path / "right.ndjson").write_text(TEXT_PLAIN.read_text())
    (tmp_path / "wrong.ndjson").write_text(TEXT_PLAIN.read_text().replace('"delta":"Hello."', '"delta":"Bye."'))
    source = """
from conformance import ConformanceSuite
test_golden = ConformanceSuite(transcripts=["right.ndjson", "wrong.ndjson"], engine="process")
not_a_test = ConformanceSuite()
"""
    done = pytest_on(tmp_path, source, "-k", "bridge")
    assert "test_golden::acp/right/bridge PASSED" in done.stdout
    assert "test_golden::acp/wrong/bridge FAILED" in done.stdout
    assert "wrong.ndjson:15: " in done.stdout
    assert "1 failed, 1 passed, 2 deselected" in done.stdout


def test_errors_of_the_model_fail_a_test_unless_it_takes_them(tmp_path):
    source = """
import aiohttp, pytest, pytest_asyncio

pytestmark = pytest.mark.asyncio

async def ask(model, input):
    async with aiohttp.request("POST", model.url + "/v1/responses", json={"model": "m", "input": input}):
        pass

@pytest_asyncio.fixture
async def asks_at_the_end(scripted_model):
    yield
    await ask(scripted_model, "Bye")

async def test_unnoticed(scripted_model):
    await ask(scripted_model, "Hi")
    await ask(scripted_model, [{"type": "function_call_output", "call_id": "lost", "output": ""}])

async def test_failing(scripted_model):
    await ask(scripted_model, [{"role": "nobody", "content": ""}])
    assert False

async def test_late(asks_at_the_end):
    pass

async def test_expected(scripted_model):
    await ask(scripted_model, "Hi")
    [error] = scripted_model.take_errors()
    assert "ran out" in str(error)
"""
    output = pytest_on(tmp_path, source).stdout
    for outcome in ("unnoticed FAILED", "failing FAILED", "late ERROR", "expected PASSED"):
        assert f"test_{outcome}" in output
    assert "2 failed, 2 passed, 1 error" in output
    assert re.search(r"ScriptError: The script ran out.*\n  RefusedRequestError: No tool call found .* lost", output)
    assert "RefusedRequestError: Invalid value: 'nobody'" in output


def test_the_snapshot_example_matches_its_snapshot(tmp_path):
    done = pytest_on(tmp_path, "", ROOT / "examples" / "snapshot", "--harness-engine", "process")
    assert "2 snapshots passed" in done.stdout, done.stdout


@on_engines("process", "bubblewrap")
def test_the_fixtures_serve_plain_tests_and_async_ones_in_one_run(tmp_path, engine):  # noqa: F811
    source = """
import asyncio, json, shlex
import httpx, pytest
from mock_sandbox import hold, reply, say

BODY = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi?"}]}
ASK = f'''
import os, urllib.request
print(urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {json.dumps(BODY).encode()}).read())
'''

def ask(model):
    return httpx.post(model.url + "/v1/messages", json=BODY, trust_env=False).text

def test_plain_client(scripted_model):
    scripted_model.add(say("Plain."))
    assert "Plain." in ask(scripted_model)

@pytest.mark.asyncio
async def test_async_steps_run_on_the_tests_loop(scripted_model):
    loops, held = [], hold()
    async def step(request):
        loops.append(asyncio.get_running_loop())
        return reply(held, say("Async."))
    scripted_model.add(step)
    answer = asyncio.create_task(asyncio.to_thread(ask, scripted_model))
    await held.reached()
    held.release()
    assert "Async." in await answer
    assert loops == [asyncio.get_running_loop()]

def test_plain_sandbox(sandbox, scripted_model, scripted_model_env):
    scripted_model.add(say("Inside."))
    assert "Inside." in sandbox.run("python3 -c " + shlex.quote(ASK), env=scripted_model_env).stdout

def test_plain_errors_still_fail(scripted_model):
    ask(scripted_model)
"""
    done = pytest_on(tmp_path, source, "--harness-engine", engine)
    assert "1 failed, 3 passed" in done.stdout, done.stdout
    assert "test_plain_errors_still_fail FAILED" in done.stdout


def test_a_plain_test_records_and_replays(tmp_path):
    source = """
import httpx
def test_it(recorded_model):
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi?"}]}
    assert "Recorded." in httpx.post(recorded_model.url + "/v1/messages", json=body, trust_env=False).text
"""
    with ScriptedModel([say("Recorded.")]) as real:
        done = pytest_on(tmp_path, source, "--harness-record", "--harness-record-from", real.url)
    assert done.returncode == 0, done.stdout
    done = pytest_on(tmp_path, source)
    assert done.returncode == 0, done.stdout
