"""JSON values and schemas on their way between the model, the tools and the checkpoint."""

import json

import pytest
from jsonschema import Draft202012Validator

from harness import HarnessError, Tool
from harness.adapters.deepagents.bridge.schemas import under_value
from mock_sandbox import call_mcp_tool, call_tool, replay, reply, say
from tests.harness.adapters.deepagents import plain_mcp_server

VALUES = {
    "integers": [2**64, -(2**63) - 1, 10**400, 2**53 + 1],
    "floats": [1.7976931348623157e308, 5e-324, -0.0, 1.0, 0.1 + 0.2],
    "nothing": [None, {"a": None}, {}, [], ""],
    "": {"": "\0 \u2028 🌍"},
    "deep": json.loads('{"a":[' * 90 + "]}" * 90),
    "lookalikes": [
        {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", "AIMessage"], "kwargs": {}},
        {"lc": 1, "type": "secret", "id": ["HOME"]},
        {"lc": 2, "type": "constructor", "id": ["decimal", "Decimal"], "args": ["1"]},
        {"type": "tool_call", "id": "x", "cache_control": {}},
    ],
    **dict.fromkeys(["self", "runtime", "config", "state", "callbacks", "tool_call_id", "type", "args"], 1),
    "null": None,
}


def same(*values):
    """Unlike `==`, this tells 1 from 1.0 and 0.0 from -0.0."""
    return len({json.dumps(value) for value in values}) == 1


def inputs_in(request):
    blocks = [block for message in request.body["messages"][1:-1] for block in message["content"]]
    return [block["input"] for block in blocks if "input" in block]


def echo_tool(got, schema=None):
    async def execute(input):
        got.append(input)
        return input

    return Tool(name="echo", input_schema=schema or {"type": "object"}, execute=execute)


def raw_call(text, call_id="raw"):
    events = [
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "tool_use", "id": call_id, "name": "echo", "input": {}},
        },
        {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": text}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ]
    return replay([{"event": event["type"], "data": event} for event in events])


async def test_any_value_reaches_the_tools_the_caller_the_checkpoint_and_the_model_unchanged(rig):
    got = []
    agent = rig.agent(tools=[echo_tool(got)], mcp_servers={"s": plain_mcp_server.definition("repeat")})
    calls = reply(call_tool("echo", **VALUES), call_mcp_tool("s", "repeat", **VALUES))
    rig.model.add(calls, say("Done."), say("Again."))
    session = await rig.open(agent)
    result = await session.generate("Go.")
    await (await rig.open(agent, session_id=session.id, resume_from=await session.stop())).generate("Go on.")
    assert same([VALUES], got)
    assert same([VALUES] * 2, [call.input for call in result.tool_calls], *map(inputs_in, rig.model.requests[1:]))
    for request in rig.model.requests[1:]:
        told = [json.loads(message.text) for message in request.messages if message.role == "tool"]
        assert same([VALUES, ["repeat", VALUES]], told)


async def test_any_value_of_any_length_is_a_structured_answer(rig):
    answer = VALUES | {"long": "word " * 30_000}
    session = await rig.session(call_tool("extract-1", **answer), output={"type": "object"})
    assert same(answer, (await session.generate("Go.")).output)


async def test_half_a_character_is_replaced_for_all_alike_because_the_api_refuses_it(rig):
    got = []
    session = await rig.session(raw_call(r'{"k\udc00": ["\ud83d", "\ud83d\ude00"]}'), say("."), tools=[echo_tool(got)])
    [call] = (await session.generate("Go.")).tool_calls
    assert same([{"k\ufffd": ["\ufffd", "😀"]}], got, [call.input], inputs_in(rig.model.requests[-1]))


async def test_a_call_that_cannot_be_read_exactly_does_not_run_and_the_model_is_told(rig):
    got = []
    session = await rig.session(tools=[echo_tool(got)])
    for text in ('{"n": 1e999}', '{"n": }'):
        rig.model.add(raw_call(text, f"call{len(text)}"), say("Sorry."))
        assert (await session.generate("Go.")).text == "Sorry."
        assert rig.model.requests[-1].tool_results[-1].is_error
    assert got == []


async def test_a_call_too_deep_for_its_frame_fails_its_turn_alone(rig):
    got = []
    session = await rig.session(raw_call('{"n":' + "[" * 195 + "]" * 195 + "}"), say("Next."), tools=[echo_tool(got)])
    with pytest.raises(HarnessError, match="limit of 200 levels"):
        await session.generate("Go.")
    assert ((await session.generate("Go.")).text, got) == ("Next.", [])


async def test_a_host_result_too_deep_for_its_frame_is_an_error_of_the_call(rig):
    async def execute(input):
        return json.loads('{"a":' * 200 + "1" + "}" * 200)

    tool = Tool(name="dig", input_schema={"type": "object"}, execute=execute)
    assert (await (await rig.session(call_tool("dig"), say("Done."), tools=[tool])).generate("Go.")).text == "Done."
    assert "limit of 200 levels, of which 10 are kept" in rig.model.requests[-1].tool_results[-1].text


async def test_a_tool_with_a_combinator_at_the_top_is_offered_and_checked_against_its_own_schema(rig):
    by_id = {"properties": {"kind": {"const": "id"}, "id": {"type": "integer"}}, "required": ["id"]}
    by_name = {"properties": {"kind": {"const": "name"}, "name": {"type": "string"}}, "required": ["name"]}
    got = []
    tool = echo_tool(got, {"oneOf": [{"$ref": "#/$defs/ById"}, by_name], "$defs": {"ById": by_id}})
    session = await rig.session(call_tool("echo", kind="id"), call_tool("echo", id=7), say("Done."), tools=[tool])
    assert (await session.generate("Go.")).warnings == []
    [offered] = [tool for tool in rig.model.requests[0].body["tools"] if tool["name"] == "echo"]
    assert offered["input_schema"] == {
        "type": "object",
        "$defs": {"ById": by_id},
        "properties": {
            "kind": {"anyOf": [{"const": "id"}, {"const": "name"}]},
            "id": {"type": "integer"},
            "name": {"type": "string"},
        },
    }
    assert '{"oneOf":[{"$ref":"#/$defs/ById"},' in offered["description"]
    assert got == [{"id": 7}]


@pytest.mark.parametrize(("value", "fits"), [([1, [2, [3]]], True), ([1, ["x"]], False), ([{"value": []}], False)])
def test_a_schema_that_refers_to_its_root_means_the_same_under_a_key(value, fits):
    schema = {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/n"}, {"$ref": "#"}]}}
    schema["$defs"] = {"n": {"type": "integer"}}
    assert Draft202012Validator(under_value(schema)).is_valid({"value": value}) == fits
