"""Whole turns: the host, the bridge and a scripted agent, in a sandbox."""

import json

import psutil
import pytest

from harness import HarnessAgent
from harness.errors import CapabilityUnsupportedError, TurnError
from mock_sandbox import LocalSandbox
from tests.support.acp import agent_for, params_of, report, script, scripted_acp, tool_call, tool_update
from tests.support.engines import engine, on_isolating_engines  # noqa: F401

MODES = {"modes": {"availableModes": [{"id": "ask"}, {"id": "auto"}]}}
NEEDS_LOGIN = {
    "initialize": {"authMethods": [{"id": "key"}]},
    "errors": {"session/new": {"code": -32000, "message": "Log in"}},
}
OPTIONS = {
    "configOptions": [
        {"id": "yolo", "type": "boolean"},
        {"id": "mode", "type": "select", "options": [{"group": "g", "options": [{"value": "plan"}]}, {"value": "go"}]},
    ]
}


def mode(id):
    return {"type": "session-mode", "mode_id": id}


def option(id, value):
    return {"type": "session-config-option", "config_id": id, "value": value}


def mapping(reads, edits, everything):
    return {"allow-reads": reads, "allow-edits": edits, "allow-all": everything}


def chunk(content):
    return "update", {"sessionUpdate": "agent_message_chunk", "content": content}


def instruct(call):
    call.instructions = call.options


async def told(harness=None, **settings):
    async with agent_for(harness, **settings).create_session() as session:
        return await report(session)


@on_isolating_engines
async def test_a_turn_with_a_host_tool_runs_in_isolation(engine):  # noqa: F811
    def double(n: int) -> int:
        return 2 * n

    async with agent_for(engine=engine, tools=[double]).create_session() as session:
        assert (await session.generate(script(("host_tool", "double", {"n": 21})))).text == "42"


async def test_plans_usage_and_media_arrive_as_typed_parts():
    entries = [{"content": "Read", "priority": "high", "status": "pending"}]
    prompt = script(
        ("update", {"sessionUpdate": "plan", "entries": entries}),
        ("update", {"sessionUpdate": "usage_update", "used": "malformed"}),
        ("update", {"sessionUpdate": "usage_update", "used": 5, "size": 9}),
        chunk({"type": "image", "mimeType": "image/png", "data": "aGk="}),
        chunk({"type": "resource", "resource": {"uri": "file:///a", "text": "hi"}}),
    )
    async with agent_for().create_session() as session:
        stream = session.stream(prompt)
        parts = {part.type: part async for part in stream}
        files = (await stream.result()).files
    assert "raw" not in parts
    assert parts["plan"].entries == entries
    assert (parts["context-usage"].used, parts["context-usage"].size) == (5, 9)
    assert [(file.media_type, file.data) for file in files] == [("image/png", "aGk="), ("text/plain", "aGk=")]


async def test_raw_events_come_on_request():
    async with agent_for(raw_events=True).create_session() as session:
        raw = [part.raw_value async for part in session.stream("hi") if part.type == "raw"]
    assert raw == [chunk({"type": "text", "text": "hi"})[1], {"stopReason": "end_turn"}]


async def test_undeclared_tools_are_dynamic_and_readably_named():
    harness = scripted_acp(
        builtin_tools={"read": {"native_name": "View"}}, is_mcp_tool_call=lambda call: call["title"] == "Ping the team"
    )
    calls = [
        {"kind": "execute"},
        {"title": "Ping the team"},
        {"title": "find(x: 1)"},
        {"kind": "read"},
        {"name": "View"},
    ]
    steps = [tool_call(f"c{n}", status="completed", **fields) for n, fields in enumerate(calls)]
    async with agent_for(harness).create_session() as session:
        result = await session.generate(script(*steps, tool_update("orphan", status="completed")))
    expected = [
        ("execute", True),
        ("Ping_the_team", True),
        ("find", True),
        ("native_read", True),
        ("read", None),
        ("tool", True),
    ]
    assert [(call.tool_name, call.dynamic) for call in result.tool_calls] == expected
    assert [(one.tool_name, one.dynamic) for one in result.tool_results] == expected
    assert not any(call.invalid for call in result.tool_calls)
    assert result.tool_calls[1].provider_metadata == {"acp": {"title": "Ping the team", "mcp": True}}


async def test_a_predicate_that_raises_fails_only_its_turn():
    async with agent_for(scripted_acp(is_mcp_tool_call=lambda call: 1 / 0)).create_session() as session:
        with pytest.raises(TurnError, match="ZeroDivisionError"):
            await session.generate(script(tool_call("c"), ["await_cancel"]))
        assert (await session.generate("next")).text == "next"


