"""Finding the engine, and what is said when a call fails. The engines here are stand-ins on a Unix socket."""

import asyncio
import os
import socket
import tempfile
from pathlib import Path

import pytest
from aiohttp import web

from harness.errors import CapabilityUnsupportedError, SandboxError
from mock_sandbox import LocalSandbox
from mock_sandbox.engines import docker_client, docker_image
from mock_sandbox.engines.docker_findings import findings
from mock_sandbox.settings import Host


@pytest.fixture
def folder(monkeypatch):
    """Its path is short enough for a socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("DOCKER_CONFIG", folder)
        yield Path(folder)


@pytest.fixture
async def answers(folder, monkeypatch):
    """What the current engine answers, by the last part of the path: JSON, or a function that gives it."""
    answers = {"version": {"ApiVersion": "1.51", "Version": "28.5.2"}, "_ping": "OK"}

    async def answer(request):
        found = answers.get(request.path.rpartition("/")[2])
        if found is None:
            return web.json_response({"message": "No such image"}, status=404)
        response = web.json_response(await found(request) if callable(found) else found)
        response.enable_chunked_encoding()
        return response

    runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.01)
    await runner.setup()
    await web.UnixSite(runner, folder / "engine.sock").start()
    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/engine.sock")
    yield answers
    await runner.cleanup()


def after(seconds):
    return lambda request: asyncio.sleep(seconds, {"Id": "saved"})


async def test_a_call_may_take_any_time_while_the_engine_answers_pings(answers, monkeypatch):
    monkeypatch.setattr(docker_client, "PING_SECONDS", 0.4)
    answers["commit"] = after(1)
    assert await docker_client.call(None, lambda client: client.commit("a")) == {"Id": "saved"}
    assert docker_client._client(docker_client.address()).timeout is None


async def test_a_frozen_engine_is_given_up_on_and_not_called_stopped(answers, monkeypatch):
    await docker_client.call(None, lambda client: client.ping())
    monkeypatch.setattr(docker_client, "PING_SECONDS", 0.05)
    answers["commit"] = answers["_ping"] = after(60)
    with pytest.raises(SandboxError, match=r"has been silent for 0\.05 seconds"):
        await docker_client.call(None, lambda client: client.commit("a"))


async def test_a_local_error_or_a_broken_answer_does_not_blame_the_engine(answers, folder):
    with pytest.raises(SandboxError, match=r"^Docker is running, .*No such file.*volume\.tar"):
        await docker_client.call(None, lambda client: (folder / "gone" / "volume.tar").open("wb"))

    async def hang_up(request):
        request.transport.abort()

    answers["commit"] = hang_up
    with pytest.raises(SandboxError, match=r"^Docker is running, .*closed connection"):
        await docker_client.call(None, lambda client: client.commit("a"))
    answers["_ping"] = hang_up
    with pytest.raises(SandboxError, match="takes a connection and then drops it"):
        await docker_client.call(None, lambda client: client.commit("a"))


async def test_no_error_quotes_the_arguments_of_a_build(answers):
    async def refuse(request):
        raise web.HTTPBadGateway(text="")

    answers["build"] = refuse
    host = Host(environment={"HTTPS_PROXY": "http://me:secret@proxy.test:3128"})
    with pytest.raises(SandboxError, match=r"502 .*/build") as raised:
        await docker_client.call(None, lambda client: docker_image.build(client, host, print))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("config", ['{"auths": {"a.test": "text"}}', '{"auths": {"a.test": {"auth": "YWJj"}}}', "[1]"])
async def test_a_damaged_config_is_named(answers, folder, config):
    (folder / "config.json").write_text(config)
    with pytest.raises(SandboxError, match=r"config\.json is damaged"):
        await docker_client.call(None, lambda client: client.ping())


async def test_the_cause_of_a_failed_build_or_pull_is_read_from_its_detail(answers):
    answers["build"] = answers["create"] = {"errorDetail": {"message": "disk is full"}}
    with pytest.raises(SandboxError, match="Cannot build the sandbox image: disk is full"):
        await docker_client.call(None, lambda client: docker_image.build(client, Host(environment={}), print))
    with pytest.raises(SandboxError, match=r"cannot be pulled \(disk is full\)"):
        await docker_client.call(None, lambda client: docker_image.pull(client, "a", Host(environment={}), print))


async def test_a_limit_that_the_engine_would_ignore_is_refused_and_found(answers, own_home):
    answers["info"] = {
        "Driver": "overlayfs",
        "DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]],
        "NCPU": 3,
        "MemTotal": 2**31,
        "SecurityOptions": ["name=rootless"],
        "CgroupDriver": "systemd",
        "MemoryLimit": True,
        "PidsLimit": True,
        "CpuCfsQuota": False,
    }
    with pytest.raises(CapabilityUnsupportedError, match=r"cannot enforce cpus\. .*cgroup v2"):
        await LocalSandbox(engine="docker", cpus=1, memory_mb=100).create_session()
    engine, limits, *_ = await asyncio.to_thread(findings)
    assert "28.5.2, rootless" in engine.detail and "containerd store, 3 cores, 2,048 MiB" in engine.detail
    assert not limits.works and "cannot enforce cpus:" in limits.detail


def test_the_users_own_engine_is_found_when_the_system_has_none(folder, monkeypatch):
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder))
    monkeypatch.setattr(docker_client, "SYSTEM_SOCKET", folder / "system.sock")
    monkeypatch.setattr(os, "getuid", lambda: 1000)
    assert docker_client.address() == f"unix://{folder}/system.sock"
    (folder / "podman").mkdir()
    for name in ("podman/podman.sock", "docker.sock", "system.sock"):
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(folder / name))
        assert docker_client.address() == f"unix://{folder}/{name}"
