"""What is learnt from the host's own tools. They are only asked for their settings."""

import os
import shutil

import pytest

from harness.errors import SettingsError
from mock_sandbox.gateway import Gateway, host_environment
from mock_sandbox.gateway.registries import find_registries
from tests.support import needs


def test_mirrors_come_from_pip_uv_and_npm_and_the_default_from_uv(tmp_path):
    needs.require(shutil.which("npm"), "needs npm")
    (tmp_path / "pip.conf").write_text("[global]\nextra-index-url =\n  http://one.test:81/s\n  file:///opt/s\n")
    (tmp_path / "uv.toml").write_text('\ufeff[[index]]\r\nurl = "https://me:hunter2@uv.test/s"\r\ndefault = true\r\n')
    (tmp_path / ".npmrc").write_text("registry=https://npm.test:8443/\n")
    files = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "UV_CONFIG_FILE": str(tmp_path / "uv.toml")}
    (tmp_path / ".condarc").write_text("channel_alias: https://conda.test/all/\n")
    files["UV_PYTHON_INSTALL_MIRROR"] = "https://pythons.test/builds"
    found = find_registries({"PATH": os.environ["PATH"], "HOME": str(tmp_path), **files})

    configured = {("one.test", 81), ("uv.test", 443), ("npm.test", 8443), ("pythons.test", 443)}
    if shutil.which("micromamba") or shutil.which("conda"):
        configured.add(("conda.test", 443))
        assert found.variables["CONDA_CHANNEL_ALIAS"] == "https://conda.test/all"
    assert configured < found.origins
    [(default_host, _)] = found.origins - configured
    assert found.is_default_index(default_host)
    assert found.variables["UV_DEFAULT_INDEX"] == found.variables["PIP_INDEX_URL"] == "https://uv.test/s"
    assert (found.variables["UV_INDEX"], found.variables["NPM_CONFIG_REGISTRY"]) == (
        "http://one.test:81/s",
        "https://npm.test:8443/",
    )
    assert "hunter2" not in repr(found) + repr(found.logins)


def test_only_relevant_variables_are_taken(monkeypatch):
    monkeypatch.setenv("npm_config_registry", "https://npm.test/")
    monkeypatch.setenv("UV_PUBLISH_TOKEN", "hunter2")
    assert "npm_config_registry" in host_environment()
    assert "UV_PUBLISH_TOKEN" not in host_environment()


def test_a_sandbox_trusts_its_own_ca_and_the_hosts(tmp_path):
    (tmp_path / "ca.pem").write_bytes(b"the host's")
    gateway = Gateway({"SSL_CERT_FILE": str(tmp_path / "ca.pem")})
    assert gateway.trust_bundle() == gateway.ca_pem + b"the host's"
    assert Gateway({}).trust_bundle().count(b"BEGIN CERTIFICATE") > 10
    with pytest.raises(SettingsError, match="SSL_CERT_FILE"):
        Gateway({"SSL_CERT_FILE": str(tmp_path / "missing")}).trust_bundle()
