"""Attach, disk replay, rerun and cold restore. The sandbox is the test's own, so it outlives each session."""

import asyncio
from dataclasses import replace

import psutil
import pytest

from harness.adapters import ACP
from harness.errors import CapabilityUnsupportedError, SessionStateError, TurnError, TurnLostError
from tests.support.acp import SOURCE, agent_for, params_of, report, script, scripted_acp, tool_call, tool_update
from tests.support.engines import eventually
from tests.support.needs import ROOT

LOADS = {"initialize": {"agentCapabilities": {"loadSession": True}}}
MAPPED = {"instruction_mapping": {"type": "session-meta", "path": ["rules"]}}


def lookup(key: str) -> str:
    return key


async def test_attaching_finds_the_same_agent_and_the_names_of_its_open_calls(box, tmp_path):
    go = tmp_path / "go"
    session = await box.open()
    pid = (await report(session))["pid"]
    prompt = script(tool_call("c", kind="execute"), ("await_file", str(go)), tool_update("c", status="completed"))
    state = await box.suspend_at("tool-call", session, prompt)
    go.touch()
    session = await box.open(continue_from=state)
    assert [one.tool_name for one in (await session.continue_generate()).tool_results] == ["execute"]
    session = await box.open(resume_from=await session.detach())
    assert (await report(session))["pid"] == pid


async def test_a_handle_whose_state_is_used_again_is_told_and_leaves_the_other_alone(box, tmp_path):
    go = tmp_path / "go"
    prompt = script(("say", "a"), ("await_file", str(go)), ("say", "b"))
    state = await box.suspend_at("text-start", await box.open(), prompt)
    first, second = await box.open(continue_from=state), await box.open(continue_from=state)
    streams = first.continue_stream(), second.continue_stream()
    for stream in streams:
        while (await anext(stream)).type != "text-delta":
            pass
    async with asyncio.timeout(30):
        for call in (streams[0].result(), first.generate(prompt)):
            with pytest.raises(SessionStateError, match="taken over"):
                await call
    go.touch()
    assert (await streams[1].result()).text == "ab"


async def test_an_abort_reaches_a_turn_that_was_resumed_and_never_continued(box, tmp_path):
    stopped = tmp_path / "stopped"
    prompt = script(("say", "a"), ["await_cancel"], ("touch", str(stopped)))
    session = await box.open(continue_from=await box.suspend_at("text-delta", await box.open(), prompt))
    session.abort()
    await eventually(stopped.exists)


async def test_nothing_of_a_turn_that_is_still_ending_enters_the_next_through_a_saved_state(box):
    session = await box.open()
    stream = session.stream(script(("say", "old"), ("sleep", 1), ("say", "older")))
    await anext(stream.text_stream)
    session.abort()
    session = await box.open(resume_from=await session.detach())
    session = await box.open(continue_from=await box.suspend_at("start", session, "new"))
    assert (await session.continue_generate()).text == "new"


async def test_a_finished_turn_is_replayed_from_disk_and_the_session_goes_on(box, tmp_path):
    go = tmp_path / "go"
    prompt = script(("say", "a"), ("await_file", str(go)), ("say", "b"))
    state = await box.suspend_at("text-delta", await box.open(), prompt)
    go.touch()
    await eventually(lambda: '"finish"' in (box.state_dir() / "event-log.ndjson").read_text())
    await box.kill_bridge()
    session = await box.open(continue_from=state)
    assert [part.text async for part in session.continue_stream() if part.type == "text-delta"] == ["b"]
    assert (await report(session))["history"][0] == prompt
    assert (await session.stop()).data["recovery"] == {"mode": "disk-replay", "reason": "completed coherent event log"}


async def lose_a_turn(box, tmp_path, agent):
    prompt = script(("say", "a"), ("await_file", str(tmp_path / "go")), ("say", "b"))
    state = await box.suspend_at("text-delta", await box.open(agent), prompt)
    await box.kill_bridge()
    (tmp_path / "go").touch()
    return prompt, state


async def test_a_lost_turn_raises_and_the_conversation_is_kept(box, tmp_path):
    prompt, state = await lose_a_turn(box, tmp_path, agent_for())
    session = await box.open(continue_from=state)
    with pytest.raises(TurnLostError):
        await session.continue_generate()
    assert (await report(session))["history"][:-1] == [prompt]


async def test_a_lost_turn_is_run_again_on_request_with_its_instructions(box, tmp_path):
    agent = agent_for(instructions="Be brief.")
    prompt, state = await lose_a_turn(box, tmp_path, agent)
    session = await box.open(agent, continue_from=state, rerun=True)
    assert (await session.continue_generate()).text.endswith("ab")
    seen = await report(session)
    assert seen["history"][:-1] == [prompt, prompt]
    assert params_of(seen, "session/resume")
    assert "Be brief." in params_of(seen, "session/prompt")[0]["prompt"][0]["text"]
    assert (await session.stop()).data["recovery"]["mode"] == "lossy-rerun"


