"""Each real agent, installed by its profile, in Docker with no network but the route to a scripted model."""

import asyncio
import json
import secrets
import subprocess
import sys

import pytest

from harness import HarnessAgent
from harness.adapters import ACP
from harness.adapters.acp.profile import DUMMY_KEY, Profile
from harness.errors import CapabilityUnsupportedError, TurnAbortedError, TurnError
from mock_sandbox import LocalSandbox, ScriptedModel, call_tool, edit_file, fail, hold, say, shell, write_file
from tests.support.engines import need_engine
from tests.support.marks import soak
from tests.support.needs import ROOT

pytestmark = [pytest.mark.agents, pytest.mark.timeout(900)]
every_agent = pytest.mark.parametrize(
    "name", ["claude", "codex", "gemini", *map(soak, ["deepagents-acp", "opencode", "qwen", "vibe"])]
)
KEY = f"sk-only-on-the-host-{secrets.token_hex(8)}"


@pytest.fixture
async def model(request):
    name = getattr(request.node, "callspec", None) and request.node.callspec.params["name"]
    async with ScriptedModel(tools=Profile.load(name).scripted.tools if name else {}) as model:
        yield model


def lookup(order: int) -> str:
    """Say where an order is."""
    return f"Order {order} is in Tromsø."


def agent_for(name, model, adapter=None, **settings):
    profile = Profile.load(name)
    routes = dict.fromkeys(profile.scripted.hosts, model.url)
    return HarnessAgent(
        harness=adapter or ACP.from_profile(name, auth={profile.credentials[0].variable: KEY}),
        sandbox=LocalSandbox(engine=need_engine("docker"), network="routes-only", routes=routes),
        **settings,
    )


async def turn(session, model, prompt, *steps):
    assert not model.errors
    model.steps.clear()
    model.add(*steps)
    return await session.generate(prompt)


async def read(session, name):
    return await session.sandbox.read_text(f"{session.work_dir}/{name}")


@every_agent
async def test_a_whole_session_with_a_brokered_key(name, model):
    has_mcp = name != "deepagents-acp"
    agent = agent_for(name, model, permission_mode="allow-reads", tools=[lookup] if has_mcp else [])
    session = await agent.create_session(env={"SESSION_TOKEN": "x"})
    try:
        await text_is_streamed(session, model)
        await an_approved_command_runs(session, model)
        await a_refused_command_does_not(session, model)
        if has_mcp:
            await a_host_tool_answers(session, model)
        await an_abort_ends_the_models_request(session, model)
        await the_key_never_entered(session, model)
        state = await session.stop()
        session = await agent.create_session(session_id=session.id, resume_from=state.model_dump_json())
        await the_conversation_is_remembered(session, model)
    finally:
        await session.destroy()


async def text_is_streamed(session, model):
    result = await turn(session, model, "The password is quince.", say("Grüße, ", "世界 🙂"))
    assert (result.text, result.finish_reason) == ("Grüße, 世界 🙂", "stop")
    assert "The password is quince." in model.requests[-1].prompt


async def an_approved_command_runs(session, model):
    paused = await turn(session, model, "Write.", shell("echo $((6 * 7))$SESSION_TOKEN | tee yes.txt"), say("Written."))
    [request] = paused.pending_approvals
    assert await read(session, "yes.txt") is None
    result = await session.continue_generate(request.approve())
    assert (result.text, await read(session, "yes.txt")) == ("Written.", "42x\n")
    assert "42x" in model.requests[-1].tool_results[-1].text
    assert any("42x" in str(outcome.output) for outcome in result.tool_results)


async def a_refused_command_does_not(session, model):
    paused = await turn(session, model, "Write again.", shell("echo x > no.txt"), say("Left alone."))
    [request] = paused.pending_approvals
    result = await session.continue_generate(request.deny())
    assert (result.pending_approvals, await read(session, "no.txt")) == ([], None)


async def a_host_tool_answers(session, model):
    result = await turn(session, model, "Find it.", call_tool("lookup", order=7), say("Found."))
    assert [(call.tool_name, call.input) for call in result.tool_calls if not call.provider_executed] == [
        ("lookup", {"order": 7})
    ]
    assert "Order 7 is in Troms" in model.requests[-1].tool_results[-1].text
    assert result.text == "Found."


async def an_abort_ends_the_models_request(session, model):
    running = asyncio.create_task(turn(session, model, "Go on for ever.", held := hold("And then")))
    reached = asyncio.create_task(held.reached())
    await asyncio.wait([running, reached], return_when=asyncio.FIRST_COMPLETED)
    session.abort()
    with pytest.raises(TurnAbortedError):
        await running
    request = await reached
    await asyncio.wait_for(request.finished.wait(), 60)
    assert request.closed_by_client
    assert (await turn(session, model, "Still there?", say("Yes."))).text == "Yes."


