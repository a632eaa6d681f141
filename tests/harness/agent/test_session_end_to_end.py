"""Sessions over a real bridge, a real ACP agent process and a local sandbox."""

import asyncio
import json
import shlex
from contextlib import suppress

import pytest

from harness import BootstrapError, HarnessAgent, SandboxError, prepare_harness_sandbox_template
from mock_sandbox import LocalSandbox
from mock_sandbox.state import Snapshot
from tests.support.acp import agent_for, script, scripted_acp, tool_call, tool_update
from tests.support.cuttable_proxy import CuttableProxy
from tests.support.engines import need_engine, unique
from tests.support.needs import ROOT
from tests.support.programs import program
from tests.support.scripted import comparable, drain


def turn():
    edit = unique()  # an agent does not use an id twice
    return script(
        ("say", "one \ud83d"),
        ("say", "\ude00 two"),
        tool_call(edit, title="Edit", kind="edit", rawInput={"path": "a"}, locations=[{"path": "a"}]),
        tool_update(edit, status="completed", rawOutput="saved"),
        ("host_tool", "double", {"n": 2}),
        ("update", {"sessionUpdate": "plan", "entries": [{"content": "x", "priority": "low", "status": "pending"}]}),
        ("say", "three"),
    )


@pytest.fixture
def runs():
    return []


@pytest.fixture
def double(runs):
    async def double(n: int):
        runs.append(n)
        return n * 2

    return double


async def test_a_turn_that_is_suspended_after_every_part_is_the_uncut_turn(double, runs):
    agent = agent_for(tools=[double])
    session = await agent.create_session()
    try:
        uncut = await drain(session.stream(turn()))
        stream, seen = session.stream(turn()), []
        while not seen or seen[-1].type != "finish":
            async for part in stream:
                if part.type != "start":
                    seen.append(part)
                    break
            if session.has_unfinished_turn():
                state = (await session.suspend_turn()).model_dump_json()
                session = await agent.create_session(session_id=session.id, continue_from=state)
                stream = session.continue_stream()
    finally:
        await session.destroy()
    assert "".join(part.text for part in seen if part.type == "text-delta") == "one 😀 two4three"
    assert (comparable(seen), seen[-1], runs) == (comparable(uncut), uncut[-1], [2, 2])


