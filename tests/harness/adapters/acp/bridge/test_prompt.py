import asyncio

import pytest

from tests.support.acp import agent_for, script, scripted_acp, tool_call

HTTP = {"mcp": "http-only", "initialize": {"agentCapabilities": {"mcpCapabilities": {"http": True}}}}


def lookup(key: str) -> str:
    return f"value of {key}"


def shout(text: str) -> str:
    return text.upper()


@pytest.mark.parametrize(
    ("behaviour", "transport"), [({}, None), ({"mcp": "lazy"}, "stdio"), (HTTP, "http")], ids=["stdio", "lazy", "http"]
)
async def test_a_host_tool_runs_and_is_shown_once(behaviour, transport):
    harness = scripted_acp(behaviour, host_tool_mcp_transport=transport)
    async with agent_for(harness, tools=[lookup]).create_session() as session:
        result = await session.generate(script(("host_tool", "lookup", {"key": "é"})))
    assert [(one.tool_name, one.output) for one in result.tool_results] == [("lookup", "value of é")]
    assert (len(result.tool_calls), result.text) == (1, '"value of é"')


async def test_the_agent_learns_of_other_tools_before_the_next_prompt():
    def choose(call):
        call.tools = call.options

    async with agent_for(prepare_call=choose).create_session() as session:
        prompt = script(("host_tool", "shout", {"text": "a"}))
        texts = [(await session.generate(prompt, options=tools)).text for tools in ([lookup], [shout], [])]
    assert ["Unknown host tool" in text for text in texts] == [True, False, True]
    assert texts[1] == '"A"'


async def test_a_native_call_that_looks_like_a_host_tool_is_shown_while_it_runs():
    prompt = script(tool_call("c", kind="other", rawInput={"key": "k"}), ["await_cancel"])
    async with agent_for(tools=[lookup]).create_session() as session, session.stream(prompt) as stream:
        assert await anext(part.tool_call_id async for part in stream if part.type == "tool-call") == "c"


async def test_an_abort_releases_an_agent_that_waits_for_a_host_tool():
    async def hang() -> None:
        session.abort()
        await asyncio.Future()

    async with agent_for(tools=[hang]).create_session() as session:
        assert [part.type async for part in session.stream(script(("host_tool", "hang", {})))][-1] == "abort"
        assert (await session.generate("next")).text == "next"
