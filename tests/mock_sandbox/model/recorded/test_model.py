"""The official clients, through a recording and a replay."""

import anthropic
import openai
import pytest
from google import genai

from harness.errors import SettingsError
from mock_sandbox import CassetteMismatchError, RecordedModel, reply, say, think
from tests.support.cassettes import DOCKER, PROCESS, ask, post, recording, request


async def anthropic_text(url, prompt, stream):
    async with anthropic.AsyncAnthropic(base_url=url, api_key="k") as client:
        if not stream:
            return (await client.messages.create(**request(prompt))).content[-1].text
        async with client.messages.stream(**request(prompt)) as events:
            return await events.get_final_text()


async def responses_text(url, prompt, stream):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k") as client:
        answer = await client.responses.create(model="m", input=prompt, stream=stream)
        if not stream:
            return answer.output_text
        events = [event async for event in answer]
        text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
        assert events[-1].response.output_text == text
        return text


async def chat_text(url, prompt, stream):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k") as client:
        answer = await client.chat.completions.create(**request(prompt), stream=stream)
        if not stream:
            return answer.choices[0].message.content
        return "".join([chunk.choices[0].delta.content or "" async for chunk in answer])


async def gemini_text(url, prompt, stream):
    async with genai.Client(api_key="k", http_options={"base_url": url}).aio as client:
        if not stream:
            return (await client.models.generate_content(model="m", contents=prompt)).text
        chunks = await client.models.generate_content_stream(model="m", contents=prompt)
        return "".join([chunk.text or "" async for chunk in chunks])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client", [anthropic_text, responses_text, chat_text, gemini_text])
async def test_a_path_that_is_split_between_deltas_is_mapped(cassette, client, stream):
    answer = reply(think("Hm."), say("Grüße: ", DOCKER[:5], DOCKER[5:20], DOCKER[20:] + "/a", ".txt"))
    async with recording(cassette, answer) as model:
        assert await client(model.url, f"Look in {DOCKER}.", stream) == f"Grüße: {DOCKER}/a.txt"
    async with RecordedModel(cassette) as model:
        assert await client(model.url, f"Look in {PROCESS}.", stream) == f"Grüße: {PROCESS}/a.txt"
        assert [each.prompt for each in model.requests] == [f"Look in {PROCESS}."]


async def test_the_blocks_own_exception_is_raised_with_the_mismatch_as_a_note(cassette):
    async with recording(cassette, say("Hi.")) as model:
        await ask(model, request("One."))
    with pytest.raises(KeyError) as raised:
        async with RecordedModel(cassette) as model:
            assert await ask(model, request("Two.")) == 400
            raise KeyError("the app's own")
    [note] = raised.value.__notes__
    assert note.startswith("CassetteMismatchError: ") and note.endswith("- One.\n+ Two.")


async def test_replies_that_an_exception_left_unused_are_not_mentioned(cassette):
    async with recording(cassette, say("Hi.")) as model:
        await ask(model, request("One."))
    with pytest.raises(KeyError) as raised:
        async with RecordedModel(cassette):
            raise KeyError
    assert not hasattr(raised.value, "__notes__")


async def test_a_request_that_cannot_be_read_is_not_passed_over(cassette):
    async with recording(cassette, say("Hi.")) as model:
        await ask(model, request("One."))
    with pytest.raises(CassetteMismatchError, match="cannot be read"):
        async with RecordedModel(cassette) as model:
            await ask(model, request("One."))
            assert (await post(model, {"model": "m"}))[0] == 400


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"record_from": "api.example.com"}, "must look like http"),
        ({"record_from": ""}, "must look like http"),
        ({"record_from": "http://127.0.0.1/?key=hush"}, "no login, query or fragment"),
        ({"ignore": ["a("]}, r"'a\(' cannot be ignored"),
    ],
)
def test_bad_settings_are_refused(cassette, settings, message):
    with pytest.raises(SettingsError, match=message) as raised:
        RecordedModel(cassette, **settings)
    assert "hush" not in str(raised.value)
