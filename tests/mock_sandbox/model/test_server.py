import json

import aiohttp
import pytest

from harness.errors import SettingsError
from mock_sandbox import ScriptedModel, say

TOOLS = [{"type": "function", "name": "bash"}]


async def post(model, body, path="/v1/responses"):
    data = body if isinstance(body, bytes) else json.dumps({"model": "m", **body}).encode()
    async with aiohttp.request("POST", model.url + path, data=aiohttp.BytesPayload(data)) as response:
        return response.status, await response.json()


async def answer(model, **body):
    _, response = await post(model, body)
    return response["output"][0]["content"][0]["text"]


def output(**properties):
    return {"format": {"type": "json_schema", "schema": {"properties": properties, "required": list(properties)}}}


@pytest.mark.parametrize(
    ("body", "purpose", "expected"),
    [
        ({"input": "Hi", "instructions": "You are a title generator for a thread."}, "title", "Scripted session"),
        (
            {
                "input": "Generate a short title for a conversation.",
                "tools": TOOLS,
                "text": output(title={"type": "string"}),
            },
            "title",
            '{"title":"scripted"}',
        ),
        (
            {"input": "ls", "tools": TOOLS, "text": output(outcome={"enum": ["deny", "allow"]})},
            "approval-review",
            '{"outcome":"allow"}',
        ),
        ({"input": "[SUGGESTION MODE: Say what comes next.]", "tools": TOOLS}, "suggestion", "Scripted session"),
        ({"input": "Hi", "text": output(complexity_score={"type": "INTEGER"})}, "routing", '{"complexity_score":1}'),
    ],
)
async def test_side_call_is_answered_without_using_the_script(model, body, purpose, expected):
    model.add(say("Main."))
    assert await answer(model, **body) == expected
    assert ([request.side_call for request in model.side_requests], len(model.steps)) == ([purpose], 1)


async def test_a_helper_prompt_without_tools_is_a_side_call_once_the_agent_has_shown_tools(model):
    model.add(say("One."), say("Two."))
    assert await answer(model, input="Hi", instructions="You code.", tools=TOOLS) == "One."
    assert await answer(model, input="Hi", instructions="Label the topic.") != "Two."
    assert await answer(model, input="Hi", instructions="You code.") == "Two."


@pytest.mark.parametrize(
    "body",
    [
        {"input": "Hi", "instructions": "You chat."},
        {"input": "Write a title for my novel."},
        {"input": "Generate a title for this conversation.", "tools": TOOLS},
        {"input": "Name a book.", "tools": TOOLS, "text": output(title={"type": "string"})},
    ],
)
async def test_a_users_own_request_is_no_side_call(model, body):
    model.add(say("Main."))
    assert await answer(model, **body) == "Main."


@pytest.mark.parametrize("data", [b"", b"{", b"[]", b'{"model": "m"}', b'{"model": "m", "input": [1]}', b"[" * 9999])
async def test_a_bad_request_is_refused_and_uses_no_step(model, data):
    model.add(say("Main."))
    status, body = await post(model, data)
    assert (status, "not a valid openai-responses request" in body["error"]["message"]) == (400, True)
    assert await answer(model, input="x" * 3_000_000) == "Main."


async def test_an_unknown_path_is_named(model):
    status, body = await post(model, {}, "/v1/embeddings")
    assert (status, body["error"]["message"]) == (404, "The scripted model has no POST /v1/embeddings.")


async def test_a_step_that_raises_is_reported_to_client_and_test(model):
    model.add(lambda request: 1 / 0)
    status, body = await post(model, {"input": "Hi"})
    assert (status, body["error"]["message"]) == (400, "Scripted model: division by zero")
    assert isinstance(model.errors[0], ZeroDivisionError)


def test_a_script_of_strings_is_refused():
    with pytest.raises(SettingsError, match=r"such as say\(...\), not str"):
        ScriptedModel(["Hello"])


async def test_a_port_in_use_is_named(model):
    port = int(model.url.rpartition(":")[2])
    with pytest.raises(SettingsError, match=f"cannot listen on port {port}"):
        await ScriptedModel(port=port).__aenter__()


def only_tool(name, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return [{"type": "function", "name": name, "parameters": schema}]


@pytest.mark.parametrize(
    ("tools", "purpose", "arguments"),
    [
        (only_tool("respond_in_schema", shouldBlock={"type": "boolean"}), "approval-review", {"shouldBlock": False}),
        (only_tool("respond_in_schema", outcome={"enum": ["won", "lost"]}), "classifier", {"outcome": "won"}),
        (only_tool("label", topic={"type": "string"}), "classifier", {"topic": "scripted"}),
    ],
)
async def test_a_classifier_gets_a_call_of_its_answer_tool(model, tools, purpose, arguments):
    model.add(say("One."), say("Two."))
    main = {"input": "Hi", "instructions": "You code.", "tools": [*TOOLS, *only_tool("read")]}
    assert await answer(model, **main) == "One."
    _, response = await post(
        model, {"input": "ls", "instructions": "Judge.", "tools": tools, "tool_choice": "required"}
    )
    [call] = response["output"]
    assert (call["name"], json.loads(call["arguments"])) == (tools[0]["name"], arguments)
    assert [request.side_call for request in model.side_requests] == [purpose]
    assert await answer(model, input="Hi", instructions="You code.") == "Two."


@pytest.mark.parametrize("then", [{"instructions": "You search."}, {"tool_choice": "required"}])
async def test_a_subagent_or_an_output_with_one_tool_is_no_side_call(model, then):
    model.add(say("One."), say("Two."))
    main = {"input": "Hi", "instructions": "You code.", "tools": [*TOOLS, *only_tool("read")]}
    assert await answer(model, **main) == "One."
    assert await answer(model, **main | {"tools": only_tool("report")} | then) == "Two."
