"""Credential helpers, against a registry on loopback that has no image."""

import base64
import json
import os

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from harness.errors import SandboxError
from mock_sandbox import LocalSandbox
from mock_sandbox.engines import docker_client, docker_credentials, docker_image
from mock_sandbox.engines.docker_findings import findings
from mock_sandbox.settings import Host
from tests.support.engines import unique

HELPERS = {
    "good": """echo '{"Username": "me", "Secret": "secret"}'""",
    "empty": "echo credentials not found in native keychain; exit 1",
    "expired": "echo Reauthentication failed >&2; exit 1",
    "garbled": "echo secret",
    "stuck": "exec sleep 60",
}


@pytest.fixture
def configure(own_home, tmp_path, monkeypatch, api):
    for name, script in HELPERS.items():
        (helper := tmp_path / f"docker-credential-{name}").write_text(f"#!/bin/sh\n{script}\n")
        helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_HOST", docker_client.address())
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return lambda **config: (tmp_path / "config.json").write_text(json.dumps(config))


@pytest.fixture
async def registry():
    """Its address, and the logins that it has been shown."""
    logins = set()

    async def answer(request):
        login = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if login.strip(":"):  # Podman's anonymous login is an empty one
            logins.add(login)
            return web.json_response({"errors": [{"code": "MANIFEST_UNKNOWN", "message": "no such"}]}, status=404)
        return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="test"'})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        yield f"127.0.0.1:{server.port}", logins


async def test_a_build_shows_progress_although_helpers_fail(default_image, configure, tmp_path, monkeypatch, api):
    configure(credsStore="missing", credHelpers={"other.test": "expired"})
    (dockerfile := tmp_path / "Dockerfile").write_text(f"ARG BASE_IMAGE\nFROM $BASE_IMAGE\nLABEL test={unique()}\n")
    monkeypatch.setattr(docker_image, "DOCKERFILE", dockerfile)
    lines = []
    host = Host(base_image=default_image, environment={})
    await docker_client.call(None, lambda client: docker_image.build(client, host, lines.append))
    api.remove_image(docker_image.default_tag(default_image))
    assert any("LABEL test=" in line for line in lines)


@pytest.mark.parametrize("way", ["pull", "build"])
async def test_the_helper_of_the_images_own_registry_serves_or_is_named(configure, registry, way, monkeypatch):
    address, logins = registry
    image = f"{address}/{unique()}"
    monkeypatch.setenv("HARNESS_BASE_IMAGE", image)
    provider = LocalSandbox(engine="docker", image=image if way == "pull" else None)

    configure(credHelpers={address: "expired"})
    with pytest.raises(SandboxError, match=r"docker-credential-expired failed .*Reauthentication failed.*Log in again"):
        await provider.create_session()
    assert not logins

    configure(credsStore="missing", credHelpers={address: "good", "other.test": "expired"})
    with pytest.raises(SandboxError, match=r"cannot be pulled|Cannot build") as raised:
        await provider.create_session()
    assert logins == {"me:secret"}
    assert "helper" not in str(raised.value)


@pytest.mark.parametrize(
    ("helper", "cause"),
    [("missing", "not on the PATH"), ("garbled", "not a login"), ("stuck", "no answer"), ("empty", None)],
)
def test_a_stored_login_serves_when_the_helper_has_none(configure, monkeypatch, helper, cause):
    if helper == "stuck":
        monkeypatch.setattr(docker_credentials, "HELPER_SECONDS", 0.1)
    configure(credsStore=helper, auths={"a.test": {"auth": base64.b64encode(b"me:stored").decode()}})
    login = docker_credentials.login_for("a.test/image")
    assert login.credentials["password"] == "stored"
    assert cause in login.problem if cause else not login.problem
    assert "secret" not in login.problem


def test_the_findings_name_the_engine_and_a_failing_helper(configure, api):
    configure(credHelpers={"a.test": "good", "b.test": "expired"})
    found = findings()
    assert api.version()["Version"] in found[0].detail and f"{api.info()['NCPU']} cores" in found[0].detail
    (login,) = [finding for finding in found if finding.subject == "docker login"]
    assert not login.works and "docker-credential-expired failed for b.test" in login.detail
