"""Agents that misbehave. The deadlines are the real ones, so the slow cases share their wait."""

import asyncio
import json
import os
import signal
from pathlib import Path

import psutil
import pytest

from harness import limits
from harness.errors import CapabilityUnsupportedError, TurnError
from tests.support.acp import (
    SOURCE,
    agent_for,
    is_gone,
    params_of,
    report,
    script,
    scripted_acp,
    tool_call,
    tool_update,
)
from tests.support.engines import eventually

CANNOT_RESTORE = {"initialize": {"agentCapabilities": {}}}
LOADS = {"initialize": {"agentCapabilities": {"loadSession": True}}}


def lookup(key: str) -> str:
    return f"value of {key}"


async def ignoring(session):
    """The agent's pid, once it has been sent a request that it ignores."""
    return int(await eventually(lambda: session.sandbox.read_text(f"{session.work_dir}/ignoring")))


async def abort_at_first_text(session, prompt):
    kinds = []
    async for part in session.stream(prompt):
        kinds.append(part.type)
        if part.type == "text-delta":
            session.abort()
    return kinds


async def test_stray_output_is_warned_of_and_loses_no_message(caplog):
    async with agent_for(scripted_acp({"banner": "Welcome!\n"})).create_session() as session:
        assert (await session.generate(script(("stdout", "\x1b]0;spinner..."), ("say", "kept")))).text == "kept"
        await eventually(lambda: "Welcome!" in caplog.text and "spinner..." in caplog.text)
    assert "\x1b]" not in caplog.text


async def test_a_crash_names_the_exit_code_and_stderr_and_closes_the_open_call():
    harness = scripted_acp(CANNOT_RESTORE, env={"MY_API_KEY": "sk-very-secret"})
    prompt = script(("say", "a"), tool_call("c"), ("stderr", "\x1b[31mpanic with $MY_API_KEY"), ("exit", 3))
    async with agent_for(harness).create_session() as session:
        parts = [part async for part in session.stream(prompt)]
        assert [part.type for part in parts[-4:]] == ["text-end", "tool-call", "tool-error", "error"]
        assert "exited with code 3" in str(parts[-1].error)
        assert str(parts[-1].error).endswith("\npanic with <hidden>")
        with pytest.raises(TurnError, match=r"code 3.*no session/resume or session/load"):
            await session.generate("Still there?")


@pytest.mark.parametrize(("behaviour", "method"), [({}, "session/resume"), (LOADS, "session/load")])
async def test_the_turn_after_a_crash_restores_the_conversation(behaviour, method):
    async with agent_for(scripted_acp(behaviour), instructions="Be brief.", tools=[lookup]).create_session() as session:
        await session.generate("first")
        with pytest.raises(TurnError, match="code 3"):
            await session.generate(script(("exit", 3)))
        seen = await report(session)
        assert (await session.generate(script(("host_tool", "lookup", {"key": "k"})))).text == '"value of k"'
    assert seen["history"][0] == "first"
    assert [one["method"] for one in seen["received"]] == ["initialize", method, "session/prompt"]
    assert "Be brief." in params_of(seen, "session/prompt")[0]["prompt"][0]["text"]


async def test_an_agent_that_dies_before_its_first_prompt_is_started_afresh():
    harness = scripted_acp(
        CANNOT_RESTORE | {"ignores": ["session/set_model"]}, model_mapping={"type": "session-model", "path": "id"}
    )
    agent = agent_for(harness, prepare_call=lambda call: setattr(call, "model", call.options))
    async with agent.create_session() as session:
        stream = await session.stream("hi", options="model")
        os.kill(await ignoring(session), signal.SIGKILL)
        with pytest.raises(TurnError, match=r"model selection failed.*signal 9"):
            await stream.result()
        assert (await session.generate("again")).text == "again"


async def test_an_agent_may_be_written_into_the_work_directory_after_its_session_is_made():
    early = "echo $$ > pid; exec python3 agent.py"
    async with agent_for(scripted_acp(executable="sh", args=["-c", early])).create_session() as session:
        pid = Path(session.work_dir, "pid")
        await eventually(lambda: pid.exists() and pid.read_text() and is_gone(int(pid.read_text())))
        await session.sandbox.write_text(f"{session.work_dir}/agent.py", SOURCE)
        assert (await session.generate("hi")).text == "hi"


async def test_a_crash_is_noticed_though_a_child_keeps_stdout_open():
    async with agent_for().create_session() as session:
        child = int((await session.generate(script(["start_child"]))).text)
        with pytest.raises(TurnError, match="code 9"):
            await session.generate(script(("exit", 9)))
        await eventually(lambda: is_gone(child))


async def test_the_agent_and_its_children_die_with_a_killed_bridge():
    async with agent_for().create_session() as session:
        child = int((await session.generate(script(["start_child"]))).text)
        agent = psutil.Process(child).parent()
        os.kill(agent.ppid(), signal.SIGKILL)
        await eventually(lambda: is_gone(child) and is_gone(agent.pid))


async def test_an_error_reply_keeps_its_code_and_data():
    error = {"code": -32603, "message": "Internal error", "data": {"details": "bad key sk-very-secret"}}
    async with agent_for(scripted_acp(env={"MY_API_KEY": "sk-very-secret"})).create_session() as session:
        with pytest.raises(TurnError, match="stream failed: Internal error: bad key <hidden>") as raised:
            await session.generate(script(("end", None, error)))
        assert (raised.value.details["code"], raised.value.details["data"]) == (-32603, {"details": "bad key <hidden>"})
        with pytest.raises(TurnError, match="no stopReason"):
            await session.generate(script(("end", {})))
        assert (await session.generate("next")).text == "next"


