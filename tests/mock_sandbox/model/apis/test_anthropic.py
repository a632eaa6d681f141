import asyncio

import anthropic
import pytest

from mock_sandbox import ScriptedModel, call_tool, drop, fail, hold, replay, reply, say, shell, think

BASH = {"name": "Bash", "input_schema": {"type": "object", "properties": {"command": {"type": "string"}}}}
ASK = {"model": "m", "max_tokens": 100, "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture
async def client(model):
    async with anthropic.AsyncAnthropic(base_url=model.url, api_key="sk-dummy", max_retries=0) as client:
        yield client


async def streamed(client, **request):
    async with client.messages.stream(**request) as stream:
        return await stream.get_final_message()


async def whole(client, **request):
    return await client.messages.create(**request)


@pytest.mark.parametrize("send", [streamed, whole])
async def test_client_reads_thinking_text_and_parallel_calls(model, client, send):
    model.add(think("Hm", "m."), reply(say("Zoë ", "🙂"), shell("ls"), call_tool("lookup", name="x"), output_tokens=7))
    message = await send(client, **ASK, tools=[BASH])
    anthropic.types.Message.model_validate(message.to_dict())
    thought, text, first, second = message.content
    assert (thought.thinking, text.text) == ("Hmm.", "Zoë 🙂")
    assert (first.name, first.input, second.name, second.input) == ("Bash", {"command": "ls"}, "lookup", {"name": "x"})
    assert (message.stop_reason, message.usage.input_tokens, message.usage.output_tokens) == ("tool_use", 100, 7)
    assert [call.id for call in model.requests[0].calls] == [first.id, second.id]


async def test_journal_has_the_conversation_and_keeps_keys_out_of_repr(model, client):
    model.add(lambda request: say(request.tool_results[0].text.upper()))
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "nope", "is_error": True}
    call = {"type": "tool_use", "id": "t1", "name": "lookup", "input": {}}
    messages = [*ASK["messages"], {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    message = await whole(client, **ASK | {"messages": messages}, system="Be brief.")
    [request] = model.requests
    assert message.content[0].text == "NOPE"
    assert (request.system, request.prompt, request.tool_results[0].is_error) == ("Be brief.", "Hi", True)
    assert request.api_key == "sk-dummy"
    assert "sk-dummy" not in repr(request)


async def test_held_stream_goes_on_when_released(model, client):
    model.add(reply(held := hold("Wait"), say("ed.")))
    async with client.messages.stream(**ASK) as stream:
        assert await anext(stream.text_stream) == "Wait"
        request = await held.reached()
        assert not request.finished.is_set()
        held.release()
        assert await stream.get_final_text() == "Waited."
    await request.finished.wait()
    assert not request.closed_by_client


async def test_journal_notes_a_client_that_leaves(model, client):
    model.add(held := hold("Wait"))
    async with client.messages.stream(**ASK):
        request = await held.reached()
    await request.finished.wait()
    assert request.closed_by_client


async def test_server_closes_while_it_holds_a_stream():
    async with ScriptedModel([held := hold()]) as model:
        client = anthropic.AsyncAnthropic(base_url=model.url, api_key="k", max_retries=0)
        call = asyncio.create_task(whole(client, **ASK))
        request = await held.reached()
    with pytest.raises(anthropic.APIConnectionError):
        await call
    await client.close()
    assert not request.closed_by_client


async def test_failure_has_the_apis_shape(model, client):
    model.add(fail(429, "Slow down."))
    with pytest.raises(anthropic.RateLimitError) as caught:
        await streamed(client, **ASK)
    assert caught.value.body["error"] == {"type": "rate_limit_error", "message": "Slow down."}


async def test_dropped_connection_is_not_a_clean_end(model, client):
    model.add(reply(say("Half"), drop()))
    with pytest.raises(Exception, match=r"incomplete chunked read|Connection error"):
        await streamed(client, **ASK)
    assert not model.requests[0].closed_by_client


async def test_recorded_events_are_replayed_as_they_are(model, client):
    data = {"type": "content_block_delta", "index": 4, "delta": {"type": "text_delta", "text": "x"}}
    model.add(replay([{"event": data["type"], "data": data}]))
    assert [item.to_dict() async for item in await whole(client, **ASK, stream=True)] == [data]


async def test_running_out_of_script_is_a_clear_error(model, client):
    with pytest.raises(anthropic.BadRequestError, match="script ran out: it has no step for request 1"):
        await whole(client, **ASK)
    assert "ran out" in str(model.errors[0])


async def test_a_request_can_be_awaited_and_otherwise_answers_every_time(model, client):
    model.otherwise = say("Again.")
    second = asyncio.create_task(model.wait_for_request(lambda request: request.model == "n"))
    answers = [await whole(client, **ASK | {"model": name}) for name in "mn"]
    assert [answer.content[0].text for answer in answers] == ["Again."] * 2
    assert await second is model.requests[1]
