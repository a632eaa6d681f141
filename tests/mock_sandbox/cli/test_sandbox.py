import asyncio
import json
import os
import pty
import shutil
import sys
from pathlib import Path

import pytest

from mock_sandbox import LocalSandbox
from mock_sandbox.settings import Spec
from mock_sandbox.state import SandboxRecord, Snapshot, is_running
from tests.support.engines import eventually, need_engine, on_engines
from tests.support.programs import containers_of, harness_command, has_exited, supervisor


async def states():
    return {row["name"]: row["state"] for row in json.loads((await harness_command("sandbox", "ls", "--json")).stdout)}


@on_engines("bubblewrap")
async def test_ls_exec_logs_and_rm(engine, own_home):
    box = await LocalSandbox(engine=engine, network="deny-all").create_session(session_id="one")
    await box.run("echo work >a; curl https://denied.test")
    await box.detach()
    assert (await harness_command("sandbox", "ls")).stdout.splitlines()[1].split()[:3] == ["one", engine, "running"]
    done = await harness_command("sandbox", "exec", "-i", "one", "--", "sh", "-c", "cat a -; exit 3", stdin=b"typed")
    assert (done.exit_code, done.stdout) == (3, "work\ntyped")
    assert "denied   denied.test" in (await harness_command("sandbox", "logs", "one")).stdout
    await box.stop()
    assert (await harness_command("sandbox", "exec", "one", "cat a | wc -l")).stdout == "1\n"
    assert await states() == {"one": "stopped"}
    done = await harness_command("sandbox", "rm", "missing", "one")
    assert (done.exit_code, done.stdout) == (2, "Removed sandbox one\n")
    assert "no sandbox 'missing'" in done.stderr and not SandboxRecord.find("one")


async def test_no_escape_sequence_reaches_a_terminal():
    screen, terminal = pty.openpty()
    async with LocalSandbox(engine="process").create_session() as box:
        command = [sys.executable, "-m", "harness", "sandbox", "exec", box.id, r"printf '\033[2Jtext'"]
        assert await (await asyncio.create_subprocess_exec(*command, stdout=terminal)).wait() == 0
    os.set_blocking(screen, False)
    assert os.read(screen, 100) == rb"\x1b[2Jtext"
    os.close(screen)
    os.close(terminal)


async def test_prune_spares_what_runs_and_the_templates_that_it_needs(own_home):
    provider = LocalSandbox(engine="process")

    def create(name):
        return provider.create_session(session_id=name, identity=name, on_first_create=lambda box: box.run("true"))

    await (await create("stopped")).stop()
    await (await create("running")).detach()
    await harness_command("sandbox", "prune")
    assert await states() == {"running": "running"} and len(list(Snapshot.all())) == 2
    assert (await harness_command("sandbox", "prune", "--templates")).stdout == "Removed template stopped\n"
    process = await supervisor()
    await harness_command("sandbox", "prune", "--all")
    assert not [*SandboxRecord.all(), *Snapshot.all()]
    await eventually(lambda: has_exited(process))


async def test_prune_finds_a_container_that_has_lost_its_record(own_home):
    box = await LocalSandbox(engine=need_engine("docker")).create_session()
    await box.stop()
    shutil.rmtree(own_home / "sandboxes")
    assert "Removed container" in (await harness_command("sandbox", "prune")).stdout
    assert not containers_of(own_home)


async def test_prepare_refuses_an_unknown_agent_before_it_builds(own_home):
    done = await harness_command("prepare", "--agent", "codx")
    assert done.exit_code == 2 and "codex" in done.stderr
    assert not own_home.exists()


async def test_prune_goes_on_past_a_sandbox_whose_engine_is_down(own_home, tmp_path):
    stranded = SandboxRecord(name="stranded", spec=Spec(engine="docker"), docker_host=f"unix://{tmp_path}/none.sock")
    stranded.directory.mkdir(parents=True)
    stranded.save()
    await (await LocalSandbox(engine="process").create_session(session_id="other")).stop()
    done = await harness_command("sandbox", "prune")
    assert (done.exit_code, done.stdout) == (2, "Removed sandbox other\n")
    assert f"delete {SandboxRecord.path_of('stranded')}" in done.stderr


@pytest.mark.slow
async def test_stop_spares_a_held_sandbox_unless_forced_and_keeps_the_files():
    async with LocalSandbox(engine="process").create_session() as box:
        await box.write_text("a", "work")
        done = await harness_command("sandbox", "stop", box.id)
        assert (done.exit_code, (await box.run("true")).exit_code) == (2, 0) and "--force" in done.stderr
        assert (await harness_command("sandbox", "stop", "--force", box.id)).stdout == f"Stopped sandbox {box.id}\n"
        assert not is_running(SandboxRecord.find(box.id))
        async with LocalSandbox().borrow(box.id) as again:
            assert await again.read_text("a") == "work"


@pytest.mark.slow
async def test_cp_goes_both_ways_with_a_stopped_sandbox_and_replaces_only_when_forced(tmp_path):
    mine = tmp_path / "a:b.txt"
    mine.write_text("first")
    async with LocalSandbox(engine="process").create_session() as box:
        await box.stop()
        assert (await harness_command("sandbox", "cp", str(mine), f"{box.id}:in/")).exit_code == 0
        mine.write_text("second")
        out = ["sandbox", "cp", f"{box.id}:in/a:b.txt", str(tmp_path)]
        done = await harness_command(*out)
        assert (done.exit_code, mine.read_text()) == (1, "second") and "a:b.txt: it exists" in done.stderr
        done = await harness_command(*out, "--force")
        assert (done.exit_code, mine.read_text()) == (0, "first")
        assert Path(done.stderr.split()[-1], mine.name).read_text() == "second"
        done = await harness_command("sandbox", "cp", str(mine), f"{box.id}:in/a:b.txt/")
        assert "Cannot make the folder" in done.stderr and "Traceback" not in done.stderr
        assert not is_running(SandboxRecord.find(box.id))
        await box.destroy()
