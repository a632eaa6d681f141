"""A real agent in Docker, with no network but its route."""

import asyncio
import logging
import os
import secrets
import subprocess

import pytest

from harness import HarnessAgent
from harness.adapters import DeepAgents
from mock_sandbox import LocalSandbox, ScriptedModel, say, shell, state
from mock_sandbox.state import SandboxRecord
from tests.support.engines import need_engine
from tests.support.programs import harness_command, program

pytestmark = pytest.mark.slow

SHOW_PROCESSES = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null"


def files_with(text, folder):
    """Not in installed trees, which were made before the key was."""
    left_out = ["--exclude-dir=shared", f"--exclude-dir={state.BOOTSTRAP_CACHE}", "--devices=skip"]
    command = ["grep", "-rlsF", *left_out, text, folder]
    return subprocess.run(command, capture_output=True, text=True).stdout


async def test_the_model_gets_the_real_key_and_the_sandbox_never_has_it(identity, caplog):
    caplog.set_level(logging.DEBUG, "harness")
    key = f"sk-ant-{secrets.token_hex(16)}"
    async with ScriptedModel([shell("echo hi > note.txt"), say("Done.")]) as model:
        routes = {"api.anthropic.com": model.url}
        sandbox = LocalSandbox(engine=need_engine("docker"), network="routes-only", routes=routes)
        agent = HarnessAgent(harness=DeepAgents(auth={"ANTHROPIC_API_KEY": key}), sandbox=sandbox)
        async with agent.create_session() as session:
            assert (await session.generate("Write a note.")).text == "Done."
            state = await session.detach()
        async with sandbox.resume_session(session.id) as box:
            assert [request.api_key for request in model.requests] == [key, key]
            assert {entry.verdict for entry in await box.egress_log()} == {"rewritten"}
            processes = (await box.run(SHOW_PROCESSES)).stdout
            assert "aisdkhc_" in processes and key not in processes
            assert key not in state.model_dump_json() + caplog.text + repr(await box.egress_log())
            assert session.id in SandboxRecord.path_of(session.id).read_text()
            assert not await asyncio.to_thread(files_with, key, os.environ["HARNESS_HOME"])
            await box.snapshot(identity)
    # The snapshot has all that was on the sandbox's disk. Root reads whatever the session could have changed.
    async with LocalSandbox(engine="docker", snapshot=identity, sudo=True).create_session() as copy:
        find = "find / -xdev -type f -newer /opt/harness -not -path '*/.harness-bootstrap/*/lib/*'"
        changed = await copy.run(f"sudo {find} -exec cat {{}} +")
        assert "Write a note." in changed.stdout and key not in changed.stdout


async def test_after_prepare_a_turn_runs_with_loopback_as_the_only_network():
    done = await harness_command("prepare", "--agent", "deepagents", "--engine", need_engine("docker"))
    assert (done.exit_code, done.stdout) == (0, "deepagents is ready on docker\n"), done.stderr
    body = """
import psutil
from harness import HarnessAgent
from harness.adapters import DeepAgents
print({address.address for found in psutil.net_if_addrs().values() for address in found if address.family == 2})
async with ScriptedModel([say("Offline.")]) as model:
    sandbox = LocalSandbox(engine="docker", network="routes-only", routes={"api.anthropic.com": model.url})
    agent = HarnessAgent(harness=DeepAgents(auth={"ANTHROPIC_API_KEY": "test"}), sandbox=sandbox)
    async with agent.create_session() as session:
        print((await session.generate("Hello")).text)"""
    need_engine("bubblewrap")
    offline = ["bwrap", "--dev-bind", "/", "/", "--unshare-net"]
    env = {**os.environ, "HARNESS_SUPERVISOR_LINGER": "1"}
    async with program(body, offline, env=env) as process:
        assert (await process.stdout.read()).split() == [b"{'127.0.0.1'}", b"Offline."]


@pytest.mark.soak
async def test_after_prepare_the_conformance_suite_installs_nothing(monkeypatch):
    done = await harness_command("prepare", "--engine", "process")
    assert done.stdout == "deepagents is ready on process\nconformance is ready on process\n", done.stderr
    # uv now fails, so a missing template cannot be built
    monkeypatch.setenv("UV_CACHE_DIR", os.devnull)
    for cases in ("acp/abort", "acp/abort or deepagents/abort"):
        done = await harness_command("conformance", "-k", cases)
        assert done.exit_code == 0, done.stdout + done.stderr
