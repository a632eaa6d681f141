import pytest

from harness.errors import SandboxError
from mock_sandbox import LocalSandbox
from mock_sandbox.state import SandboxRecord
from tests.support.engines import eventually, on_engines, on_every_engine
from tests.support.programs import force_stop, program


def names():
    return {record.name for record in SandboxRecord.all()}


async def fill(box):
    await box.write_text("template", "t")


async def warm(box):
    await box.spawn("echo $$ >standby; exec sleep 300")
    await eventually(lambda: box.read_text("standby"))


@on_every_engine
async def test_a_pool_hands_out_warm_sandboxes_once_each_and_refills(engine, own_home, identity):
    async with LocalSandbox(engine=engine, pool=2) as provider:
        hooks = {"identity": identity, "on_first_create": fill, "on_standby": warm}
        async with provider.create_session(**hooks) as first:
            await first.write_text("used", "")
            await provider.pool_ready()
            waiting = names() - {first.id}
            assert len(waiting) == 2
        async with provider.create_session(session_id="mine", **hooks) as second:
            assert (await second.run("kill -0 $(cat standby) && ls")).stdout == "standby\ntemplate\n"
            assert SandboxRecord.find("mine").key in waiting
            await second.detach()
        async with provider.resume_session("mine"):
            await provider.pool_ready()
            assert len(names()) == 3
    assert not names()


@on_engines("bubblewrap")
async def test_a_waiting_sandbox_holds_no_credential(engine, own_home):
    rule = {"match": {"host": "api.test"}, "transform": {"headers": {"authorization": "secret"}}}
    async with LocalSandbox(engine=engine, pool=1) as provider, provider.create_session() as taken:
        await taken.add_request_transformations([rule])
        await provider.pool_ready()
        assert {record.name for record in SandboxRecord.all() if "api.test" in str(record.gateway)} == {taken.id}


async def test_one_that_died_while_waiting_is_passed_over(own_home):
    async with LocalSandbox(engine="process", pool=1) as provider, provider.create_session() as first:
        await provider.pool_ready()
        (waiting,) = names() - {first.id}
        await force_stop(waiting)
        async with provider.create_session() as second:
            assert (await second.run("echo ok")).stdout == "ok\n"
        assert waiting not in names()


async def test_a_failing_standby_hook_is_reported_and_leaves_nothing(own_home):
    async def broken(box):
        raise SandboxError("cannot warm up")

    async with LocalSandbox(engine="process", pool=2) as provider:
        with pytest.raises(SandboxError, match="cannot warm up"):
            await provider.create_session(on_standby=broken)
    assert not names()


async def test_the_pool_goes_with_its_program(own_home):
    body = """
provider = LocalSandbox(engine="process", pool=2)
box = await provider.create_session()
await provider.pool_ready(); print("full"); await asyncio.sleep(300)"""
    async with program(body) as owner:
        await owner.stdout.readline()
        assert len(names()) == 3
    await eventually(lambda: not names())
