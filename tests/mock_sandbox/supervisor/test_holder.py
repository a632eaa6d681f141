"""Only the handle that holds a sandbox can change or end it."""

import asyncio
import os

import pytest

from harness.errors import SandboxError
from mock_sandbox import LocalSandbox
from mock_sandbox.cli import sandbox_actions
from mock_sandbox.local import housekeeping
from mock_sandbox.state import SandboxRecord, is_running
from tests.support.engines import eventually, unique
from tests.support.programs import program

provider = LocalSandbox(engine="process")


def condition(name):
    record = SandboxRecord.find(name)
    return "gone" if not record else "running" if is_running(record) else "stopped"


@pytest.mark.parametrize("ending", ["detach", "stop", "destroy", "leave"])
@pytest.mark.parametrize("holder_does", [None, "detach", "stop"])
async def test_a_handle_that_found_the_sandbox_held_only_lets_go(ending, holder_does):
    box = await provider.create_session()
    second = await provider.resume_session(box.id)
    assert (box.is_holder, second.is_holder) == (True, False)
    if holder_does:
        await getattr(box, holder_does)()
    await getattr(second, ending)()
    assert condition(box.id) == ("stopped" if holder_does == "stop" else "running")
    await box.destroy()
    assert condition(box.id) == "gone"


async def test_of_resumes_at_one_moment_exactly_one_holds():
    box = await provider.create_session()
    await box.stop()
    handles = await asyncio.gather(*(provider.resume_session(box.id) for _ in range(4)))
    assert sorted(handle.is_holder for handle in handles) == [False, False, False, True]
    for handle in handles:
        await handle.destroy()


async def test_a_handle_cannot_end_a_sandbox_that_was_resumed_since():
    box = await provider.create_session()
    await box.detach()
    again = await provider.resume_session(box.id)
    await box.stop()
    assert condition(box.id) == "running"
    await again.stop()
    await box.destroy()
    assert condition(box.id) == "stopped"
    await again.destroy()


async def test_only_the_holder_changes_settings():
    async with provider.create_session(session_id=unique()) as box, provider.resume_session(box.id) as second:
        for change in (second.set_ports([1]), second.set_lifetime(1), second.set_request_transformations([])):
            with pytest.raises(SandboxError, match=f"held by process {os.getpid()}"):
                await change


@pytest.mark.parametrize("call", ["stop", "keep", "expire"])
async def test_a_stopped_or_kept_sandbox_survives_its_block(call):
    async with provider.create_session() as box:
        await box.write_text("a", "work")
        if call == "expire":
            await box.set_lifetime(0.01)
            await eventually(lambda: condition(box.id) == "stopped")
        else:
            await getattr(box, call)()
    assert condition(box.id) == "stopped"
    async with provider.resume_session(box.id) as again:
        assert await again.read_text("a") == "work"
    assert condition(box.id) == "gone"


async def test_a_kept_sandbox_stays_held_and_is_stopped_when_its_program_is_killed():
    name = unique()
    body = f"""
box = await LocalSandbox(engine="process").create_session(session_id={name!r})
await box.keep(); print(); await asyncio.sleep(300)"""
    async with program(body) as holder:
        await holder.stdout.readline()
        with pytest.raises(SandboxError, match=f"held by process {holder.pid}.*--force"):
            await sandbox_actions.remove([name], force=False)
    await eventually(lambda: condition(name) == "stopped")
    await sandbox_actions.remove([name], force=False)
    assert condition(name) == "gone"


async def test_rm_removes_a_held_sandbox_by_force():
    async with provider.create_session() as box:
        await sandbox_actions.remove([box.id], force=True)
        assert condition(box.id) == "gone"


async def test_a_borrowed_sandbox_stops_after_its_last_visitor_unless_it_was_resumed():
    box = await provider.create_session()
    await box.stop()
    first = provider.borrow(box.id)
    await first.__aenter__()
    async with provider.borrow(box.id):
        await first.__aexit__(None, None, None)
        assert condition(box.id) == "running"
    assert condition(box.id) == "stopped"
    async with provider.borrow(box.id):
        again = await provider.resume_session(box.id)
    assert again.is_holder and (await again.run("echo fine")).stdout == "fine\n"
    await again.destroy()


async def test_prune_spares_and_names_what_is_held_or_has_unapplied_changes(own_home):
    async def prune(everything):
        return sorted([line async for line in housekeeping.prune(templates=False, everything=everything)])

    held = await provider.create_session(session_id="held")
    await held.set_lifetime(0.01)
    for name in ("applied", "unapplied"):
        await (await provider.create_session(session_id=name)).stop()
        SandboxRecord.find(name).set_unapplied_changes(True)
    SandboxRecord.find("applied").set_unapplied_changes(False)
    await eventually(lambda: condition("held") == "stopped")
    assert await prune(False) == [
        "Removed sandbox applied",
        f"Spared sandbox held: process {os.getpid()} holds it",
        "Spared sandbox unapplied: it has changes that are not in your folder",
    ]
    assert await prune(True) == ["Removed sandbox held", "Removed sandbox unapplied"]
    await held.destroy()
