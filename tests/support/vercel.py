"""Runs programs against `harness sandbox serve`, in such a way that none can reach the real service."""

import asyncio
import os
import socket
import sys

import pytest

from tests.support.needs import PEERS

_INHERITED = (
    "PATH",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "HARNESS_HOME",
    "HARNESS_BASE_IMAGE",
    "SSL_CERT_FILE",
)
LOOPBACK_ONLY = f'--require "{PEERS / "loopback-only.cjs"}"'


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """In this process, no name is looked up and no proxy is used."""
    look_up = socket.getaddrinfo

    def guarded(host, *rest, **options):
        assert host in ("127.0.0.1", b"127.0.0.1", "localhost"), f"a test tried to reach {host}"
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")


def clean_env(**more):
    inherited = {name: os.environ[name] for name in (*_INHERITED, "HOME") if name in os.environ}
    return {**inherited, "NODE_OPTIONS": LOOPBACK_ONLY, **more}


async def start_serve(*arguments, **env):
    command = [sys.executable, "-m", "harness", "sandbox", "serve", *map(str, arguments)]
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(*command, env=clean_env(**env), stdout=pipe, stderr=pipe)


async def finish(process):
    """Its exit code, stdout and stderr. It is ended if the test is."""
    try:
        out, err = await process.communicate()
        return process.returncode, out.decode(), err.decode()
    finally:
        if process.returncode is None:
            process.terminate()
            await process.wait()


async def serve(*arguments, **env):
    """The output of an app that succeeds."""
    code, out, err = await finish(await start_serve(*arguments, **env))
    assert code == 0, out + err
    return out


def client_for(api, token=None):
    from vercel import sandbox as sdk

    async def credentials():
        return sdk.SandboxCredentials(token or api.token, "team", "project")

    return sdk.SandboxClient.create(
        options=sdk.SandboxServiceOptions(base_url=api.url, credentials_factory=credentials)
    )
