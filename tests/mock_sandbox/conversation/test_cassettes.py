import asyncio
import signal
import subprocess

import pytest

from mock_sandbox import ScriptedModel, fail, say, shell
from tests.support.cassettes import ask, request
from tests.support.command_line import HARNESS, harness

pytestmark = pytest.mark.slow


async def run(*arguments, **options):
    return await asyncio.to_thread(harness, *arguments, "--engine", "process", **options)


async def test_a_run_is_recorded_with_the_hosts_key_and_replayed_without_it(tmp_path, project, monkeypatch):
    cassette = tmp_path / "run.json"
    options = ["--cassette", cassette, "--dir", project, "--apply"]
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-real-key-4711")
    async with ScriptedModel([shell("pwd; echo two > a.txt"), say("Done."), fail(400)]) as upstream:
        done = await run("run", *options, "--record-from", upstream.url, "Go.")
        assert (done.returncode, done.stdout) == (0, "Done.\n"), done.stderr
        assert upstream.requests[0].api_key == "the-real-key-4711"
        recorded = cassette.read_text()
        failed = await run("run", "--cassette", cassette, "--record-from", upstream.url, "Go.")
        assert (failed.returncode, cassette.read_text()) == (1, recorded) and "nothing is saved" in failed.stderr
    monkeypatch.delenv("ANTHROPIC_API_KEY")

    (project / "a.txt").write_text("one\n")
    done = await run("run", *options, "Go.")
    assert (done.returncode, done.stdout, (project / "a.txt").read_text()) == (0, "Done.\n", "two\n"), done.stderr
    done = await run("run", "--cassette", cassette, "Stop.")
    assert (done.returncode, done.stderr.count("- Go.\n+ Stop.")) == (1, 1), done.stderr


@pytest.mark.agents
async def test_a_chat_is_recorded_and_must_be_replayed_to_its_end(tmp_path):
    chat = ["chat", "--no-keep", "--cassette", tmp_path / "chat.json"]
    async with ScriptedModel([say("First."), say("Second.")]) as upstream:
        recorded = await run(*chat, "--record-from", upstream.url, input="One\nTwo\n")
    assert (recorded.returncode, recorded.stdout) == (0, "First.\nSecond.\n"), recorded.stderr
    whole, short = await asyncio.gather(run(*chat, input="One\nTwo\n"), run(*chat, input="One\n"))
    assert (whole.returncode, whole.stdout) == (0, recorded.stdout), whole.stderr
    assert short.returncode == 1 and "never asked for 1 of the 2" in short.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--record-from", "auto", "Go."], "--record-from needs --cassette"),
        (["chat", "--cassette", "a.json", "--script", "a.toml"], "not both"),
        (["model", "serve"], "Give a SCRIPT or --cassette"),
    ],
)
def test_options_that_do_not_fit_are_refused(arguments, message):
    done = harness(*arguments)
    assert done.returncode == 2 and message in done.stderr


async def test_serve_records_and_replays_for_any_program(tmp_path):
    async def serve(prompt, *options):
        command = [*HARNESS, "model", "serve", "--cassette", tmp_path / "run.json", *options]
        server = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        try:
            server.url = (await server.stdout.readline()).decode().strip()
            answer = await ask(server, request(prompt))
        finally:
            server.send_signal(signal.SIGINT)
            await server.communicate()
        return answer, bool(server.returncode)

    async with ScriptedModel([say("Served.")]) as upstream:
        assert await serve("Go.", "--record-from", upstream.url) == ("Served.", False)
    assert await asyncio.gather(serve("Go."), serve("Stop.")) == [("Served.", False), (400, True)]
