import pytest
from google import genai

from mock_sandbox import fail, reply, say, shell, think

SCHEMA = {"type": "OBJECT", "properties": {"command": {"type": "STRING"}, "wait": {"type": "BOOLEAN"}}}
SHELL = {"name": "run_shell_command", "parameters": SCHEMA | {"required": ["command", "wait"]}}
ASK = {"model": "g", "contents": "Hi", "config": {"tools": [{"function_declarations": [SHELL]}]}}


@pytest.fixture
async def models(model):
    async with genai.Client(api_key="dummy", vertexai=False, http_options={"base_url": model.url}).aio as client:
        yield client.models


async def test_client_reads_a_whole_response(model, models):
    model.add(think("Hm."), reply(say("A", "B"), shell("ls")))
    response = await models.generate_content(**ASK)
    thought, text, call = response.parts
    assert (thought.thought, thought.text, text.text) == (True, "Hm.", "AB")
    assert (call.function_call.name, call.function_call.args) == (SHELL["name"], {"command": "ls", "wait": False})
    assert (model.requests[0].model, model.requests[0].api_key, model.requests[0].prompt) == ("g", "dummy", "Hi")


async def test_client_reads_a_stream(model, models):
    model.add(reply(say("A", "B"), stop="max_tokens"))
    chunks = [chunk async for chunk in await models.generate_content_stream(**ASK)]
    assert [chunk.text for chunk in chunks[:-1]] == ["A", "B"]
    assert (chunks[-1].candidates[0].finish_reason, chunks[-1].usage_metadata.total_token_count) == ("MAX_TOKENS", 110)


async def test_failure_has_the_apis_shape(model, models):
    model.add(fail(403, "No."))
    with pytest.raises(genai.errors.ClientError) as caught:
        await models.generate_content(**ASK)
    assert (caught.value.status, caught.value.message) == ("PERMISSION_DENIED", "No.")