async def the_key_never_entered(session, model):
    assert {request.api_key for request in model.requests} == {KEY}
    seen = await session.sandbox.run(r"cat /proc/[0-9]*/environ | tr '\0' '\n'; grep -rhao 'sk-only[a-z0-9-]*' ~ /tmp")
    assert "aisdkhc_" in seen.stdout
    assert KEY not in seen.stdout


async def the_conversation_is_remembered(session, model):
    result = await turn(session, model, "What was it?", say("Quince."))
    assert result.text == "Quince."
    assert "The password is quince." in model.requests[-1].text
    assert "Grüße, 世界 🙂" in model.requests[-1].text
    assert await read(session, "yes.txt") == "42x\n"


@every_agent
async def test_a_profile_aimed_at_the_model_works_unasked_under_allow_all(name, model):
    profile = Profile.load(name)
    adapter = profile.aimed_at(f"https://{profile.scripted.hosts[0]}").adapter()
    async with agent_for(name, model, adapter, instructions="Speak like a lighthouse.").create_session() as session:
        model.work_dir = session.work_dir
        result = await turn(session, model, "Go.", write_file("a.txt", "one\n"), shell("cp a.txt b.txt"), say("Done."))
        assert (result.text, await read(session, "b.txt")) == ("Done.", "one\n")
        assert len([call for call in result.tool_calls if call.tool_name != "fileChange"]) == 2
        assert model.requests[0].api_key == DUMMY_KEY
        assert "Speak like a lighthouse." in model.requests[0].text


@pytest.mark.soak
async def test_a_good_edit_that_deepagents_acp_never_ends_is_not_shown_as_failed(model):
    async with agent_for("deepagents-acp", model).create_session() as session:
        model.work_dir = session.work_dir
        steps = write_file("a.txt", "one\n"), edit_file("a.txt", "one", "two"), say("Done.")
        result = await turn(session, model, "Go.", *steps)
        assert (await read(session, "a.txt"), result.tool_errors) == ("two\n", [])
        assert result.tool_results[-1].output["status"] == "unknown"


@pytest.mark.soak
async def test_deepagents_acp_says_that_it_cannot_use_host_tools(model):
    async with agent_for("deepagents-acp", model, tools=[lookup]).create_session() as session:
        with pytest.raises(CapabilityUnsupportedError, match="did not list the host's tools"):
            await turn(session, model, "Find it.", say("I have no such tool."))


def test_the_codex_example_keeps_its_key_out_of_the_sandbox():
    need_engine("docker")
    output = subprocess.check_output([sys.executable, ROOT / "examples" / "codex_brokered.py"], text=True)
    held, received = output.split("The model received: ")
    assert ("aisdkhc_" in held, "sk-stays" in held, received) == (True, False, "sk-stays-on-the-host\n")


@pytest.mark.parametrize(
    ("name", "variable", "path", "model_name"),
    [
        ("claude", "ANTHROPIC_BASE_URL", "", "qwen3"),
        ("codex", "OPENAI_BASE_URL", "/v1", "qwen3"),
        soak("deepagents-acp", "ANTHROPIC_BASE_URL", "", None),
        ("gemini", "GOOGLE_GEMINI_BASE_URL", "", "qwen3"),
        soak("opencode", "OPENAI_BASE_URL", "/v1", "local/qwen3"),
        soak("qwen", "OPENAI_BASE_URL", "/v1", "qwen3"),
    ],
)
async def test_a_local_model_needs_only_its_url(name, variable, path, model_name, model):
    agent = HarnessAgent(
        harness=ACP.from_profile(name, auth={variable: model.url + path}),
        model=model_name,
        sandbox=LocalSandbox(engine=need_engine("docker"), network="routes-only"),
    )
    async with agent.create_session() as session:
        result = await turn(session, model, "Hello.", say("Local."))
    assert result.text.splitlines()[-1] == "Local."  # Codex first warns of a model that it does not know
    assert model.requests[-1].model == ("qwen3" if model_name else "claude-sonnet-4-5")


PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_the_whole_conversation(name, model):
    guards = {"lookup": lambda call: "approved" if call.input["order"] == 7 else "denied"}
    if name == "claude":  # Codex cannot be made to ask about every command
        guards["bash"] = lambda call: "approved" if call.input["command"] == "echo $((6 * 7))x" else "user-approval"
        guards["write"] = "denied"
    async with agent_for(name, model, tools=[lookup], tool_approval=guards).create_session() as session:
        model.work_dir = session.work_dir
        await attachments_reach_the_model(session, model)
        await steering_reaches_the_model_in_the_same_turn(session, model)
        await functions_decide_on_a_host_tool(session, model)
        if name == "claude":
            await functions_decide_on_built_ins_under_allow_all(session, model)
        await a_summary_replaces_the_conversation(session, model)


