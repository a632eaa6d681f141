import asyncio
import json
import signal
from pathlib import Path

import pytest
from aiohttp import web

from harness import limits
from harness.errors import LimitError, SandboxError
from mock_sandbox import LocalSandbox
from mock_sandbox.guest.link import Link
from mock_sandbox.state import SandboxRecord, Snapshot, is_running
from mock_sandbox.supervisor.table import SandboxTable
from tests.support import needs
from tests.support.contract import dial, first_line, http_get, start_server
from tests.support.engines import eventually, need_engine, on_engines, on_every_engine, unique
from tests.support.gateway import http_server
from tests.support.programs import containers_of, has_exited, processes_with, program, supervisor

OFFLINE = ["bwrap", "--dev-bind", "/", "/", "--unshare-net"]
FORMATS = needs.ROOT / "tests" / "formats"


def sleeper(mark):
    return ["python3", "-uc", "import time; print('up'); time.sleep(300)", mark]


def nothing_is_left(engine, home):
    return not list((home / "sandboxes").glob("*")) and not (engine == "docker" and containers_of(home))


@on_every_engine
async def test_a_sandbox_goes_when_its_owner_is_killed_and_a_detached_one_stays(engine, own_home):
    owned, detached = unique(), unique()
    body = f"""
provider = LocalSandbox(engine={engine!r})
for name, command in (({owned!r}, {sleeper(owned)}), ({detached!r}, {sleeper(detached)})):
    box = await provider.create_session(session_id=name)
    await anext((await box.spawn(command)).stdout)
await box.detach(); print("ready"); await asyncio.sleep(300)"""
    async with program(body) as owner:
        await owner.stdout.readline()
        assert processes_with(owned)
    await eventually(lambda: not SandboxRecord.find(owned))
    assert not processes_with(owned)
    async with LocalSandbox().resume_session(detached) as box:
        assert box.engine == engine and processes_with(detached)
    await eventually(lambda: nothing_is_left(engine, own_home))


async def test_a_resumed_sandbox_keeps_its_files_when_its_new_owner_is_killed():
    provider, name = LocalSandbox(engine="process"), unique()
    async with provider.create_session(session_id=name) as box:
        await box.write_text("a", "work")
        await box.stop()
        async with program(
            f"box = await LocalSandbox().resume_session({name!r}); print(); await asyncio.sleep(300)"
        ) as p:
            await p.stdout.readline()
        await eventually(lambda: SandboxRecord.find(name).ended_because == "Its owner ended")
        async with provider.resume_session(name) as again:
            assert await again.read_text("a") == "work"


@on_every_engine
async def test_files_survive_the_supervisor_and_no_exit_code_is_invented(engine, own_home):
    provider, mark = LocalSandbox(engine=engine), unique()
    async with provider.create_session(session_id="a") as box:
        await box.write_text("a", "work")
        process = await box.spawn(sleeper(mark))
        await first_line(process)
        (await supervisor()).kill()
        for call in (process.wait(), anext(process.stdout), box.run("true")):
            with pytest.raises(SandboxError, match="supervisor has gone"):
                await call
        await eventually(lambda: not processes_with(mark))
        again = await provider.resume_session("a")
        assert await again.read_text("a") == "work"
        await again.destroy()
    assert nothing_is_left(engine, own_home)


@on_every_engine
async def test_a_workload_that_ends_its_guest_harms_only_its_own_sandbox(engine):
    # As a namespace's first process, an isolated guest cannot be sent SIGKILL from inside.
    attack = "kill -KILL $PPID" if engine == "process" else "kill -TERM $PPID"
    provider, mark = LocalSandbox(engine=engine), unique()
    async with provider.create_session() as box, provider.create_session() as bystander:
        await first_line(await box.spawn(sleeper(mark)))
        with pytest.raises(SandboxError, match="not running"):
            await box.run(f"echo work >a; {attack}; sleep 300")
        assert (await bystander.run("echo fine")).stdout == "fine\n"
        async with provider.resume_session(box.id) as again:
            assert not processes_with(mark)
            assert await again.read_text("a") == "work\n"