async def test_the_agent_starts_with_the_settings_and_none_of_the_bridges_variables(monkeypatch):
    monkeypatch.setenv("WANTED", "yes")
    monkeypatch.setenv("UNWANTED", "no")
    capabilities = {"mcpCapabilities": {"http": True}}
    harness = scripted_acp(
        {"initialize": {"authMethods": [{"id": "key"}], "agentCapabilities": capabilities}},
        forward_env=["WANTED", "UNSET"],
        authentication={"method_id": "key", "meta": {"a": 1}, "client_capabilities": {"fs": {"a": 1, "b": 1}}},
        client_capabilities={"fs": {"b": 2}},
        client_app={"name": "app", "version": "2"},
        session={"meta": {"prompt": {"keep": 1}}},
        instruction_mapping={"type": "session-meta", "path": ["prompt", "append"]},
        mcp_servers={"docs": {"type": "http", "url": "http://127.0.0.1/mcp", "headers": []}},
    )
    seen = await told(harness, instructions="Be brief.")
    assert [one["method"] for one in seen["received"]] == [
        "initialize",
        "authenticate",
        "session/new",
        "session/prompt",
    ]
    hello, login, new, prompt = (one["params"] for one in seen["received"])
    assert (hello["clientInfo"], hello["clientCapabilities"]) == (
        {"name": "app", "version": "2"},
        {"fs": {"a": 1, "b": 2}},
    )
    assert login == {"methodId": "key", "_meta": {"a": 1}}
    assert new["_meta"] == {"prompt": {"keep": 1, "append": "Be brief."}}
    assert [server["name"] for server in new["mcpServers"]] == ["docs", "ai-sdk-harness-tools"]
    assert len(prompt["prompt"]) == 1
    assert seen["env"]["WANTED"] == "yes"
    assert not [name for name in seen["env"] if name.startswith(("BRIDGE_", "AI_SDK_", "HARNESS_ACP", "UN"))]


@pytest.mark.parametrize(
    ("behaviour", "settings", "error", "message"),
    [
        ({"initialize": {"protocolVersion": 2}}, {}, TurnError, "initialization failed.*selected v2"),
        ({}, {"authentication": {"method_id": "key"}}, TurnError, "no authentication method 'key'"),
        (NEEDS_LOGIN, {}, TurnError, "Log in.*`authentication` setting are key"),
        ({}, {"mcp_servers": {"a": {"type": "sse"}}}, CapabilityUnsupportedError, "sse MCP servers"),
        ({}, {"host_tool_mcp_transport": "http"}, CapabilityUnsupportedError, "http MCP servers"),
        ({}, {"executable": "no-such-agent", "args": []}, TurnError, r"(?s)code 127.*no-such-agent.*not found"),
    ],
)
async def test_an_agent_that_does_not_fit_its_settings_is_named(behaviour, settings, error, message):
    with pytest.raises(error, match=message):
        await told(scripted_acp(behaviour, **settings))


async def test_instructions_go_into_a_json_variable():
    where = {"type": "launch-env-json", "variable": "CONFIG", "path": ["a", "b"]}
    harness = scripted_acp(env={"CONFIG": '{"a": {"x": 1}, "$source": 2}'}, instruction_mapping=where)
    config = json.loads((await told(harness, instructions="Be brief."))["env"]["CONFIG"])
    assert config == {"a": {"x": 1, "b": "Be brief."}, "$source": 2}
    with pytest.raises(TurnError, match="CONFIG does not hold a JSON object"):
        await told(scripted_acp(env={"CONFIG": "[]"}, instruction_mapping=where), instructions="x")


async def test_instructions_in_a_file_are_added_replaced_and_removed():
    harness = scripted_acp(instruction_mapping={"type": "filesystem", "path": "rules/AGENTS.md"})
    agent = agent_for(harness, prepare_call=instruct)
    async with agent.create_session() as session:
        await session.sandbox.run("mkdir ~/rules; echo Mine. > ~/rules/AGENTS.md")
        prompt = script(("shell", "cat ~/rules/AGENTS.md; ls -A ~/rules | grep -c ."))
        seen = [(await session.generate(prompt, options=text)).text for text in (" One. ", "Two.", None)]
    assert seen == ["Mine.\n\nOne.\n2\n", "Mine.\n\nTwo.\n2\n", "Mine.\n1\n"]


async def test_guidance_goes_before_a_prompt_when_the_instructions_change():
    async with agent_for(prepare_call=instruct).create_session() as session:
        for instructions in ("One.", "One.", "Two."):
            await session.generate("hi", options=instructions)
        prompts = [params["prompt"] for params in params_of(await report(session), "session/prompt")]
    assert [len(prompt) for prompt in prompts] == [2, 1, 2, 1]
    assert "<instructions>\nTwo.\n</instructions>" in prompts[2][0]["text"]