async def test_a_rerun_needs_session_resume(box, tmp_path):
    agent = agent_for(scripted_acp(LOADS))
    _, state = await lose_a_turn(box, tmp_path, agent)
    session = await box.open(agent, continue_from=state, rerun=True)
    with pytest.raises(CapabilityUnsupportedError, match="session/resume"):
        await session.continue_generate()
    assert len((await report(session))["history"]) == 2


@pytest.mark.parametrize(("behaviour", "method"), [({}, "resume"), (LOADS, "load")])
async def test_a_stopped_session_is_restored_with_its_memory_and_mapped_instructions(box, behaviour, method):
    agent = agent_for(scripted_acp(behaviour, **MAPPED), instructions="Be brief.", tools=[lookup])
    session = await box.open(agent)
    await session.generate("first")
    state = await session.stop()
    assert not {"bridge", "turnStartConfig"} & state.data.keys()
    session = await box.open(agent, resume_from=state.model_dump_json())
    seen = await report(session)
    assert seen["history"][0] == "first"
    assert params_of(seen, f"session/{method}")[0]["_meta"] == {"rules": "Be brief."}
    assert len(params_of(seen, "session/prompt")[0]["prompt"]) == 1
    assert (await session.stop()).data["restoration"] == {"method": method}


async def test_a_killed_bridge_is_replaced_for_the_next_prompt_which_has_its_guidance_again(box):
    session = await box.open(agent_for(instructions="Be brief."))
    await session.generate("first")
    state = await session.detach()
    await box.kill_bridge()
    seen = await report(await box.open(agent_for(instructions="Be brief."), resume_from=state))
    assert seen["history"][0] == "first"
    assert "Be brief." in params_of(seen, "session/prompt")[0]["prompt"][0]["text"]


async def test_a_session_stopped_before_its_first_turn_starts_afresh(box):
    state = await (await box.open()).stop()
    assert params_of(await report(await box.open(resume_from=state)), "session/new")


async def test_a_conversation_that_cannot_be_restored_is_never_replaced(box):
    async def stopped(agent):
        session = await box.open(agent)
        await session.generate("first")
        return await session.stop()

    forgetful = agent_for(scripted_acp({"initialize": {"agentCapabilities": {}}}))
    with pytest.raises(CapabilityUnsupportedError, match="neither session/resume nor session/load"):
        await box.open(forgetful, resume_from=await stopped(forgetful))
    state = await stopped(agent_for())
    await box.sandbox.run("rm ~/.scripted-*")
    with pytest.raises(TurnError, match="No such session"):
        await box.open(resume_from=state)
    assert not psutil.pid_exists(box.bridge_pid())


async def test_a_state_that_does_not_fit_is_refused_by_name(box):
    session = await box.open()
    await session.generate("first")
    state = await session.stop()
    for agent, message in [
        (agent_for(scripted_acp(env={"A": "1"})), "implementation identity"),
        (agent_for(scripted_acp(authentication={"method_id": "key"})), "authentication profile"),
        (agent_for(scripted_acp(**MAPPED)), "instruction_mapping"),
        (agent_for(permission_mode="allow-reads"), "permission_mode allow-all, not allow-reads"),
    ]:
        with pytest.raises(SessionStateError, match=message):
            await box.open(agent, resume_from=state)
    state.data["coldSession"]["version"] = 2
    with pytest.raises(SessionStateError, match=r"coldSession\.version"):
        await box.open(resume_from=state)


async def test_the_stored_sample_of_a_state_still_opens(box):
    state = (ROOT / "tests/formats/acp-state-v1.json").read_text()
    await box.sandbox.run("""echo '"remembered"' > ~/.scripted-sample""")
    await box.sandbox.write_text("agent.py", SOURCE)
    harness = ACP(harness_id="scripted", source={"type": "preinstalled"}, executable="python3", args=["../agent.py"])
    assert (await report(await box.open(agent_for(harness), resume_from=state)))["history"][0] == "remembered"


async def test_a_model_can_be_chosen_by_a_variable_but_then_not_for_one_turn():
    harness = scripted_acp(model_mapping={"type": "launch-env", "path": "MY_MODEL"})
    choose = {"prepare_call": lambda call: replace(call, model=call.options or call.model)}
    async with agent_for(harness, model="small", **choose).create_session() as session:
        assert (await report(session))["env"]["MY_MODEL"] == "small"
        with pytest.raises(CapabilityUnsupportedError, match="reads its model from MY_MODEL as it starts"):
            await session.generate(script(), options="large")
