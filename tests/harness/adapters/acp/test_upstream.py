"""Either end can be swapped for upstream's, and saved states carry over in both directions."""

import asyncio
import json
import shlex

import pytest

from harness import CapabilityUnsupportedError
from harness.adapters import ACP
from tests.support import needs
from tests.support.acp import SOURCE, agent_for, report, script, scripted_acp, tool_call

pytestmark = pytest.mark.slow

PROGRAM = shlex.quote(f"#!/usr/bin/env python3\n{SOURCE}")
TEMPLATE = {"url": {"$source": "gateway-base-url", "ensureSuffix": "/v1"}, "10": 1.0, "9": "é", "B": 1, "a": 2}
SETTINGS = {
    "harnessId": "shared",
    "source": {"type": "install-command", "command": f"cd ~/.local/bin; printf %s {PROGRAM} > agent; chmod +x agent"},
    "executable": "agent",
    "env": {"B_": "1", "a": "2", "SCRIPTED_ACP": '{"session": {"modes": {"availableModes": [{"id": "all"}]}}}'},
    "forwardEnv": ["b", "C"],
    "auth": {"AI_GATEWAY_API_KEY": "dummy"},
    "providerAuthentication": {"gateway": {"env": {"CONFIG": TEMPLATE}}},
    "clientCapabilities": {"_meta": {"x": None}},
    "session": {"meta": {"Z": 1, "a": 2}},
    "modelMapping": {"type": "session-config-option", "path": "model"},
    "instructionMapping": {"type": "session-meta", "path": ["rules"]},
    "permissionModeMapping": {
        "allow-reads": None,
        "allow-edits": None,
        "allow-all": {"type": "session-mode", "modeId": "all"},
    },
    "mcpServers": {"extra": {"command": "true", "args": [], "env": []}},
}


def lookup(key: str) -> str:
    return f"our {key}"


async def test_upstreams_host_takes_over_a_session_on_our_bridge_and_hands_it_back(tmp_path):
    node, agent = needs.node(), agent_for(ACP(**SETTINGS))
    session = await agent.create_session()
    try:
        await session.generate("ours")
        (tmp_path / "ours/work").mkdir(parents=True)
        (tmp_path / "ours/work/.harness-bootstrap").symlink_to(f"{session.work_dir}/../.harness-bootstrap")
    finally:
        state = await session.stop()
    prompt = script(tool_call("c", name="Bash", status="completed"), ("host_tool", "lookup", {"key": "k"}))
    job = {"root": str(tmp_path), "settings": SETTINGS, "sessionId": session.id, "prompt": prompt}
    job["resumeFrom"] = json.loads(state.model_dump_json())
    host = await asyncio.create_subprocess_exec(node, needs.PEERS / "acp_host.mjs", json.dumps(job), stdout=-1)
    theirs = json.loads((await host.communicate())[0] or "{}")

    async with agent.create_session(session_id=session.id, resume_from=theirs.get("state", state)) as session:
        seen = await report(session)
    assert (theirs["text"], theirs["tools"]) == ('"upstream\'s k"', ["Bash", "lookup"])
    assert seen["history"][:2] == ["ours", prompt]


async def test_our_host_drives_upstreams_bridge():
    bridge = needs.PEERS / "node_modules/@ai-sdk/harness-acp/dist/bridge/index.mjs"
    harness = scripted_acp(bridge_command=shlex.join([needs.node(), str(bridge)]))
    agent = agent_for(harness, tools=[lookup], permission_mode="allow-reads")
    call = {"toolCallId": "c", "title": "make", "kind": "execute"}
    session = await agent.create_session()
    try:
        paused = await session.generate(script(("permission", call), ("host_tool", "lookup", {"key": "k"})))
        with pytest.raises(CapabilityUnsupportedError, match="bridge cannot steer"):
            await session.steer("It would never be read.")
        result = await session.continue_generate(paused.pending_approvals[0].approve())
        with pytest.raises(CapabilityUnsupportedError, match="bridge cannot take images or files"):
            await session.generate([{"role": "user", "content": [{"type": "file", "data": b"words"}]}])
        with pytest.raises(CapabilityUnsupportedError, match="bridge cannot compact"):
            await session.compact()
    finally:
        state = await session.stop()
    async with agent.create_session(session_id=session.id, resume_from=state) as session:
        assert len((await report(session))["history"]) == 2
    assert {one.tool_name: one.output for one in result.tool_results} == {"execute": {}, "lookup": "our k"}
