import json
import os
import platform
import socket

import pytest

from mock_sandbox import LocalSandbox
from mock_sandbox.engines import engine_named
from mock_sandbox.local.diagnosis import diagnose
from mock_sandbox.state import Snapshot
from tests.support.engines import need_engine
from tests.support.programs import harness_command


@pytest.fixture
def bare_machine(own_home, monkeypatch, tmp_path):
    """No Docker, and no program on the PATH."""
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    monkeypatch.setenv("PATH", str(tmp_path))


def line_on(subject, output):
    return next(" ".join(line.split()) for line in output.splitlines() if line[6:24].strip() == subject)


async def finding_on(subject):
    return next(finding for finding in await diagnose() if finding.subject == subject)


@pytest.mark.slow
async def test_it_says_what_works_and_a_failing_credential_helper_is_only_a_warning(monkeypatch, tmp_path):
    need_engine("bubblewrap"), need_engine("docker")
    monkeypatch.setenv("DOCKER_HOST", engine_named("docker").address())
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps({"credsStore": "gone"}))
    done = await harness_command("doctor")
    assert done.exit_code == 0
    assert line_on("bubblewrap", done.stdout) == "ok bubblewrap runs commands and reaches the gateway"
    assert " cores, " in line_on("docker engine", done.stdout)
    assert line_on("docker login", done.stdout).startswith(
        "warn docker login The credential helper docker-credential-gone"
    )


@pytest.mark.usefixtures("bare_machine")
class TestBareMachine:
    async def test_it_says_how_to_mend_the_engines_the_proxy_and_the_bundle(self, monkeypatch, tmp_path):
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "none.pem"))
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            monkeypatch.setenv("https_proxy", f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}")
            done = await harness_command("doctor")
        assert done.exit_code == 1 and "hunter2" not in done.stdout + done.stderr
        assert line_on("docker", done.stdout).startswith("FAIL") and "start Docker" in line_on("docker", done.stdout)
        assert line_on("proxy", done.stdout).startswith("FAIL") and "unset https_proxy" in line_on("proxy", done.stdout)
        assert "Correct SSL_CERT_FILE" in line_on("certificates", done.stdout)
        assert line_on("node", done.stdout).startswith("warn node none on the PATH. Install Node 22")
        assert line_on("process", done.stdout).startswith("ok")

    @pytest.mark.parametrize(("version", "works"), [("12.7.6", False), ("13.0", True)])
    async def test_an_old_mac_is_told_that_it_may_need_a_compiler(self, monkeypatch, version, works):
        monkeypatch.setattr(platform, "mac_ver", lambda: (version, ("", "", ""), "x86_64"))
        finding = await finding_on("python")
        assert (finding.works, "compiler" in finding.detail) == (works, not works)

    @pytest.mark.parametrize(("version", "works"), [("v20.20.2", False), ("v22.0.0", True)])
    async def test_it_knows_which_node_is_too_old(self, tmp_path, version, works):
        (tmp_path / "node").write_text(f"#!/bin/sh\necho {version}")
        (tmp_path / "node").chmod(0o755)
        finding = await finding_on("node")
        assert finding.works == works and finding.detail.startswith(version)

    async def test_it_counts_stale_templates(self, monkeypatch):
        monkeypatch.setenv("PATH", os.defpath)
        async with LocalSandbox(engine="process").create_session(
            identity="a", on_first_create=lambda box: box.run(":")
        ):
            [template] = Snapshot.all()
        os.utime(template.path_of(template.name), (0, 0))
        assert (await finding_on("templates")).detail.startswith("1 unused for 30 days. `harness sandbox prune`")
