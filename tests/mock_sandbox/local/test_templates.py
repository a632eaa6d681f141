import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from harness.errors import BootstrapError, SandboxError
from harness.sandbox.bootstrap import Recipe, apply_recipe
from mock_sandbox import LocalSandbox
from mock_sandbox.state import SandboxRecord
from tests.support.engines import on_engines, on_every_engine, on_isolating_engines, unique
from tests.support.programs import program

pytestmark = pytest.mark.slow

TREE = ".harness-bootstrap/demo"


async def install_tree(box):
    await box.run(f"mkdir -p {TREE}/lib && cd {TREE} && echo top >marker && cd lib && touch $(seq 500) && echo a >1")


@on_engines("process")
async def test_racing_programs_bootstrap_once(engine, identity, tmp_path):
    body = f"""
async def fill(box):
    with open({str(tmp_path / "calls")!r}, "a") as calls: calls.write("x")
    await box.run("sleep 0.5; echo filled >a")
async def use():
    async with LocalSandbox(engine={engine!r}).create_session(identity={identity!r}, on_first_create=fill) as box:
        return await box.read_text("a")
print(await asyncio.gather(use(), use()))"""
    async with AsyncExitStack() as stack:
        racers = [await stack.enter_async_context(program(body)) for _ in range(3)]
        outputs = [await racer.stdout.read() for racer in racers]
    assert outputs == [b"['filled\\n', 'filled\\n']\n"] * 3
    assert (tmp_path / "calls").read_text() == "x"


@on_every_engine
async def test_a_failed_bootstrap_shows_its_output_and_is_never_reused(engine, identity):
    def hook(command):
        return lambda box: apply_recipe(box, Recipe("demo", TREE, {}, [command]))

    provider = LocalSandbox(engine=engine)
    with pytest.raises(BootstrapError, match=r"(?s)touch half.*no luck"):
        await provider.create_session(identity=identity, on_first_create=hook("touch half; echo no luck; exit 1"))
    async with provider.create_session(identity=identity, on_first_create=hook("touch whole")) as box:
        assert (await box.run(f"ls {TREE}")).stdout == "whole\n"


@on_engines("process")
async def test_a_bootstrap_whose_program_is_killed_blocks_nobody(engine, identity):
    body = f"""
async def fill(box):
    await box.write_text("half", ""); print("filling"); await asyncio.sleep(300)
await LocalSandbox(engine={engine!r}).create_session(identity={identity!r}, on_first_create=fill)"""
    async with program(body) as first:
        await first.stdout.readline()
    opening = LocalSandbox(engine=engine).create_session(identity=identity, on_first_create=install_tree)
    async with opening as box:
        assert await box.read_text("half") is None


@on_engines("process")
async def test_a_hook_with_no_identity_runs_in_each_sandbox(engine):
    async with LocalSandbox(engine=engine).create_session(on_first_create=install_tree) as box:
        assert await box.read_text(f"{TREE}/marker") == "top\n"


@on_isolating_engines
@pytest.mark.parametrize("covered", ["/workspace", "/home"])
async def test_a_mount_over_what_a_hook_fills_spoils_no_template(engine, identity, tmp_path, covered):
    async def fill(box):
        await box.run("echo w >/workspace/filled; echo h >~/filled")

    (tmp_path / "sandbox").mkdir()
    for folder in (tmp_path, tmp_path / "sandbox"):
        folder.chmod(0o777)
    for mounts in ([{"source": tmp_path, "target": covered, "read_only": False}], []):
        provider = LocalSandbox(engine=engine, mounts=mounts)
        async with provider.create_session(identity=identity, on_first_create=fill) as box:
            assert (await box.run("cat filled ~/filled")).stdout == "w\nh\n"


@on_engines("process", "bubblewrap")
async def test_installed_trees_are_not_copied(engine, identity):
    async with LocalSandbox(engine=engine).create_session(identity=identity, on_first_create=install_tree) as box:
        assert (await box.run(f"ls {TREE}/lib/ | wc -l")).stdout.strip() == "500"
        own_files = Path(SandboxRecord.find(box.id).directory).rglob("*")
        assert [path for path in own_files if path.name.isdigit()] == []


@on_isolating_engines
async def test_a_sandbox_cannot_change_its_template(engine, identity):
    provider = LocalSandbox(engine=engine)
    async with provider.create_session(identity=identity, on_first_create=install_tree) as box:
        await box.run(f"cd {TREE}; echo b >lib/1; rm lib/2; echo b >marker; cd -P lib; echo b >../marker")
    async with provider.create_session(identity=identity, on_first_create=install_tree) as box:
        assert (await box.run(f"cd {TREE}; cat lib/1 lib/2 marker")).stdout == "a\ntop\n"


@on_isolating_engines
async def test_registries_are_open_to_the_bootstrap_alone(engine, identity):
    install = "uv pip install --quiet --no-cache --python python3 --target lib iniconfig"

    async def fill(box):
        done = await box.run(install)
        assert done.exit_code == 0, done.stderr

    provider = LocalSandbox(engine=engine, network="deny-all")
    async with provider.create_session(identity=identity, on_first_create=fill) as box:
        assert (await box.run("cd lib && python3 -c 'import iniconfig'")).exit_code == 0
        assert await box.egress_log() == []
        assert (await box.run(f"rm -r lib; UV_HTTP_RETRIES=0 {install}")).exit_code != 0
        assert {entry.verdict for entry in await box.egress_log()} == {"denied"}


@on_every_engine
async def test_a_snapshot_forks_a_running_sandbox_and_may_then_be_deleted(engine, identity):
    name, fork_id = f"{identity}-saved", unique()
    forks = LocalSandbox(engine=engine, snapshot=name)
    async with LocalSandbox(engine=engine).create_session(identity=identity, on_first_create=install_tree) as box:
        await box.write_bytes("a", b"x" * 50_000)
        assert (await box.snapshot(name)).size >= 50_000
        with pytest.raises(SandboxError, match="already a snapshot"):
            await box.snapshot(name)
        await box.write_text("a", "later")
        async with forks.create_session(session_id=fork_id) as fork:
            await LocalSandbox.delete_snapshot(name)
            await fork.stop()
            async with forks.resume_session(fork_id) as again:
                assert (await again.run(f"wc -c <a; cat {TREE}/lib/1")).stdout.split() == ["50000", "a"]
    with pytest.raises(SandboxError, match=f"no snapshot named '{name}'"):
        await forks.create_session()


@on_every_engine
async def test_a_stopped_sandbox_can_be_saved(engine, identity):
    async with LocalSandbox(engine=engine).create_session() as box:
        await box.write_text("a", "kept")
        await box.stop()
        await box.snapshot(identity)
        await box.destroy()
    async with LocalSandbox(engine=engine, snapshot=identity).create_session() as box:
        assert await box.read_text("a") == "kept"


@on_engines("process")
async def test_a_waiter_for_a_template_can_be_cancelled(engine, identity):
    filling, finish = asyncio.Event(), asyncio.Event()

    async def fill(box):
        filling.set()
        await finish.wait()

    async def use():
        async with LocalSandbox(engine=engine).create_session(identity=identity, on_first_create=fill) as box:
            return (await box.run("echo ok")).stdout

    builder = asyncio.create_task(use())
    await filling.wait()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(use(), 0.2)
    finish.set()
    assert await builder == "ok\n"
