"""Attachments, steering, compaction and approval functions, with a scripted agent behind the real bridge."""

import asyncio
import base64
import json

import pytest

from harness import CapabilityUnsupportedError, SessionStateError, TurnError, TurnLostError
from tests.support.acp import agent_for, params_of, report, script, scripted_acp, tool_call, tool_update

PNG = b"\x89PNG\r\n\x1a\n" + b"pixels" * 50_000
IMAGE = {"type": "image", "image": PNG, "mediaType": "image/png"}
CAPABLE = {
    "initialize": {
        "agentCapabilities": {
            "sessionCapabilities": {"resume": {}},
            "promptCapabilities": {"image": True, "embeddedContext": True},
        },
        "_meta": {"steering": {"supported": True}},
    },
    "commands": [{"name": "compact", "description": "", "input": {"hint": "what to keep"}}],
    "steering_outcomes": {"late": "promptRequired", "odd": "failed"},
}
BASH = {"bash": {"native_name": "Bash", "tool_use_kind": "bash"}}


def message(*parts):
    return [{"role": "user", "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]}]


def file(data, media_type, **fields):
    return {"type": "file", "data": data, "mediaType": media_type, **fields}


async def test_a_capable_agent_has_the_whole_conversation(box):
    agent = agent_for(scripted_acp(CAPABLE), instructions="Be brief.")
    session = await box.open(agent)
    await session.compact()  # there is nothing to compact yet
    await attachments_arrive_in_order(session)
    await steering_is_taken_or_refused(session)
    session = await box.open(agent, resume_from=await session.stop())
    await compaction_leaves_nothing_for_the_next_turn(session)
    await attachments_are_not_saved(box, agent, session)


async def attachments_arrive_in_order(session):
    with pytest.raises(CapabilityUnsupportedError, match=r"audio/wav attachment: .* promptCapabilities\.audio"):
        await session.generate(message(file(b"RIFF", "audio/wav")))
    with pytest.raises(CapabilityUnsupportedError, match=r"application/zip attachment 'a\.zip'"):
        await session.generate(message(file(b"PK\0", "application/zip", filename="a.zip")))
    await session.generate(
        message(IMAGE, "And", file(b"x = 1", "text/x-python", filename="../a b.py"), file(b"%PDF-", "application/pdf"))
    )
    [first, _] = params_of(await report(session), "session/prompt")
    guidance, image, text, source, pdf = first["prompt"]
    assert "Be brief." in guidance["text"]
    assert image == {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()}
    assert text == {"type": "text", "text": "And"}
    assert source["resource"] == {"uri": "attachment:///..%2Fa%20b.py", "mimeType": "text/x-python", "text": "x = 1"}
    assert pdf["resource"]["blob"] == "JVBERi0="


async def steering_is_taken_or_refused(session):
    running = asyncio.create_task(session.generate(script(["await_steering"])))
    await asyncio.sleep(0)  # the prompt has not been sent yet
    await session.steer("Use tabs.")
    assert (await running).text == "Use tabs."

    # The only reader steers, with more output unread than the host buffers.
    stream = session.stream(script(["say", "x" * 1000, 2000], ["await_steering"], ["await_steering"]))
    while (await anext(stream)).type != "text-delta":
        pass
    with pytest.raises(SessionStateError, match="only when idle"):
        await session.compact()
    with pytest.raises(TurnError, match="outcome 'failed'"):
        await session.steer("odd")
    with pytest.raises(TurnError, match="turn ended before the message was taken"):
        await session.steer("late")
    assert (await stream.result()).finish_reason == "stop"


async def compaction_leaves_nothing_for_the_next_turn(session):
    text = {"type": "content", "content": {"type": "text", "text": "Too short"}}
    for failure in ([tool_call("c", status="failed", content=[text])], [tool_call("c"), ["say", "Too short"]]):
        with pytest.raises(TurnError, match="ACP compaction failed: Too short"):
            await session.compact(script(*failure))
    noise = script(["say", "Compacting"], ["update", {"sessionUpdate": "plan", "entries": []}], ["sleep", 0.05])
    compacting = asyncio.create_task(session.compact(noise))
    await asyncio.sleep(0)
    parts = [part async for part in session.stream("Next.")]
    await compacting
    assert [part.text for part in parts if part.type == "text-delta"] == ["Next."]
    assert "plan" not in [part.type for part in parts]
    assert (await report(session))["history"][-3:-1] == [f"/compact {noise}", "Next."]


async def attachments_are_not_saved(box, agent, session):
    state = await box.suspend_at("text-delta", session, message(IMAGE, script(["say", "Hm"], ["await_cancel"])))
    assert len(state) < 10_000
    assert max(path.stat().st_size for path in box.state_dir().iterdir() if path.suffix == ".json") < 10_000
    await box.kill_bridge()
    session = await box.open(agent, continue_from=state, rerun=True)
    with pytest.raises(TurnLostError, match="does not hold its attachments"):
        await session.continue_generate()


async def test_what_an_agent_does_not_advertise_is_refused_and_the_session_goes_on(box):
    agent = agent_for(scripted_acp({"commands": []}))
    session = await box.open(agent)
    with pytest.raises(CapabilityUnsupportedError, match="lists no compact command"):
        await session.compact()
    with pytest.raises(CapabilityUnsupportedError, match=r"image/png attachment: .* promptCapabilities\.image"):
        await session.generate(message("Look.", IMAGE))
    state = await session.detach()
    assert "acpSessionId" not in state.data
    session = await box.open(agent, resume_from=state)
    stream = session.stream(script(["say", "Hm"], ["await_cancel"]))
    await anext(stream)
    with pytest.raises(CapabilityUnsupportedError, match="does not advertise _session/steering"):
        await session.steer("Use tabs.")
    session.abort()
    assert "Look." not in json.dumps((await report(session))["history"])


def command(text, **fields):
    return {"toolCallId": text, "name": "Bash", "kind": "execute", "rawInput": {"command": text}, **fields}


async def test_a_built_in_with_a_function_is_asked_about_under_allow_all_or_the_turn_stops(box):
    harness = scripted_acp(builtin_tools=BASH, ask_mapping={"path": ["rules", "ask"]})
    unguarded = await box.open(agent_for(harness))
    await unguarded.generate("Hello.")
    guard = {"bash": lambda call: "approved" if call.input["command"] == "pytest" else "user-approval"}
    session = await box.open(agent_for(harness, tool_approval=guard), resume_from=await unguarded.detach())
    assert params_of(await report(session), "session/resume")[0]["_meta"] == {"rules": {"ask": ["Bash"]}}

    calls = command("pytest"), command("rm x"), command("ls", name="Shell"), command("cat", name="Cat", kind="read")
    paused = await session.generate(script(*[["permission", call] for call in calls]))
    assert (paused.text, paused.steps[0].tool_results[0].tool_call_id) == ("allow_once", "pytest")
    for expected in ("rm x", "ls"):  # the second is of no known tool, but it is a command
        [request] = paused.pending_approvals
        assert request.input == {"command": expected}
        paused = await session.continue_generate(request.deny())
    assert paused.finished

    unasked = tool_call("t", name="Bash", rawInput={"command": "ls"}), tool_update("t", status="completed")
    with pytest.raises(CapabilityUnsupportedError, match="ran 'bash' without asking"):
        await session.generate(script(*unasked, ["await_cancel"]))
    assert (await session.generate("Still here.")).text == "Still here."


async def test_an_agent_that_cannot_be_told_to_ask_is_stopped_at_the_first_sign_of_an_unapproved_command(box):
    session = await box.open(agent_for(scripted_acp(builtin_tools=BASH), tool_approval={"bash": "approved"}))
    run = tool_call("t", name="Bash", rawInput={"command": "ls"})
    printing = tool_update("t", _meta={"terminal_output": {"data": "a.txt"}})
    nameless = tool_call("t", kind="execute", rawInput={"cmd": "ls"}, status="completed")
    for steps in ([run, tool_update("t", status="failed")], [run, printing], [nameless]):
        with pytest.raises(CapabilityUnsupportedError, match="ran 'bash' without asking"):
            await session.generate(script(*steps, ["await_cancel"]))
    for first in ({"command": "pytest"}, {}):
        asking = ["permission", command("t", rawInput=first), None, {"rawInput": {"command": "pytest; rm x"}}]
        with pytest.raises(CapabilityUnsupportedError, match="other input than it asked about"):
            await session.generate(script(asking, ["await_cancel"]))
    vague = ["permission", {"toolCallId": "v", "title": "rm x"}]
    paused = await session.generate(script(["permission", command("ls")], vague))
    assert (paused.text, [request.tool_call_id for request in paused.pending_approvals]) == ("allow_once", ["v"])


async def test_not_applicable_does_not_widen_an_agents_own_mode(box):
    mode = {"type": "session-mode", "mode_id": "edits"}
    harness = scripted_acp(
        {"session": {"modes": {"currentModeId": "edits", "availableModes": [{"id": "edits", "name": "Edits"}]}}},
        builtin_tools={"write": {"native_name": "Write", "tool_use_kind": "edit"}},
        ask_mapping={"path": ["ask"]},
        permission_mode_mapping={"allow-reads": None, "allow-edits": mode, "allow-all": None},
    )
    guard = {"write": lambda call: "not-applicable"}
    session = await box.open(agent_for(harness, permission_mode="allow-edits", tool_approval=guard))
    paths = ("a.txt", "../b.txt", ".git/config")
    writes = [command(path, name="Write", kind="edit", locations=[{"path": path}]) for path in paths]
    result = await session.generate(script(*[["permission", write] for write in writes]))
    for path in paths[1:]:
        [request] = result.pending_approvals
        assert request.input == {"command": path}
        result = await session.continue_generate(request.deny())
    assert result.finished