class Fuse(CuttableProxy):
    """Cuts the link once, after `budget` more bytes in either direction."""

    budget = None

    async def _carry(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                if self.budget is not None and len(data) > self.budget:
                    writer.write(data[: self.budget])
                    self.budget = None
                    return self.cut()
                self.budget = self.budget and self.budget - len(data)
                writer.write(data)
        writer.close()


async def test_a_turn_whose_link_is_cut_at_any_point_is_the_uncut_turn(double, runs):
    async def port():
        found = await box.run('cat "$HOME"/.ai-sdk/harness-acp/*/*/bridge/bridge-meta.json')
        return json.loads(found.stdout)["port"]

    def remember(sandbox, work_dir):
        nonlocal box
        box = sandbox

    box = None
    async with Fuse(port) as fuse:
        adapter = scripted_acp(port_endpoint={"url": fuse.url})
        async with agent_for(
            adapter, tools=[double], sandbox_config={"on_session": remember}
        ).create_session() as session:
            uncut = await drain(session.stream(turn()))
            cuts = 0
            while fuse.budget is None:
                fuse.budget = cuts * 40  # fewer bytes than any frame has
                parts = await drain(session.stream(turn()))
                assert (comparable(parts), parts[-1]) == (comparable(uncut), uncut[-1]), cuts
                cuts += 1
    assert (cuts > 30, fuse.connections >= cuts - 1, len(runs)) == (True, True, cuts + 1)


async def test_an_approval_is_given_in_another_process(double, runs, tmp_path):
    session = await agent_for(tools=[double], tool_approval={"double": "user-approval"}).create_session()
    try:
        await session.generate(script(("host_tool", "double", {"n": 21})))
    finally:
        (tmp_path / "state.json").write_text((await session.detach()).model_dump_json())
    body = f"""
from mock_sandbox.state import Snapshot
from tests.support.acp import agent_for
agent = agent_for(tools={{"double": lambda n: n * 2}}, tool_approval={{"double": "user-approval"}})
state = open({str(tmp_path / "state.json")!r}).read()
async with agent.create_session(session_id={session.id!r}, resume_from=state) as session:
    parts = [part async for part in session.continue_stream(session.pending_approvals[0].approve())]
print([p.output for p in parts if p.type == "tool-result"], [p.text for p in parts if p.type == "text-delta"])"""
    async with program(body, cwd=ROOT) as process:
        assert (await process.stdout.read(), runs) == (b"[42] ['42']\n", [])


async def test_a_held_tool_is_suspended_released_and_delivered_once(runs):
    started, release = asyncio.Event(), asyncio.Event()

    async def slow():
        runs.append("slow")
        started.set()
        await release.wait()
        return "late"

    agent = agent_for(tools=[slow])
    async with agent.create_session() as session:
        first = asyncio.create_task(session.generate(script(("host_tool", "slow", {}))))
        await started.wait()
        state = await session.suspend_turn(tool_timeout=0.01)
    release.set()
    async with agent.create_session(session_id=session.id, continue_from=state) as session:
        done = await session.continue_generate()
    outputs = [outcome.output for result in (await first, done) for outcome in result.tool_results]
    assert (outputs, done.text, runs) == (["late"], '"late"', ["slow"])


async def test_a_resumed_turn_can_be_given_up_for_a_new_prompt():
    agent = agent_for()
    async with agent.create_session() as session:
        async for _ in session.stream(script(("say", "working"), ["await_cancel"], ("say", "stale"))).text_stream:
            break
        state = await session.detach()
    async with agent.create_session(session_id=session.id, resume_from=state) as session:
        session.abort()
        assert (await session.generate("fresh")).text == "fresh"


async def test_a_question_that_the_host_cannot_handle_is_refused_at_once():
    async with agent_for().create_session() as session:
        done = await session.generate(script(("request", "_vendor/ask_user", {"question": "Which?"})))
    assert (json.loads(done.text)["code"], done.finished) == (-32601, True)


async def test_a_deleted_sandbox_never_resumes_as_an_empty_session():
    agent = agent_for()
    async with agent.create_session() as session:
        await session.generate("remember me")
        state = await session.detach()
    await (await LocalSandbox(engine="process").resume_session(session.id)).destroy()
    with pytest.raises(SandboxError, match=session.id):
        await agent.create_session(session_id=session.id, resume_from=state)


async def test_a_failed_bootstrap_hook_leaves_no_template_behind():
    version = unique()

    def agent(command):
        async def on_bootstrap(sandbox, work_dir):
            done = await sandbox.run(command, working_directory=work_dir)
            if done.exit_code:
                raise BootstrapError(done.stderr)

        return agent_for(sandbox_config={"work_dir": "repo", "on_bootstrap": on_bootstrap, "bootstrap_hash": version})

    with pytest.raises(BootstrapError, match="no such package"):
        await agent("touch half; echo no such package >&2; exit 1").create_session()
    corrected = agent("touch whole")
    async with corrected.create_session() as session:
        listing = await session.sandbox.run(f"ls {shlex.quote(session.work_dir)}")
    for snapshot in Snapshot.all():
        if snapshot.identity == corrected._provisioner.identity:
            await LocalSandbox.delete_snapshot(snapshot.name)
    assert listing.stdout == "whole\n"


async def test_a_prepared_template_runs_a_turn_under_deny_all():
    sandbox = LocalSandbox(engine=need_engine("docker"), network="deny-all")
    await prepare_harness_sandbox_template(harness=scripted_acp(), sandbox_provider=sandbox)
    async with HarnessAgent(harness=scripted_acp(), sandbox=sandbox).create_session() as session:
        assert (await session.generate("offline")).text == "offline"
        assert await session.sandbox.egress_log() == []
