import openai
import pytest

from mock_sandbox import say

HI = {"role": "user", "content": "Hi"}
FUNCTION = {"name": "f", "arguments": "{}"}


def calls(*ids, function=FUNCTION):
    return {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function} for id in ids]}


def result(id):
    return {"role": "tool", "tool_call_id": id, "content": ""}


def chat(*messages):
    return {"messages": [HI, *messages]}


def chat_tools(*functions):
    return {"tools": [{"type": "function", "function": function} for function in functions]}


def call(call_id, **more):
    return {"type": "function_call", "call_id": call_id, **FUNCTION, **more}


def output(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": ""}


def items(*items):
    return {"input": [HI, *items]}


CHAT_REFUSED = [
    ({"model": openai.omit}, "must provide a model", None),
    ({"messages": openai.omit}, "Missing required parameter", "messages"),
    ({"messages": []}, "empty array", "messages"),
    ({"tool_choice": "required"}, "only allowed when", "tool_choice"),
    ({"stream_options": {"include_usage": True}}, "only allowed when", "stream_options"),
    (chat({"role": "model", "content": "x"}), "Invalid value", "messages[1].role"),
    (chat({"role": "assistant", "content": None}), "got null", "messages[1].content"),
    (chat(calls()), "empty array", "messages[1].tool_calls"),
    (chat(calls("a", "b"), result("a")), "did not have response messages: b", "messages"),
    (chat(calls("a"), HI, result("a")), "did not have response messages: a", "messages.[2].role"),
    (chat(result("a")), "must be a response to", "messages.[1].role"),
    (chat(calls("a"), result("b")), "not found in", "messages.[2].tool_call_id"),
    (chat(calls("a"), result("a"), result("a")), "Duplicate value", "messages.[3].tool_call_id"),
    (
        chat(calls("a", function={"name": "f", "arguments": {}})),
        "expected a string",
        "messages[1].tool_calls[0].function.arguments",
    ),
    (chat_tools({"name": "a b"}), "does not match pattern", "tools[0].function.name"),
    (chat_tools({"name": "a" * 129}), "string too long", "tools[0].function.name"),
    (chat_tools({"name": "a", "parameters": {"type": "array"}}), "Invalid schema", "tools[0].function.parameters"),
]
CHAT_ACCEPTED = [
    chat({"role": "user", "content": []}, {"role": "user", "content": "Hi", "tool_calls": []}),
    chat({"role": "assistant", "content": "", "tool_calls": None}, {"role": "user", "content": ""}),
    chat(calls("a", "b"), result("b"), result("a"), calls("a"), result("a")),
    chat_tools({"name": "a"}, {"name": "a", "parameters": {}}),
]
RESPONSES_REFUSED = [
    ({"model": openai.omit}, "Missing required parameter", "model"),
    ({"input": []}, "must be provided", None),
    ({"input": ""}, "must be provided", None),
    (items({"role": "tool", "content": "x"}), "Invalid value", "input[1].role"),
    (items({"role": "user"}), "Missing required parameter", "input[1].content"),
    (items(call("a")), "No tool output found for function call a", "input"),
    (items(output("a")), "No tool call found for function call output with call_id a", "input"),
    (items({"type": "custom_tool_call", "call_id": "a", "name": "f", "input": ""}), "custom tool call a", "input"),
    (items(call("a", id="fc_1"), call("b", id="fc_1")), "Duplicate item found with id fc_1", "input"),
    (items(call("a"), output("a") | {"output": {}}), "Invalid type", "input[2].output"),
    ({"tools": [{"type": "function", "name": "a.b"}]}, "does not match pattern", "tools[0].name"),
    (chat_tools({"name": "a"}), "Missing required parameter", "tools[0].name"),
]
RESPONSES_ACCEPTED = [
    {"tools": [{"type": "web_search"}]},
    items(call("a"), {"role": "assistant", "content": ""}, HI, output("a")),
    items(call("a") | {"async": True}),
    items({"id": "fc_1"}, output("a")),
    items(output("a")) | {"conversation": "conv_1"},
]


def send_chat(client, changes):
    return client.chat.completions.create(model="m", messages=[HI], extra_body=changes)


def send_responses(client, changes):
    return client.responses.create(model="m", input="Hi", extra_body=changes)


@pytest.mark.parametrize(("send", "cases"), [(send_chat, CHAT_REFUSED), (send_responses, RESPONSES_REFUSED)])
async def test_what_the_api_refuses_is_refused(model, openai_client, send, cases):
    model.otherwise = say("Fine.")
    for changes, message, param in cases:
        with pytest.raises(openai.BadRequestError, match=message) as caught:
            await send(openai_client, changes)
        assert (caught.value.type, caught.value.param) == ("invalid_request_error", param)
    assert len(model.errors) == len(cases)


@pytest.mark.parametrize(("send", "cases"), [(send_chat, CHAT_ACCEPTED), (send_responses, RESPONSES_ACCEPTED)])
async def test_what_the_api_accepts_is_answered(model, openai_client, send, cases):
    model.otherwise = say("Fine.")
    for changes in cases:
        assert "Fine." in (await send(openai_client, changes)).to_json()
