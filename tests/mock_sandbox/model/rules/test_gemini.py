import aiohttp
import pytest
from google import genai

from mock_sandbox import call_tool, reply, say

HI = {"role": "user", "parts": [{"text": "Hi"}]}
CALL = {"function_call": {"name": "f", "args": {}}}
RESPONSE = {"function_response": {"name": "f", "response": {"output": "7"}}}


def turn(role, *parts):
    return {"role": role, "parts": list(parts)}


REFUSED = [
    ([HI, turn("model"), HI], [], r"contents\[1\].parts: contents.parts must not be empty"),
    ([turn("user", {})], [], "must have one initialized field"),
    ([turn("assistant", {"text": "Hi"})], [], "use a valid role"),
    ([HI, turn("model", CALL), HI], [], "number of function response parts"),
    ([HI, turn("model", CALL, CALL), turn("user", RESPONSE)], [], "number of function response parts"),
    ([HI, turn("user", RESPONSE)], [], "function response turn comes immediately after"),
    ([turn("model", CALL), turn("user", RESPONSE)], [], "function call turn comes immediately after"),
    ([HI, turn("model", CALL), turn("user", {"function_response": {"name": ""}})], [], "Name cannot be empty"),
    ([HI], ["1st"], "Invalid function name"),
    ([HI], ["a.b:c", "a.b:c"], "Duplicate function declaration found: a.b:c"),
]


@pytest.fixture
async def client(model):
    async with genai.Client(api_key="dummy", vertexai=False, http_options={"base_url": model.url}).aio as client:
        yield client


async def test_what_the_api_refuses_is_refused(model, client):
    model.otherwise = say("Fine.")
    for contents, names, message in REFUSED:
        config = {"tools": [{"function_declarations": [{"name": name}]} for name in names]}
        with pytest.raises(genai.errors.ClientError, match=message) as caught:
            await client.models.generate_content(model="g", contents=contents, config=config)
        assert (caught.value.code, caught.value.status) == (400, "INVALID_ARGUMENT")


async def test_the_history_of_a_streamed_chat_is_accepted(model, client):
    model.add(reply(say("A", "B"), call_tool("f"), call_tool("f")), say("Fine."))
    chat = client.chats.create(model="g")
    async for _ in await chat.send_message_stream("Hi"):
        pass
    assert (await chat.send_message([genai.types.Part(**RESPONSE)] * 2)).text == "Fine."


async def test_lone_objects_and_snake_case_are_accepted(model):
    model.add(say("Fine."))
    body = {"system_instruction": {"parts": {"text": "Be brief."}}, "contents": {"parts": {"text": "Hi"}}}
    async with aiohttp.request("POST", f"{model.url}/v1beta/models/g:generateContent", json=body) as response:
        assert response.status == 200
    assert (model.requests[0].system, model.requests[0].prompt) == ("Be brief.", "Hi")
