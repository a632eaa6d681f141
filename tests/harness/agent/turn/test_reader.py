"""Prompts, parts, steps and results."""

import pytest

from harness import (
    CapabilityUnsupportedError,
    ProtocolError,
    SessionStateError,
    SettingsError,
    TurnError,
    has_tool_call,
    is_step_count,
)
from harness.protocol.events import ContextUsage, File, Plan
from tests.support.scripted import (
    Scripted,
    ScriptedRuntime,
    agent_for,
    builtin,
    drain,
    finish,
    forever,
    reply,
    result,
    step,
    text,
    types,
    usage,
)

pytestmark = pytest.mark.usefixtures("no_stray_tasks")

TWO_STEPS = [
    {"type": "stream-start", "modelId": "m-1", "warnings": [{"type": "other", "message": "careful"}]},
    *text("hm", "m", id="r", kind="reasoning"),
    *text("Look", "ing."),
    builtin("c1"),
    result("c1", "bash", "a.txt"),
    step("tool-calls", usage(10, 2)),
    *text("Done.", id="u"),
    step("stop", usage(20, 3)),
    finish("stop", usage(31, 6)),
]


async def test_a_stream_frames_each_step(tmp_path):
    async with agent_for(tmp_path, TWO_STEPS).create_session() as session:
        parts = await drain(session.stream("go"))
    assert " ".join(types(parts)) == (
        "start start-step reasoning-start reasoning-delta reasoning-delta reasoning-end text-start text-delta "
        "text-delta text-end tool-call tool-result finish-step start-step text-start text-delta text-end finish-step "
        "finish"
    )
    assert parts[7].to_wire() == {"type": "text-delta", "id": "t", "text": "Look"}
    assert parts[-1].to_wire()["totalUsage"]["totalTokens"] == 37


async def test_a_result_has_the_last_text_and_everything_else_of_all_steps(tmp_path):
    async with agent_for(tmp_path, TWO_STEPS).create_session() as session:
        done = await session.generate("go")
        assert session.turn_state == "idle"
    assert (done.text, done.reasoning_text, done.finish_reason, done.finished) == ("Done.", "hmm", "stop", True)
    assert types(done.content) == ["reasoning", "text", "tool-call", "tool-result", "text"]
    assert [(s.step_number, s.text, s.usage.total_tokens) for s in done.steps] == [
        (0, "Looking.", 12),
        (1, "Done.", 23),
    ]
    assert (done.usage.input_tokens, done.usage.output_tokens) == (31, 6)
    assert (done.steps[0].provider, done.steps[0].model_id) == ("harness:scripted", "m-1")
    assert done.warnings == done.steps[0].warnings == [{"type": "other", "message": "careful"}]
    assert done.tool_results[0].input == {"command": "ls"}
    assert [message["role"] for message in done.response_messages] == ["assistant", "assistant"]
    assert done.response_messages[0]["content"][-1] == {
        "type": "tool-result",
        "toolCallId": "c1",
        "toolName": "bash",
        "output": {"type": "text", "value": "a.txt"},
    }


async def test_generate_reports_the_last_steps_reason_and_a_stream_the_turns(tmp_path):
    script = [*text("a"), step("tool-calls"), finish("length")]
    async with agent_for(tmp_path, script, script, [finish("content-filter")]).create_session() as session:
        assert (await session.generate("1")).finish_reason == "tool-calls"
        assert (await session.stream("2").result()).finish_reason == "length"
        empty = await session.generate("3")
    assert (empty.finish_reason, empty.text, empty.steps, empty.usage.total_tokens) == ("content-filter", "", [], None)


async def test_only_the_last_user_message_is_sent(tmp_path):
    agent = agent_for(tmp_path, reply("ok"))
    messages = [
        {"role": "user", "content": "old"},
        {"role": "assistant", "content": "reply"},
        {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
    ]
    async with agent.create_session() as session:
        with pytest.raises(SettingsError, match="no user message"):
            await session.generate(messages[1:2])
        with pytest.raises(CapabilityUnsupportedError, match="'image'"):
            await session.generate([{"role": "user", "content": [{"type": "image", "image": "..."}]}])
        with pytest.raises(SettingsError, match="not a dict"):
            await session.generate(messages[0])
        await session.generate(messages=messages)
    assert [prompt for prompt, _ in agent.harness.bridge.sent("start")] == [["a", "b"]]


async def test_an_error_closes_the_open_block_and_leaves_the_session_idle(tmp_path):
    failing = [*text("a")[:2], {"type": "error", "error": {"message": "boom", "code": 7}}]
    agent = agent_for(tmp_path, failing, failing, failing, reply("fine"))
    async with agent.create_session() as session:
        stream = session.stream("1")
        assert types(await drain(stream))[-3:] == ["text-delta", "text-end", "error"]
        with pytest.raises(TurnError, match="boom") as raised:
            await stream.result()
        assert raised.value.details["code"] == 7
        with pytest.raises(TurnError, match="boom"):
            await drain(session.stream("2").text_stream)
        with pytest.raises(TurnError, match="boom"):
            await session.generate("3")
        assert (await session.generate("4")).text == "fine"
    assert agent.harness.bridge.sent("abort") == []


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ([*text("a"), finish()], "without a finish-step"),
        ([{"type": "tool-approval-request", "approvalId": "a", "toolCallId": "nope"}], "unknown tool call 'nope'"),
    ],
)
async def test_a_runtime_that_breaks_the_order_fails_the_turn(tmp_path, script, cause):
    agent = agent_for(tmp_path, script)
    async with agent.create_session() as session:
        with pytest.raises(ProtocolError, match=cause):
            await session.generate("go")
    assert agent.harness.bridge.sent("abort") == [()]