async def attachments_reach_the_model(session, model):
    await session.sandbox.write_text("/tmp/unnamed.txt", "For nobody's eyes")
    notes = b"The password is quince. See @/tmp/unnamed.txt too."
    content = [
        {"type": "text", "text": "What is wrong here?"},
        {"type": "image", "image": PNG, "mediaType": "image/png"},
        {"type": "file", "data": notes, "mediaType": "text/plain", "filename": "notes.txt"},
    ]
    await turn(session, model, [{"role": "user", "content": content}], say("A red dot."))
    request = model.requests[-1]
    assert PNG in json.dumps(request.body)
    assert all(text in request.text for text in ("What is wrong here?", "notes.txt", "The password is quince."))
    assert "For nobody's eyes" not in json.dumps(request.body)


async def steering_reaches_the_model_in_the_same_turn(session, model):
    running = asyncio.create_task(turn(session, model, "Indent.", held := hold("Spaces."), say("Tabs, then.")))
    await held.reached()
    await session.steer("Use tabs.")
    held.release()
    assert (await running).text.endswith("Tabs, then.")
    assert "Use tabs." in model.requests[-1].prompt


async def functions_decide_on_a_host_tool(session, model):
    await turn(session, model, "Find.", call_tool("lookup", order=7), call_tool("lookup", order=8), say("Found."))
    allowed, denied = model.requests[-1].tool_results[-2:]
    assert ("Order 7" in allowed.text, "execution-denied" in denied.text) == (True, True)


async def functions_decide_on_built_ins_under_allow_all(session, model):
    # Claude Code runs `ls` unasked in every mode, unless it has a rule.
    steps = shell("echo $((6 * 7))x"), shell("ls"), write_file("no.txt", "x"), say("Done.")
    paused = await turn(session, model, "Look.", *steps)
    [request] = paused.pending_approvals
    assert (request.input["command"], model.requests[-1].tool_results[-1].text) == ("ls", "42x")
    result = await session.continue_generate(request.approve())
    assert (result.finished, await read(session, "no.txt")) == (True, None)


async def a_summary_replaces_the_conversation(session, model):
    model.steps.clear()
    model.otherwise = lambda request: fail(400, "No summary today.")  # Claude Code tries again
    with pytest.raises(TurnError, match="No summary today"):
        await session.compact()
    model.add(say("<summary>They spoke of fruit.</summary>"))
    await session.compact()
    assert "A red dot." in model.requests[-1].text
    model.add(say("Fruit."))
    result = await session.generate("What was it?")
    assert (result.text, result.tool_calls) == ("Fruit.", [])
    assert "They spoke of fruit." in model.requests[-1].text
    assert "A red dot." not in model.requests[-1].text


KILLED_IN_MID_TURN = """
import asyncio, os, sys, types
from tests.system.test_real_agents import agent_for, lookup

async def main(name, url, id):
    session = await agent_for(name, types.SimpleNamespace(url=url), tools=[lookup]).create_session(session_id=id)
    print((await session.checkpoint()).model_dump_json(), flush=True)
    await session.start("Where is order 7?")
    await session.sandbox.run("until [ -e /tmp/begun ]; do sleep 0.1; done")
    os.kill(os.getpid(), 9)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_a_turn_outlives_its_program(name, model):
    id = f"durable-{secrets.token_hex(4)}"
    wait = "touch /tmp/begun; until [ -e /tmp/gate ]; do sleep 0.1; done; echo went-on"
    model.add(shell(wait), call_tool("lookup", order=7), say("In Tromsø."))
    program = await asyncio.create_subprocess_exec(
        sys.executable, "-c", KILLED_IN_MID_TURN, name, model.url, id, stdout=subprocess.PIPE, cwd=ROOT
    )
    state, _ = await program.communicate()
    assert program.returncode == -9
    session = await agent_for(name, model, tools=[lookup]).create_session(session_id=id, resume_from=state)
    try:
        assert session.has_unfinished_turn()
        await session.sandbox.write_text("/tmp/gate", "")
        parts = [part async for part in session.watch()]
        assert "".join(part.text for part in parts if part.type == "text-delta").endswith("In Tromsø.")
        assert [part.tool_name for part in parts if part.type == "tool-result"].count("lookup") == 1
        results = [result.text for request in model.requests for result in request.tool_results]
        assert any("went-on" in text for text in results), results
        assert any("Order 7 is in" in text for text in results)
        assert not model.errors
    finally:
        await session.destroy()
