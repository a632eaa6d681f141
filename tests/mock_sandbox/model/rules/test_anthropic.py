import aiohttp
import anthropic
import pytest

from mock_sandbox import RefusedRequestError, ScriptedModel, say


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def text(text, **more):
    return {"type": "text", "text": text, **more}


def use(id, **more):
    return {"type": "tool_use", "id": id, "name": "f", "input": {}, **more}


def result(id, **more):
    return {"type": "tool_result", "tool_use_id": id, **more}


def tool(name, **schema):
    return {"name": name, "input_schema": {"type": "object", **schema}}


def chat(*messages):
    return {"messages": [HI, *messages]}


HI = user(text("Hi"))
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
CACHED = text("Hi", cache_control={"type": "ephemeral"})

REFUSED = [
    ({"max_tokens": anthropic.omit}, "max_tokens: Field required"),
    ({"max_tokens": -1}, "max_tokens: Input should be greater"),
    ({"model": None}, "model: Input should be a valid string"),
    ({"messages": []}, "at least one message"),
    ({"messages": [{"role": "user", "content": ""}]}, "messages.0: user messages must have non-empty content"),
    (chat(assistant(text("Yes?")), user(), user()), "messages.2: user messages must have non-empty content"),
    ({"messages": [{"role": "user"}]}, "messages.0.content: Field required"),
    ({"system": [text("")]}, "system: text content blocks must be non-empty"),
    ({"thinking": {"type": "enabled", "budget_tokens": 5}}, "greater than or equal to 1024"),
    (chat({"role": "tool", "content": "x"}), 'Unexpected role "tool"'),
    (chat(assistant(), HI), "messages.1: all messages must have non-empty content"),
    (chat(user(text(""))), "text content blocks must be non-empty"),
    (chat(assistant(text("\n")), HI), "must contain non-whitespace text"),
    (chat(assistant(text("It is "))), "cannot end with trailing whitespace"),
    (chat(assistant({"type": "thinking", "thinking": "Hm"}), HI), "thinking.signature: Field required"),
    (chat(user(IMAGE | {"source": IMAGE["source"] | {"data": ""}})), "image cannot be empty"),
    (chat(assistant(use("a"))), "messages.1: `tool_use` ids were found without .* after: a"),
    (chat(assistant(use("a"), use("b")), user(result("a"))), "without .* after: b"),
    (chat(assistant(use("a")), user(text("First"), result("a"))), "without .* after: a"),
    (chat(user(result("a"))), "messages.1.content.0: unexpected `tool_use_id`"),
    (chat(assistant(use("a")), user(result("a"), result("a"))), "must have a single result"),
    (chat(*[assistant(use("a")), user(result("a"))] * 2), "messages.3.content.0: `tool_use` ids must be unique"),
    (chat(assistant(use("a:1")), user(result("a:1"))), "tool_use.id: String should match"),
    (chat(assistant(use("a", input="{}")), user(result("a"))), "input: Input should be a valid dictionary"),
    (chat(user(use("a"))), "can only be in `assistant` messages"),
    (chat(assistant(use("a")), user(result("a", is_error=True, content=""))), "cannot be empty if `is_error`"),
    (chat(assistant(use("a")), user(result("a", is_error=True, content=[IMAGE]))), "must be type `text`"),
    (chat(user(*[CACHED] * 5)), "maximum of 4 blocks with cache_control may be provided. Found 5"),
    ({"tools": [tool("a"), tool("a")]}, "Tool names must be unique"),
    ({"tools": [tool("a.b")]}, "tools.0.custom.name: String should match"),
    ({"tools": [tool("a" * 129)]}, "tools.0.custom.name: String should match"),
    ({"tools": [{"name": "a"}]}, "input_schema: Field required"),
    ({"tools": [tool("a", type="string")]}, "Input should be 'object'"),
    ({"tools": [tool("a", anyOf=[{}])]}, "does not support oneOf, allOf, or anyOf"),
]
ACCEPTED = [
    {"max_tokens": 0, "system": ""},
    chat(HI, {"role": "system", "content": "Be brief."}),
    chat(assistant()),
    chat(user()),
    {"messages": [{"role": "user", "content": ""}, HI]},
    chat(assistant(text("It is"))),
    chat(user(*[CACHED] * 4, IMAGE)),
    chat(assistant(text("\n"), use("a")), assistant(use("b")), user(result("b")), user(result("a"), text("And"))),
    chat(assistant({"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}), HI),
    {"tools": [tool("a" * 128), {"type": "web_search_20250305", "name": "web_search"}, {"type": "mcp_toolset"}]},
]


def send(client, changes):
    return client.messages.create(model="m", max_tokens=9, messages=[HI], extra_body=changes)


async def test_what_the_api_refuses_is_refused_and_uses_no_step(model, anthropic_client):
    model.add(say("Fine."))
    for changes, message in REFUSED:
        with pytest.raises(anthropic.BadRequestError, match=message) as caught:
            await send(anthropic_client, changes)
        assert caught.value.body["error"]["type"] == "invalid_request_error"
        assert [type(error) for error in model.take_errors()] == [RefusedRequestError]
    assert len(model.steps) == 1


async def test_what_the_api_accepts_is_answered(model, anthropic_client):
    model.otherwise = say("Fine.")
    for changes in ACCEPTED:
        assert (await send(anthropic_client, changes)).content[0].text == "Fine."


async def test_a_request_with_no_key_is_held_to_the_same_rules(model):
    model.add(say("Fine."))
    async with aiohttp.request("POST", f"{model.url}/v1/messages", json={"model": "m", "messages": [HI]}) as response:
        assert response.status == 400
    assert [str(error) for error in model.take_errors()] == ["max_tokens: Field required"]


async def test_the_rules_can_be_turned_off():
    async with (
        ScriptedModel([say("Fine.")], strict=False) as model,
        anthropic.AsyncAnthropic(base_url=model.url, api_key="sk-dummy") as client,
    ):
        assert (await send(client, chat(user(result("a"))))).content[0].text == "Fine."
