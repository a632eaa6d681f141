"""Our host on upstream's unmodified ACP bridge, in Docker, where its listening on every address does no harm.

It runs as published, on @ai-sdk/harness 1.0.100, and built again from its sources on 1.0.122.
"""

import shutil
import subprocess
from urllib.parse import urlsplit

import pytest

from harness import HarnessAgent, TurnAbortedError
from mock_sandbox import LocalSandbox
from tests.support import needs
from tests.support.acp import params_of, report, script, scripted_acp, tool_call, tool_update
from tests.support.cuttable_proxy import CuttableProxy
from tests.support.engines import need_engine

MODULES = needs.PEERS / "node_modules"
ADAPTER = MODULES / "@ai-sdk/harness-acp"


def lookup(key: str) -> str:
    """Look a key up."""
    return f"value of {key}"


@pytest.fixture(scope="module", params=["1.0.100", pytest.param("1.0.122", marks=pytest.mark.slow)])
def bridge_folder(request, tmp_path_factory):
    needs.node()
    if request.param == "1.0.100":
        return ADAPTER / "dist/bridge"
    folder = tmp_path_factory.mktemp("built") / "bridge"
    shutil.copytree(ADAPTER / "dist/bridge", folder)
    options = ["--bundle", "--format=esm", "--platform=node", "--alias:@ai-sdk/harness=harness-122"]
    options += [f"--external:{name}" for name in ("ws", "zod", "@agentclientprotocol/*", "@modelcontextprotocol/*")]
    command = [MODULES / ".bin/esbuild", ADAPTER / "src/v1/bridge/index.ts", f"--outfile={folder}/index.mjs", *options]
    subprocess.run(command, cwd=needs.PEERS, check=True, capture_output=True)
    assert "harness-122/dist/bridge" in (folder / "index.mjs").read_text()
    return folder


@pytest.fixture
async def box(bridge_folder):
    mounts = [
        {"source": MODULES, "target": "/peers/node_modules"},
        {"source": bridge_folder, "target": "/peers/bridge"},
    ]
    async with LocalSandbox(engine=need_engine("docker"), network="deny-all", mounts=mounts).create_session() as box:
        yield box


@pytest.fixture
async def proxy(box):
    async def bridge_port():
        return urlsplit((await box.port_endpoint(box.bridge_port, "ws")).url).port

    async with CuttableProxy(bridge_port) as proxy:
        yield proxy


@pytest.fixture
def agent(proxy):
    harness = scripted_acp(bridge_command="node /peers/bridge/index.mjs", port_endpoint={"url": proxy.url})
    return HarnessAgent(harness=harness, tools=[lookup], permission_mode="allow-reads")


@pytest.fixture
async def session(agent, box):
    async with agent.create_session(sandbox_session=box) as session:
        yield session


async def test_text_tools_a_host_tool_and_approvals(session, box):
    assert (await session.generate(script(("say", "Hello "), ("say", "😀")))).text == "Hello 😀"
    assert (await box.run("pgrep -f 'bridge/index[.]mjs'")).exit_code == 0

    call = tool_call("c1", kind="read", rawInput={"path": "a"})
    result = await session.generate(script(call, tool_update("c1", status="completed", rawOutput={"lines": 1})))
    assert (result.tool_calls[0].input, result.tool_results[0].output) == ({"path": "a"}, {"lines": 1})

    result = await session.generate(script(("host_tool", "lookup", {"key": "k"})))
    assert ([call.tool_name for call in result.tool_calls], "value of k" in result.text) == (["lookup"], True)

    for answer, said in (("approve", "allow_once"), ("deny", "reject_once")):
        paused = await session.generate(script(("permission", {"toolCallId": said, "title": "run", "kind": "execute"})))
        [pending] = paused.pending_approvals
        assert (await session.continue_generate(getattr(pending, answer)())).text == said


async def test_abort_reconnect_and_attach(agent, session, box, proxy):
    stream = session.stream(script(("say", "waiting"), ["await_cancel"]))
    async for part in stream:
        if part.type == "text-delta":
            session.abort()
    with pytest.raises(TurnAbortedError):
        await stream.result()

    stream = session.stream(script(("say", "before "), ("await_file", "/tmp/go"), ("say", "x", 2000)))
    async for part in stream:
        if part.type == "text-delta" and part.text == "before ":
            proxy.cut()
            await box.write_text("/tmp/go", "")
    assert ((await stream.result()).text, proxy.connections) == ("before " + "x" * 2000, 2)

    told = await report(session)
    assert len(params_of(told, "session/cancel")) == 1
    state = await session.detach()
    async with agent.create_session(session_id=session.id, resume_from=state, sandbox_session=box) as again:
        assert (await report(again))["pid"] == told["pid"]