async def test_a_guest_whose_stream_is_rubbish_harms_only_its_own_sandbox(own_home, tmp_path):
    """No workload can open the real guest's stream, so the image's `python3` here is the one that writes rubbish."""
    need_engine("docker")
    fake = tmp_path / "python3"
    fake.write_text("#!/bin/sh\nyes rubbish\n")
    fake.chmod(0o755)
    tampered = LocalSandbox(engine="docker", mounts=[{"source": fake, "target": "/usr/local/bin/python3"}])
    async with LocalSandbox(engine="docker").create_session() as bystander:
        assert (await bystander.run("echo rubbish >/proc/1/fd/3")).exit_code != 0
        with pytest.raises(SandboxError, match="broke the protocol"):
            await tampered.create_session()
        assert (await bystander.run("echo fine")).stdout == "fine\n"
    assert nothing_is_left("docker", own_home)


@on_every_engine
async def test_a_start_that_is_cancelled_at_any_point_leaves_nothing(engine, own_home):
    provider = LocalSandbox(engine=engine)

    async def use():
        async with provider.create_session():
            await asyncio.sleep(300)

    async with provider.create_session():
        pass
    for seconds in (0, 0.001, 0.004, 0.015, 0.06):
        starting = asyncio.create_task(use())
        await asyncio.sleep(seconds)
        starting.cancel()
        await asyncio.wait([starting])
        assert starting.cancelled() and nothing_is_left(engine, own_home)


async def test_the_lifetime_stops_a_sandbox_and_can_be_changed():
    provider = LocalSandbox(engine="process")
    async with provider.create_session() as box:
        record = SandboxRecord.find(box.id)
        assert record.expires_at - record.created_at == pytest.approx(4 * 3600, abs=120)
        await box.write_text("a", "work")
        await box.set_lifetime(0.1)
        with pytest.raises(SandboxError, match=r"lifetime of 0\.1 seconds"):
            await box.run("sleep 300")
        async with provider.resume_session(box.id) as again:
            assert await again.read_text("a") == "work"


async def test_a_name_that_is_taken_is_refused_and_its_sandbox_untouched():
    provider, name = LocalSandbox(engine="process"), f"../{unique()} é"
    async with provider.create_session(session_id=name) as box:
        await box.write_text("a", "work")
        with pytest.raises(SandboxError, match="already a sandbox"):
            await provider.create_session(session_id=name)
        await box.stop()
        async with provider.resume_session(name) as again:
            assert await again.read_text("a") == "work"


async def test_the_supervisor_exits_when_idle_with_its_spare_guest(own_home):
    async with LocalSandbox(engine="process").create_session():
        process = await supervisor()
    family = [process, *await eventually(process.children)]
    await eventually(lambda: all(map(has_exited, family)))


async def test_sigterm_stops_the_sandboxes_and_keeps_their_files(own_home):
    provider = LocalSandbox(engine="process")
    async with provider.create_session() as box:
        await box.write_text("a", "work")
        process = await supervisor()
        process.send_signal(signal.SIGTERM)
        await eventually(lambda: has_exited(process))
        async with provider.resume_session(box.id) as again:
            assert await again.read_text("a") == "work"


async def test_the_number_of_sandboxes_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "SANDBOXES", 0)
    with pytest.raises(LimitError, match="running sandboxes"):
        SandboxTable("").check_room()


