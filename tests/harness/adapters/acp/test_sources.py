"""Each source installs with its real package manager."""

import json
import os
import shlex
from pathlib import Path

import pytest

from harness.adapters import ACP
from harness.errors import BootstrapError
from tests.support import needs
from tests.support.acp import SOURCE, agent_for, report, script

pytestmark = pytest.mark.slow

# A small package with a command and no dependencies. Since it speaks no ACP, only its installation is checked.
LOCK = """lockfileVersion: '9.0'
settings: {autoInstallPeers: true, excludeLinksFromLockfile: false}
importers:
  .:
    dependencies:
      semver: {specifier: 7.6.3, version: 7.6.3}
packages:
  semver@7.6.3:
    resolution:
      integrity: sha512-oVekP1cKtI+CTDvHWYFUcMtsK/00wmAEfyqKfNdARm8u1wNVhSgaX7A8d4UuIlUI5e84iEwOhs7ZPYRmzU9U6A==
    hasBin: true
snapshots:
  semver@7.6.3: {}
"""
NPM_SOURCES = [
    {"type": "npm-simple", "package_name": "semver", "package_version": "7.6.3"},
    {"type": "npm-locked", "package_json": '{"dependencies": {"semver": "7.6.3"}}', "pnpm_lock_yaml": LOCK},
]


@pytest.mark.parametrize("source", NPM_SOURCES, ids=lambda source: source["type"])
async def test_an_npm_package_is_installed_where_the_bridge_looks(source, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(needs.node()).parent}:{os.environ['PATH']}")
    async with agent_for(ACP(harness_id="npm", source=source, executable="semver")).create_session() as session:
        directory = ".harness-bootstrap/npm/implementation"
        path = json.loads(await session.sandbox.read_text(f"{directory}/implementation.json"))["executablePath"]
        assert "SemVer 7.6.3" in (await session.sandbox.run(f"{directory}/{path} --help")).stdout


async def test_an_agent_on_the_official_sdk_runs_from_a_python_package():
    source = {"type": "python-package", "package_name": "agent-client-protocol", "package_version": "1.2.0"}
    program = Path(__file__).with_name("sdk_agent.py").read_text()
    harness = ACP(harness_id="sdk", source=source, executable="python", args=["-c", program])
    async with agent_for(harness, permission_mode="allow-edits").create_session() as session:
        async for part in session.stream("wait"):
            if part.type == "text-delta":
                session.abort()
        (request,) = (await session.generate("go")).pending_approvals
        result = await session.continue_generate(request.approve())
    assert request.tool_call.input == {"command": "make"}
    assert result.text == "allow_once with McpServerStdio ai-sdk-harness-tools"


async def test_an_install_command_gives_each_sandbox_a_home_of_its_own():
    program = shlex.quote(f"#!/usr/bin/env python3\n{SOURCE}")
    source = {"type": "install-command", "command": f"cd ~/.local/bin; printf %s {program} > mine; chmod +x mine"}
    agent = agent_for(ACP(harness_id="installed", source=source, executable="mine"))
    for _ in range(2):
        async with agent.create_session() as session:
            env = (await report(session))["env"]
            assert (await session.generate(script(("shell", "echo >> ~/visits; grep -c '' ~/visits")))).text == "1\n"
    assert env["HOME"].endswith("/implementation/home")
    assert env["PATH"].startswith(f"{env['HOME']}/.local/bin:")


async def test_an_installation_without_the_executable_says_what_it_has():
    source = {"type": "install-command", "command": "touch ~/.local/bin/other"}
    with pytest.raises(BootstrapError, match=r"no executable home/.local/bin/mine. It has:\nother"):
        await agent_for(
            ACP(harness_id="wrong", source=source, executable="mine", bridge_command="true")
        ).create_session()
