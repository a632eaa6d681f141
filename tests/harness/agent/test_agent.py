"""What an agent's settings send to the adapter, and which are refused."""

import pytest
from pydantic import BaseModel

from harness import HarnessAgent, SettingsError, Skill, Tool
from harness.adapters import DeepAgents
from tests.support.scripted import Scripted, agent_for, finish, host_call, reply


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"instruction": "x"}, "no setting named 'instruction'; did you mean 'instructions'"),
        ({"harness": Scripted}, "must be an adapter"),
        ({"sandbox": "docker"}, "must be a provider"),
        ({"permission_mode": "all"}, "allow-reads"),
        ({"active_tools": ["bash"], "inactive_tools": []}, "not both"),
        ({"active_tools": "bash"}, "active_tools: Input should be a valid list"),
        ({"inactive_tools": ["bsh"]}, "did you mean 'bash'"),
        ({"tools": [Tool(name="pay")], "tool_approval": {"pya": "denied"}}, "no host tool named 'pya'"),
        ({"tools": [Tool(name="pay")], "tool_approval": {"pay": "ask"}}, "user-approval"),
        ({"headers": {"Authorization": "Bearer sk-1"}}, "'Authorization' is set by the adapter"),
        ({"headers": {"x-a": "sk-1\r\nx-b: 2"}}, "a header cannot hold"),
        ({"instructions": {"role": "user", "content": "x"}}, "instructions must be"),
        ({"skills": [{"name": "../a", "description": "", "content": ""}]}, "not a skill name"),
        ({"tool_approval": {"bash": "user-approval"}, "prepare_call": print}, "permission_mode governs"),
        ({"tool_approval": {"askUserQuestions": "denied"}}, "tool_approval is for host tools"),
        ({"tools": [Tool(name="pay")], "tool_approval": {"pay": {"typ": "denied"}}}, "did you mean 'type'"),
        ({"tools": [Tool(name="pay")], "tool_approval": "pay"}, "tool_approval: Input should be a valid dict"),
        ({"harness": DeepAgents(), "inactive_tools": ["execute"]}, "runtime's name for the built-in 'bash'"),
        ({"inactive_tools": ["shell"]}, "the choices are askUserQuestions, bash, read"),
        ({"tools": print}, "tools must be a list"),
        ({"tools": {"pay": {"parameters": {}}}}, "The tool 'pay': unknown key 'parameters'"),
        ({"stop_when": 3}, "stop_when: "),
        ({"telemetry": {"integrations": []}}, "telemetry: "),
        ({"on_end": "log"}, "on_end: Input should be callable"),
        ({"forward_credentials": "never"}, "forward_credentials: "),
        ({"output": {"type": "json"}}, "output: schema: Field required"),
        ({"timeout": 0}, "greater than 0"),
        ({"debug": {"levl": "info"}}, "did you mean 'level'"),
        ({"sandbox_config": {"bootstrap_hash": "v1"}}, "together"),
        *[({"sandbox_config": {"workDir": path}}, "inside") for path in ("", ".", "a/..", "../a", "/a", "a\\b", "a\0")],
    ],
)
def test_bad_settings_are_refused_at_construction(tmp_path, settings, cause):
    with pytest.raises(SettingsError, match=cause) as raised:
        agent_for(tmp_path, **settings)
    assert "sk-1" not in str(raised.value)


async def test_a_session_needs_a_sandbox():
    with pytest.raises(SettingsError, match="There is no sandbox"):
        await HarnessAgent(harness=Scripted()).create_session()


async def test_settings_reach_the_adapter(tmp_path):
    agent = agent_for(
        tmp_path,
        reply("ok"),
        model="m",
        instructions={"role": "system", "content": "Be brief."},
        permission_mode="allow-edits",
        headers={"X-Team": "a"},
        forward_credentials=True,
    )
    async with agent.create_session() as session:
        with pytest.raises(SettingsError, match="did you mean 'timeout'"):
            await session.generate("go", timout=1)
        with pytest.raises(SettingsError, match="number of seconds"):
            await session.generate("go", timeout="5")
        with pytest.raises(SettingsError, match="answers are passed by position"):
            await session.continue_generate(approvals=[])
        await session.generate("go")
    (start,), ((_, turn),) = agent.harness.starts, agent.harness.bridge.sent("start")
    assert (start.permission_mode, start.headers, start.forward_credentials) == ("allow-edits", {"x-team": "a"}, True)
    assert (start.builtin_filtering, start.debug, start.saved, start.rerun) == (None, None, None, False)
    assert (turn.model, turn.instructions, turn.response_format) == ("m", "Be brief.", None)
    assert (len(session.id), session.id.isalnum()) == (16, True)


class Options(BaseModel):
    user: str


async def test_prepare_call_shapes_each_new_turn(tmp_path):
    async def prepare(call):
        if call.options:
            call.prompt, call.model = f"{call.options.user}: {call.prompt}", "big"
            call.tools["whoami"] = lambda: call.options.user
            call.skills.append(Skill(name="s", description="d", content="c"))

    scripts = [*host_call("c", "whoami"), finish()], reply("ok")
    agent = agent_for(tmp_path, *scripts, model="small", call_options_schema=Options, prepare_call=prepare)
    async with agent.create_session() as session:
        with pytest.raises(SettingsError, match="user: Field required"):
            await session.generate("go", options={})
        assert (await session.generate("go", options={"user": "ann"})).tool_results[0].output == "ann"
        await session.generate("plain")
    sent = [
        (prompt, turn.model, len(turn.tools), len(turn.skills)) for prompt, turn in agent.harness.bridge.sent("start")
    ]
    assert sent == [(["ann: go"], "big", 1, 1), (["plain"], "small", 0, 0)]


async def test_prepare_call_may_not_answer_a_pause(tmp_path):
    def prepare(call):
        part = {"type": "tool-result", "toolCallId": "c", "output": {"type": "text", "value": ""}}
        call.prompt = [{"role": "tool", "content": [part]}]

    agent = agent_for(tmp_path, prepare_call=prepare)
    async with agent.create_session() as session:
        with pytest.raises(SettingsError, match="cannot turn a new prompt"):
            await session.generate("go")
        assert (session.turn_state, agent.harness.bridge.commands) == ("idle", [])