@on_engines("bubblewrap")
async def test_memory_stays_flat_through_a_file_and_a_port_whose_reader_is_slow(engine, own_home):
    size, block = 200 * limits.MIB, bytes(limits.MIB)

    async def blocks():
        for _ in range(size // len(block)):
            yield block

    async def send(writer):
        async for chunk in blocks():
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()

    def peak(pid):
        return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024

    async with LocalSandbox(engine=engine, ports=[4000]).create_session() as box:
        reader, writer = await dial(box, await start_server(box))
        process = await supervisor()
        carriers = [process, *(child for child in process.children(recursive=True) if "-I" in child.cmdline())]
        before = [peak(carrier.pid) for carrier in carriers]
        await box.write_stream("big", blocks())
        stream = await box.read_stream("big")
        sending = asyncio.create_task(send(writer))
        await box.run("sleep 0.5")
        assert sum([len(chunk) async for chunk in stream]) == size
        received = 0
        while chunk := await reader.read(len(block)):
            received += len(chunk)
        await sending
        writer.close()
        assert received == size + len("bye")
        assert max(peak(carrier.pid) - old for carrier, old in zip(carriers, before, strict=True)) < size / 8


def test_stored_records_still_open_and_newer_ones_are_refused_by_name(tmp_path):
    record = SandboxRecord.read(FORMATS / "sandbox-v1.json")
    assert (record.name, record.spec.engine, record.ports, record.kept) == ("demo", "docker", [4000], True)
    assert Snapshot.read(FORMATS / "snapshot-v1.json").identity == "d2760e5d1dcdbd87"
    newer = tmp_path / "newer.json"
    newer.write_text(json.dumps({**record.to_wire(), "version": 2}))
    with pytest.raises(SandboxError, match=r"newer\.json has version 2"):
        SandboxRecord.read(newer)


async def test_a_handle_on_another_event_loop_is_refused_and_does_not_hang():
    async with LocalSandbox(engine="process").create_session() as box:
        with pytest.raises(SandboxError, match="event loop"):
            await asyncio.to_thread(asyncio.run, box.run("true"))


@pytest.mark.parametrize("leave", ["detach", "stop"])
async def test_a_cancelled_resume_leaves_the_sandbox_as_it_was(leave, monkeypatch):
    async def cancelled(link, request, call=Link.call):
        answer = await call(link, request)
        if request.get("launch"):
            raise asyncio.CancelledError
        return answer

    provider = LocalSandbox(engine="process")
    box = await provider.create_session()
    await getattr(box, leave)()
    monkeypatch.setattr(Link, "call", cancelled)
    with pytest.raises(asyncio.CancelledError):
        await provider.resume_session(box.id)
    await box.snapshot(box.id)  # takes its turn after whatever the closed connection set off
    await LocalSandbox.delete_snapshot(box.id)
    assert is_running(SandboxRecord.find(box.id)) == (leave == "detach")
    await box.destroy()


@on_engines("bubblewrap")
async def test_a_supervisor_that_was_started_with_no_network_does_not_serve_programs_outside(engine, own_home):
    async def greet(request):
        return web.Response(text="hello")

    body = """
from mock_sandbox.supervisor import client
link = await client.connect(); print("ready"); await asyncio.sleep(300)"""
    fetch = "import urllib.request; print(urllib.request.urlopen('http://a.test').read().decode())"
    async with program(body, [*OFFLINE, "--die-with-parent"]) as offline, http_server(greet) as port:
        assert await offline.stdout.readline() == b"ready\n"
        provider = LocalSandbox(engine=engine, ports=[4000], routes={"a.test": f"http://127.0.0.1:{port}"})
        async with provider.create_session() as box:
            assert (await box.run(["python3", "-c", fetch])).stdout == "hello\n"
            assert await http_get(box, await start_server(box, name="inside")) == "inside /"


@on_engines("bubblewrap")
async def test_a_sandbox_that_runs_in_another_network_offers_no_port_until_it_is_restarted(engine, own_home):
    body = f"await (await LocalSandbox(engine={engine!r}, ports=[4000]).create_session(session_id='a')).detach()"
    async with program(body, OFFLINE) as offline:
        assert await offline.wait() == 0
    async with LocalSandbox().resume_session("a") as box:
        with pytest.raises(SandboxError, match="another network namespace"):
            await box.port_endpoint(4000)
        await box.stop()
    async with LocalSandbox().resume_session("a") as box:
        assert await http_get(box, await start_server(box, name="inside")) == "inside /"
