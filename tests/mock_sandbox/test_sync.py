"""The synchronous sandbox, and the models under a plain `with`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import harness
import mock_sandbox
from harness import SandboxError
from harness.sync import HarnessAgent, run
from mock_sandbox import CassetteMismatchError, RecordedModel, ScriptedModel, hold, reply, say
from mock_sandbox.state import SandboxRecord
from mock_sandbox.sync import LocalProcess, LocalSandbox, LocalSession
from tests.support import scripted
from tests.support.engines import engine, on_engines, unique  # noqa: F401


def ask(model, prompt="Hi?"):
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": prompt}]}
    return httpx.post(f"{model.url}/v1/messages", json=body, timeout=30, trust_env=False).text


@on_engines("process", "docker")
def test_commands_files_and_processes(engine):  # noqa: F811
    with LocalSandbox(engine=engine).create_session() as box:
        box.write_stream("a.txt", (line for line in [b"one\n", b"two\n"]), mode=0o600)
        box.write_stream("b.txt", box.read_stream("a.txt"))
        assert box.read_text("b.txt", start_line=2, end_line=2) == "two"
        assert box.read_stream("missing") is None
        assert box.restricted().run("stat -c %a a.txt").stdout == "600\n"
        process = box.spawn(["cat"], stdin=True)
        process.write_stdin(b"text")
        process.close_stdin()
        assert (type(process), b"".join(process.stdout), process.wait()) == (LocalProcess, b"text", 0)
    assert SandboxRecord.find(box.id) is None
    with pytest.raises(SandboxError, match="destroyed"):
        box.run("true")


def test_a_sandbox_is_filled_by_a_plain_hook_stopped_borrowed_and_resumed():
    provider = LocalSandbox(engine="process")
    box = provider.create_session(session_id=unique(), on_first_create=lambda new: new.write_text("a.txt", "hook"))
    box.stop()
    assert provider.incarnation_of(box.id) == box.incarnation
    with provider.borrow(box.id) as borrowed:
        assert borrowed.read_text("a.txt") == "hook"
    with provider.resume_session(box.id) as resumed:
        assert resumed.is_holder
    assert provider.incarnation_of(box.id) is None


def test_one_provider_keeps_a_pool_for_synchronous_code_and_another_for_async_code():
    async def use(provider):
        async with provider, provider.create_session() as box:
            return (await box.run("echo async")).stdout

    with LocalSandbox(engine="process", pool=1) as provider:
        provider.create_session().destroy()
        provider.pool_ready()
        assert asyncio.run(use(provider.async_object)) == "async\n"
        with provider.create_session() as box:
            assert box.run("echo sync").stdout == "sync\n"


@pytest.mark.parametrize("kind", [LocalSandbox, mock_sandbox.LocalSandbox])
def test_an_agent_takes_either_provider(kind):
    agent = HarnessAgent(harness=scripted.Scripted(scripted.reply("Hi.")), sandbox=kind(engine="process"))
    with agent.create_session() as session:
        assert session.generate("Go.").text == "Hi."
        assert isinstance(session.sandbox, LocalSession)


async def test_an_async_agent_takes_the_synchronous_provider():
    agent = harness.HarnessAgent(harness=scripted.Scripted(), sandbox=LocalSandbox(engine="process"))
    async with agent.create_session() as session:
        assert (await session.sandbox.run("echo hi")).stdout == "hi\n"


def test_a_template_and_a_sandbox_are_prepared_from_their_synchronous_forms():
    def hook(sandbox, work_dir):
        sandbox.write_text("made.txt", "yes")

    adapter, provider = scripted.Scripted(), LocalSandbox(engine="process")
    config = {"on_bootstrap": hook, "bootstrap_hash": unique()}
    run(harness.prepare_harness_sandbox_template(harness=adapter, sandbox_provider=provider, sandbox_config=config))
    agent = HarnessAgent(harness=adapter, sandbox=provider, sandbox_config=config | {"on_bootstrap": pytest.fail})
    with agent.create_session() as session:
        assert session.sandbox.read_text("made.txt") == "yes"
    with provider.create_session() as box:
        run(harness.prepare_sandbox_for_harness(box, [adapter], sandbox_config=config))
        assert box.read_text("made.txt") == "yes"


def test_an_agent_leaves_a_sandbox_of_ours_running():
    with LocalSandbox(engine="process").create_session() as box:
        with HarnessAgent(harness=scripted.Scripted()).create_session(sandbox_session=box) as session:
            session.sandbox.write_text("a.txt", "kept")
        assert box.read_text("a.txt") == "kept"


def test_a_scripted_model_runs_plain_and_async_steps_and_holds():
    async def later(request):
        return say("From async.")

    held = hold()
    steps = [lambda _: say(run(asyncio.sleep(0, "From plain."))), later, reply(held, say("Released."))]
    with ScriptedModel(steps) as model, ThreadPoolExecutor(1) as thread:
        assert "From plain." in ask(model)
        assert "From async." in ask(model)
        answer = thread.submit(ask, model, "Third?")
        request = run(held.reached(), timeout=30)
        assert (request.prompt, request.finished.is_set()) == ("Third?", False)
        held.release()
        assert "Released." in answer.result()


async def test_async_code_waits_for_a_model_that_was_entered_with_a_plain_with():
    held = hold()
    with ScriptedModel([reply(held, say("Released."))]) as model:
        answer = asyncio.create_task(asyncio.to_thread(ask, model))
        assert await model.wait_for_request() is await held.reached()
        held.release()
        await model.requests[0].finished.wait()
        assert "Released." in await answer


def test_a_cassette_is_recorded_replayed_and_checked(tmp_path):
    cassette = tmp_path / "a.json"
    with ScriptedModel([say("Recorded.")]) as real, RecordedModel(cassette, record_from=real.url) as model:
        ask(model)
    with RecordedModel(cassette) as model:
        assert "Recorded." in ask(model)
    with pytest.raises(CassetteMismatchError), RecordedModel(cassette) as model:
        ask(model, "Something else?")
