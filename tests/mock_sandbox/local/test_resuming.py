"""What a resume is given applies, or the resume is refused. What it is not given stays."""

import os
import shutil
import time

import pytest

from harness.errors import CapabilityUnsupportedError, SandboxError, SettingsError
from mock_sandbox import LocalSandbox
from mock_sandbox.state import SandboxRecord
from mock_sandbox.supervisor import client
from tests.support.engines import on_engines
from tests.support.gateway import http_server


async def reaches(box, host):
    return (await box.run(f"curl -sf http://{host}/")).exit_code == 0


@on_engines("bubblewrap")
@pytest.mark.parametrize("ending", ["detach", "stop"])
async def test_a_policy_and_routes_apply_and_a_default_provider_loosens_nothing(engine, ending):
    async with http_server() as port:
        routes = dict.fromkeys(["a.test", "b.test"], f"http://127.0.0.1:{port}")
        box = await LocalSandbox(engine=engine, routes=routes).create_session()
        for settings, expected in [
            ({"network": {"mode": "custom", "allowedHosts": ["b.test"]}}, [False, True]),
            ({}, [False, True]),
            ({"network": "routes-only"}, [True, True]),
            ({"network": "routes-only", "routes": {"a.test": routes["a.test"]}}, [True, False]),
        ]:
            await getattr(box, ending)()
            box = await LocalSandbox(**settings).resume_session(box.id)
            assert [await reaches(box, host) for host in routes] == expected
        await box.destroy()


@on_engines("bubblewrap")
async def test_a_second_handle_is_refused_another_policy_and_brings_its_ports_when_it_takes_over(engine):
    async with LocalSandbox(engine=engine, network="deny-all").create_session() as box:
        with pytest.raises(SandboxError, match=f"held by process {os.getpid()}"):
            await LocalSandbox(network="allow-all").resume_session(box.id)
        async with LocalSandbox(network="deny-all", ports=[4000]).resume_session(box.id) as second:
            assert SandboxRecord.find(box.id).ports == []
            await second.hold()
            assert (second.is_holder, second.ports, await box.was_taken_over()) == (True, [4000], True)
        assert not SandboxRecord.find(box.id)


async def test_another_env_is_refused_while_it_runs_and_applies_once_it_has_stopped():
    box = await LocalSandbox(engine="process", env={"A": "old", "B": "old"}).create_session()
    await box.detach()
    for env in ({"A": "new", "B": "old"}, {"A": "old"}, {}):
        with pytest.raises(SettingsError, match="running with another env"):
            await LocalSandbox(env=env).resume_session(box.id)
    for env in (None, {"B": "old", "A": "old"}):
        box = await LocalSandbox(env=env).resume_session(box.id)
        assert (await box.run("echo $A$B")).stdout == "oldold\n"
        await box.detach()
    await box.stop()
    async with LocalSandbox(env={"A": "new"}).resume_session(box.id) as box:
        assert (await box.run("echo $A$B")).stdout == "new\n"


async def test_ports_and_lifetime_apply_and_then_stay():
    box = await LocalSandbox(engine="process", ports=[4000]).create_session()
    for settings, ending in [({"ports": [5000], "lifetime": 600}, "detach"), ({}, "stop")]:
        await getattr(box, ending)()
        box = await LocalSandbox(**settings).resume_session(box.id)
        assert box.ports == [5000]
        assert SandboxRecord.find(box.id).expires_at == pytest.approx(time.time() + 600, abs=60)
    await box.destroy()


async def test_a_setting_that_cannot_change_is_refused_by_name(tmp_path):
    box = await LocalSandbox(engine="process").create_session()
    await box.stop()
    before = SandboxRecord.find(box.id)
    fixed = {"engine": "docker", "image": "other", "mounts": [tmp_path], "memory_mb": 64, "cpus": 1, "processes": 9}
    for name, value in (fixed | {"sudo": True, "user": "me", "home": "/me", "working_directory": "/me"}).items():
        with pytest.raises(SettingsError, match=f"made with {name}="):
            await LocalSandbox(**{name: value}).resume_session(box.id)
    with pytest.raises(CapabilityUnsupportedError, match="cannot enforce a policy"):
        await LocalSandbox(network="deny-all").resume_session(box.id)
    assert SandboxRecord.find(box.id) == before
    await box.destroy()


async def test_a_stopped_sandbox_moves_to_the_supervisor_of_newer_code_and_a_running_one_stays(own_home, monkeypatch):
    stopped, running = [await LocalSandbox(engine="process").create_session() for _ in range(2)]
    await stopped.stop()
    await running.detach()
    older = client.own_address()
    monkeypatch.setattr(client, "_code_stamp", lambda: "newer")
    async with LocalSandbox().resume_session(stopped.id), LocalSandbox().resume_session(running.id):
        assert [SandboxRecord.find(box.id).supervisor for box in (stopped, running)] == [client.own_address(), older]


def test_a_change_to_any_source_file_changes_the_code_stamp(tmp_path, monkeypatch):
    copies = [shutil.copytree(package, tmp_path / package.name) for package in client._PACKAGES]
    monkeypatch.setattr(client, "_PACKAGES", copies)
    stamps = {client._code_stamp.__wrapped__()}
    for changed in ("harness/sandbox/network/access.py", "harness/limits.py", "mock_sandbox/state.py"):
        os.utime(tmp_path / changed, (1, 1))
        stamps.add(client._code_stamp.__wrapped__())
    assert len(stamps) == 4


def test_an_upgrade_of_a_dependency_changes_the_code_stamp(tmp_path, monkeypatch):
    assert list(client._LIBRARIES.glob("h11-*.dist-info"))
    monkeypatch.setattr(client, "_LIBRARIES", tmp_path)
    (tmp_path / "h11-1.0.dist-info").mkdir()
    before = client._code_stamp.__wrapped__()
    (tmp_path / "__pycache__").mkdir()
    assert client._code_stamp.__wrapped__() == before
    (tmp_path / "h11-1.0.dist-info").rename(tmp_path / "h11-1.1.dist-info")
    assert client._code_stamp.__wrapped__() != before