async def test_a_silent_agent_times_out_with_its_stderr_and_is_reaped():
    harness = scripted_acp({"ignores": ["initialize"]}, env={"HARNESS_ACP_STARTUP_TIMEOUT_MS": "1000"})
    async with agent_for(harness).create_session() as session:
        await eventually(Path(session.work_dir, "started").exists)
        with pytest.raises(TurnError, match=r"(?s)no answer to session start within 1 s.*pid \d+") as raised:
            await session.generate("hi")
        await eventually(lambda: not psutil.pid_exists(int(str(raised.value).split()[-1])))


async def test_an_abort_does_not_wait_for_a_start_that_hangs():
    async with agent_for(scripted_acp({"ignores": ["session/new"]})).create_session() as session:
        stream = await session.stream("hi")
        pid = await ignoring(session)
        session.abort()
        assert [part.type async for part in stream][-1] == "abort"
        await eventually(lambda: is_gone(pid))


async def test_a_turn_after_a_cancelled_one_has_its_own_text_and_reason():
    async with agent_for().create_session() as session:
        for ending in (["say", "late"], ["end", {"stopReason": "end_turn"}]):
            kinds = await abort_at_first_text(session, script(("say", "one"), ["await_cancel"], ending))
            assert kinds[-1] == "abort"
            result = await session.generate("two")
            assert (result.text, result.finish_reason) == ("two", "stop")


async def test_cancelling_one_session_leaves_another_running(tmp_path):
    agent = agent_for()
    async with agent.create_session() as one, agent.create_session() as other:
        running = await other.stream(script(("say", "a"), ("await_file", str(tmp_path / "go")), ("say", "b")))
        await abort_at_first_text(one, script(("say", "x"), ["await_cancel"]))
        (tmp_path / "go").touch()
        result = await running.result()
    assert (result.text, result.raw_finish_reason) == ("ab", "end_turn")


async def test_updates_after_the_end_of_a_turn_stay_out_of_the_next(tmp_path):
    begun, sent = tmp_path / "begun", tmp_path / "sent"
    late = [("await_file", str(begun)), tool_update("c", status="completed"), ("touch", str(sent))]
    first = script(tool_call("c"), ("end", {"stopReason": "end_turn"}), ("say", "late"), ("touch", f"{sent}0"), *late)
    async with agent_for().create_session() as session:
        assert (await session.generate(first)).text == ""
        await eventually((tmp_path / "sent0").exists)
        result = await session.generate(script(("touch", str(begun)), ("await_file", str(sent)), ("say", "two")))
    assert (result.text, result.tool_calls, result.tool_results) == ("two", [], [])


async def test_a_permission_request_with_no_call_before_it_gives_call_approval_and_result():
    async with agent_for(permission_mode="allow-reads").create_session() as session:
        call = {"toolCallId": "c", "kind": "execute", "rawInput": {"command": "make"}}
        parts = [part async for part in session.stream(script(("permission", call)))]
        parts += [part async for part in session.continue_stream(session.pending_approvals[0].approve())]
    kinds = [part.type for part in parts if part.type.startswith("tool")]
    assert kinds == ["tool-call", "tool-approval-request", "tool-approval-response", "tool-result"]


async def test_a_request_that_the_host_has_no_handler_for_is_refused_at_once():
    async with agent_for().create_session() as session:
        for method in ("elicitation/create", "fs/read_text_file"):
            assert json.loads((await session.generate(script(("request", method, {})))).text)["code"] == -32601


async def test_the_line_that_means_no_answer_will_come_fails_the_turn():
    async with agent_for().create_session() as session:
        line = "\x1b[1mFailed to deserialize ResponseStreamEvent\x1b[0m from stream"
        with pytest.raises(TurnError, match="could not read its model's response"):
            await session.generate(script(("stderr", line), ["await_cancel"]))


async def test_a_line_past_the_limit_fails_its_turn_only():
    async with agent_for().create_session() as session:
        with pytest.raises(TurnError, match="longer than the limit of 100 MiB"):
            await session.generate(script(("stdout", "x" * 1024, limits.LINE_BYTES // 1024 + 1), ["await_cancel"]))
        assert (await session.generate("next")).text == "next"


async def keeps_streaming_after_cancel():
    async with agent_for().create_session() as session:
        before = await report(session)
        assert (await abort_at_first_text(session, script(["babble"])))[-1] == "abort"
        after = await report(session)
    assert is_gone(before["pid"])
    assert len(after["history"]) == 3


async def test_an_abort_lets_the_agent_finish_though_nobody_reads():
    async with agent_for().create_session() as session:
        pid = (await report(session))["pid"]
        stream = await session.stream(script(("touch", "begun"), ("say", "x" * 10_000, 3000), ("touch", "flushed")))
        await eventually(Path(session.work_dir, "begun").exists)
        session.abort()
        await eventually(Path(session.work_dir, "flushed").exists)
        await stream.aclose()
        assert (await report(session))["pid"] == pid


async def never_lists_the_tools():
    behaviour = {"mcp": "http-only", "initialize": {"agentCapabilities": {"mcpCapabilities": {"http": True}}}}
    async with agent_for(scripted_acp(behaviour), tools=[lookup]).create_session() as session:
        for _ in range(2):
            with pytest.raises(CapabilityUnsupportedError, match=r"did not list.*host_tool_mcp_transport='http'"):
                await session.generate(script(["await_cancel"]))


@pytest.mark.slow
async def test_an_agent_that_ignores_cancel_or_the_host_tools_meets_a_deadline():
    await asyncio.gather(keeps_streaming_after_cancel(), never_lists_the_tools())