async def test_events_that_end_without_finish_are_no_success(tmp_path):
    class Ending(ScriptedRuntime):
        async def receive(self):
            return []

    adapter = Scripted([])
    adapter.runtime_class = Ending
    async with agent_for(tmp_path, harness=adapter).create_session() as session:
        with pytest.raises(ProtocolError, match="without a finish"):
            await session.generate("go")


async def test_no_part_holds_a_lone_surrogate(tmp_path):
    script = [
        *text("a\ud83d", "\ude00b", "\ud83d", "\ude00", "\udc00c", "d\ud83d"),
        builtin("c", input={"command": "x\ud800"}, providerMetadata={"acp": {"title": "\ud800"}}),
        result("c", "bash", {"k\ud800": ["\udfff"]}),
        step(),
        finish(),
    ]
    async with agent_for(tmp_path, script).create_session() as session:
        stream = session.stream("go")
        assert await drain(stream.text_stream) == ["a", "😀b", "😀", "\ufffdc", "d", "\ufffd"]
        call, outcome = (await stream.result()).content[1:]
    assert call.provider_metadata == {"acp": {"title": "\ufffd"}}
    assert (outcome.input, outcome.output) == ({"command": "x\ufffd"}, {"k\ufffd": ["\ufffd"]})


async def test_file_changes_and_compactions_are_tool_calls_with_relative_paths(tmp_path):
    script = [
        {"type": "file-change", "event": "create", "path": f"{tmp_path}/box/repo/a.txt"},
        {"type": "compaction", "trigger": "auto", "summary": "s", "tokensBefore": 9},
        step(),
        finish(),
    ]
    async with agent_for(tmp_path, script, sandbox_config={"work_dir": "repo"}).create_session() as session:
        change, compaction = (await session.generate("go")).tool_results
    assert change.tool_call_id.startswith("harness-file-change-")
    assert (change.tool_name, change.dynamic, change.provider_executed) == ("fileChange", True, True)
    assert change.input == change.output == {"event": "create", "path": "a.txt"}
    assert (compaction.input, compaction.output) == ({}, {"trigger": "auto", "summary": "s", "tokensBefore": 9})


@pytest.mark.parametrize("raw_events", [False, True])
async def test_plans_usage_and_images_are_typed_parts_and_raw_ones_come_on_request(tmp_path, raw_events):
    raw = {"type": "raw", "rawValue": {"a": 1}}
    image = File(media_type="image/png", data="AA==")
    script = [Plan(entries=[{"content": "x"}]), ContextUsage(used=1, size=9), image, step(), raw, finish()]
    agent = agent_for(tmp_path, script, raw_events=raw_events)
    async with agent.create_session() as session:
        stream = session.stream("go")
        seen = types(await drain(stream))
    assert seen == [
        "start",
        "plan",
        "context-usage",
        "start-step",
        "file",
        "finish-step",
        *["raw"] * raw_events,
        "finish",
    ]
    assert (await stream.result()).files[0].media_type == "image/png"
    assert agent.harness.bridge.sent("start")[0][1].raw_events is raw_events


async def test_a_lagging_reader_holds_the_runtime_back(tmp_path):
    adapter = Scripted(reply(*"abcdefgh"))
    adapter.batch = 2
    async with agent_for(tmp_path, harness=adapter).create_session() as session:
        async for part in session.stream("go"):
            if part.type == "text-delta":
                break
        assert session._runtime.position == 2


@pytest.mark.parametrize("condition", [is_step_count(1), has_tool_call("bash")])
async def test_a_stop_condition_suspends_the_turn_and_the_same_session_continues_it(tmp_path, condition):
    async with agent_for(tmp_path, TWO_STEPS, stop_when=condition).create_session() as session:
        first = await session.generate("go")
        assert (first.text, first.finished, first.usage.total_tokens) == ("Looking.", False, 12)
        assert session.turn_state == "suspended"
        with pytest.raises(SessionStateError, match="suspended; continue it"):
            await session.generate("another")
        rest = await session.continue_generate()
        assert (rest.text, rest.finished) == ("Done.", True)
        with pytest.raises(SessionStateError, match="no unfinished turn"):
            await session.continue_generate()


async def test_a_stop_condition_saves_the_cursor_of_its_step(tmp_path):
    agent = agent_for(tmp_path, TWO_STEPS, stop_when=is_step_count(1))
    session = await agent.create_session()
    await session.generate("go")
    state = await session.suspend_turn()
    assert state.data["cursor"] == 12 < len(agent.harness.bridge.log)


async def test_steering_and_compaction_are_refused_where_the_adapter_lacks_them(tmp_path):
    async with agent_for(tmp_path, [forever]).create_session() as session:
        with pytest.raises(CapabilityUnsupportedError, match="compact"):
            await session.compact()
        with pytest.raises(SessionStateError, match="Only a running turn"):
            await session.steer("left")
        async with session.stream("go"):
            with pytest.raises(CapabilityUnsupportedError, match="steer"):
                await session.steer("left")


async def test_steered_text_is_answered_in_the_same_turn(tmp_path):
    class Steerable(ScriptedRuntime):
        async def steer(self, text):
            self.bridge.settle("steer", text)

    async def obey(bridge):
        return reply(await bridge.answer("steer"))

    adapter = Scripted([obey])
    adapter.runtime_class = Steerable
    async with agent_for(tmp_path, harness=adapter).create_session() as session:
        stream = await session.stream("go")
        await session.steer("left")
        assert (await stream.result()).text == "left"
