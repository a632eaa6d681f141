"""Upstream's whole stack in our Docker sandbox, with its own bridge and then with ours.

All runs make the same checks, in tests/peers/upstream-stack.mjs. They install the bridges from the package registries.
"""

import asyncio
import json
import shlex

import pytest

from harness.adapters import ACP
from mock_sandbox.vercel_api.package_hosts import package_hosts
from tests.support import needs
from tests.support.acp import SOURCE
from tests.support.engines import need_engine, unique
from tests.support.gateway import http_server
from tests.support.marks import soak
from tests.support.vercel import serve

pytestmark = pytest.mark.slow

AGENT = shlex.quote(f"#!/usr/bin/env python3\n{SOURCE}")
INSTALL = f'cd "$HOME/.local/bin"; printf %s {AGENT} >agent; chmod +x agent'
SETTINGS = {"harnessId": "scripted", "source": {"type": "install-command", "command": INSTALL}, "executable": "agent"}

# Upstream's host always runs `node bridge.mjs`.
SHIM = """
import { spawn } from "node:child_process";
spawn("sh", [`${import.meta.dirname}/bridge`, ...process.argv.slice(2)], { stdio: "inherit" }).on("exit", process.exit);
"""


def our_recipe():
    recipe = ACP(**SETTINGS).recipe()
    files = {**recipe.files, f"{recipe.bootstrap_dir}/bridge.mjs": SHIM}
    return {
        "harnessId": recipe.harness_id,
        "bootstrapDir": recipe.bootstrap_dir,
        "files": [{"path": path, "content": content} for path, content in files.items()],
        "commands": [{"command": command} for command in recipe.commands],
    }


@pytest.mark.parametrize(
    ("host", "bridge"), [soak("1.0.100", "upstream"), soak("1.0.100", "ours"), ("1.0.122", "ours")]
)
async def test_a_session_runs_detaches_and_resumes_from_another_process(host, bridge, tmp_path):
    job = {"settings": SETTINGS, "sessionId": unique(), "recipe": our_recipe() if bridge == "ours" else None}
    (tmp_path / "job").write_text(json.dumps(job))
    preload = ["--import", needs.PEERS / "use-harness-122.mjs"] if host == "1.0.122" else []
    app = shlex.join(map(str, [needs.node(), *preload, needs.PEERS / "upstream-stack.mjs", tmp_path / "job"]))
    await asyncio.to_thread(package_hosts)  # the server has no network, so it needs the kept answer
    async with http_server() as port:
        options = ["--engine", need_engine("docker"), "--temporary", "--network", "routes-only"]
        options += ["--route", f"api.example.test=http://127.0.0.1:{port}"]
        out = await serve(*options, "sh", "-c", f"{app} start && {app} resume", SERVICE_KEY="real-secret")
    assert out.splitlines() == ["start passed", "resume passed"]