async def test_skills_are_in_place_before_the_agent_starts():
    harness = scripted_acp(skills_directory=".mine/skills")
    skill = {"name": "greet", "description": "Greets", "content": "Say hi."}
    async with agent_for(harness, skills=[skill]).create_session() as session:
        assert "Say hi." in (await session.generate(script(("shell", "cat ~/.mine/skills/greet/SKILL.md")))).text


async def test_models_and_output_schemas_go_where_their_mappings_say():
    schema = {"type": "object"}
    harness = scripted_acp(
        model_mapping={"type": "session-model", "path": "modelId"},
        output_schema_mapping={"type": "session-prompt-meta", "path": ["a", "schema"]},
    )
    seen = await told(harness, model="big", output=schema)
    assert params_of(seen, "session/set_model")[0]["modelId"] == "big"
    assert params_of(seen, "session/prompt")[0]["_meta"] == {"a": {"schema": schema}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"model": "m"}, "model_mapping"), ({"output": {}}, "output_schema_mapping"), ({"active_tools": []}, "built-in")],
)
async def test_what_the_agent_cannot_do_is_refused(settings, message):
    with pytest.raises(CapabilityUnsupportedError, match=message):
        await told(scripted_acp(builtin_tools={"bash": {}}), **settings)


async def test_a_permission_mode_can_be_a_boolean_option():
    modes = mapping(option("mode", "plan"), mode("ask"), option("yolo", True))
    seen = await told(scripted_acp({"session": MODES | OPTIONS}, permission_mode_mapping=modes))
    assert params_of(seen, "initialize")[0]["clientCapabilities"] == {"session": {"configOptions": {"boolean": {}}}}
    (params,) = params_of(seen, "session/set_config_option")
    assert (params["configId"], params["value"], params["type"]) == ("yolo", True, "boolean")


@pytest.mark.parametrize(
    ("modes", "message"),
    [
        (mapping(mode("ask"), None, None), "does not support the permission mode allow-all; it has allow-reads"),
        (mapping(mode("nope"), None, mode("auto")), "needs the mode 'nope', but the agent offers 'ask', 'auto'"),
        (mapping(None, None, option("mode", "nope")), "offers 'plan', 'go'"),
        (mapping(None, None, option("yolo", "yes")), "of type boolean"),
    ],
)
async def test_a_mapping_that_the_agent_cannot_honour_fails_every_turn(modes, message):
    harness = scripted_acp({"session": MODES | OPTIONS}, permission_mode_mapping=modes)
    async with agent_for(harness).create_session() as session:
        for _ in range(2):
            with pytest.raises(CapabilityUnsupportedError, match=message):
                await session.generate("hi")


async def test_permission_requests_follow_the_mode_and_need_only_the_option_chosen():
    once, always = ([{"optionId": kind, "name": kind, "kind": kind}] for kind in ("allow_once", "allow_always"))
    async with agent_for(permission_mode="allow-edits").create_session() as session:
        earlier_kind = script(tool_call("c", kind="edit", status="pending"), ("permission", {"toolCallId": "c"}, once))
        assert (await session.generate(earlier_kind)).text == "allow_once"
        assert (await session.generate(script(("permission", {"toolCallId": "d"}, always)))).text == "cancelled"
        for options, outcome in (([], "reject_once"), ([once], "cancelled")):
            paused = await session.generate(script(("permission", {"toolCallId": "e", "kind": "execute"}, *options)))
            assert (await session.continue_generate(paused.pending_approvals[0].deny())).text == outcome
        foreign = {"sessionId": "other", "toolCall": {"toolCallId": "f", "kind": "read"}, "options": once}
        assert "cancelled" in (await session.generate(script(("request", "session/request_permission", foreign)))).text


async def test_with_a_mapping_every_request_reaches_the_caller():
    harness = scripted_acp({"session": MODES}, permission_mode_mapping=mapping(None, None, mode("auto")))
    async with agent_for(harness).create_session() as session:
        paused = await session.generate(script(("permission", {"toolCallId": "c", "kind": "read"})))
        assert [request.tool_call.tool_name for request in paused.pending_approvals] == ["read"]


async def test_many_deltas_all_arrive():
    async with agent_for().create_session() as session:
        assert (await session.generate(script(("say", "é.", 20_000)))).text == "é." * 20_000


async def test_a_bridge_that_stood_by_in_a_pool_runs_a_turn():
    async with LocalSandbox(engine="process", pool=1) as pool:
        agent = HarnessAgent(harness=scripted_acp(), sandbox=pool)
        await (await agent.create_session()).destroy()
        await pool.pool_ready()
        async with agent.create_session() as session:
            assert "--standby" in psutil.Process((await report(session))["pid"]).parent().cmdline()
