import json

import openai
import pytest

from mock_sandbox import fail, reply, say, shell, think, write_file

SCHEMA = {"type": "object", "properties": {"cmd": {"type": "string"}}, "required": ["cmd"]}
EXEC = {"name": "exec_command", "parameters": SCHEMA}
CHAT = {"model": "m", "messages": [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Hi"}]}


@pytest.fixture
async def client(model):
    async with openai.AsyncOpenAI(base_url=f"{model.url}/v1", api_key="sk-dummy", max_retries=0) as client:
        yield client


@pytest.fixture(params=["streamed", "whole"])
def chat(request, client):
    async def streamed(**body):
        async with client.chat.completions.stream(**body, stream_options={"include_usage": True}) as stream:
            return await stream.get_final_completion()

    return streamed if request.param == "streamed" else client.chat.completions.create


@pytest.fixture(params=["streamed", "whole"])
def respond(request, client):
    async def streamed(**body):
        async with client.responses.stream(**body) as stream:
            return await stream.get_final_response()

    return streamed if request.param == "streamed" else client.responses.create


async def test_chat_carries_text_calls_and_usage(model, chat):
    model.add(think("Hm."), reply(say("A", "B"), shell("ls"), shell("pwd")))
    completion = await chat(**CHAT, tools=[{"type": "function", "function": EXEC | {"strict": True}}])
    [choice] = completion.choices
    assert (choice.message.content, choice.message.reasoning_content) == ("AB", "Hm.")
    assert [json.loads(call.function.arguments) for call in choice.message.tool_calls] == [
        {"cmd": "ls"},
        {"cmd": "pwd"},
    ]
    assert (choice.finish_reason, completion.usage.total_tokens) == ("tool_calls", 110)
    assert (model.requests[0].system, model.requests[0].prompt) == ("Be brief.", "Hi")


async def test_responses_carries_reasoning_text_and_both_kinds_of_call(model, respond):
    model.add(think("Hm", "."), reply(say("A", "B"), shell("ls"), write_file("a.txt", "x\n")))
    tools = [{"type": "function", **EXEC}, {"type": "custom", "name": "apply_patch"}]
    response = await respond(model="m", input="Hi", tools=tools)
    reasoning, _, call, patch = response.output
    assert (reasoning.summary[0].text, response.output_text) == ("Hm.", "AB")
    assert (call.name, json.loads(call.arguments)) == ("exec_command", {"cmd": "ls"})
    assert patch.input == "*** Begin Patch\n*** Add File: a.txt\n+x\n*** End Patch\n"
    assert response.usage.output_tokens == 10


async def test_every_responses_event_fits_the_clients_types(model, client):
    model.add(reply(think("Hm."), say("A"), shell("ls"), stop="max_tokens"))
    stream = await client.responses.create(model="m", input="Hi", tools=[{"type": "function", **EXEC}], stream=True)
    events = [type(event).model_validate(event.to_dict()) async for event in stream]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].response.incomplete_details.reason == "max_output_tokens"


async def test_tool_results_reach_the_journal(model, client):
    model.add(say("ok"), say("ok"))
    function = {"name": "lookup", "arguments": "{}"}
    item = {"type": "function_call", "call_id": "c", **function}
    await client.responses.create(
        model="m", input=[item, {"type": "function_call_output", "call_id": "c", "output": "7"}]
    )
    call = {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]}
    await client.chat.completions.create(
        model="m", messages=[call, {"role": "tool", "tool_call_id": "c", "content": "7"}]
    )
    assert [(r.tool_results[0].call_id, r.tool_results[0].text) for r in model.requests] == [("c", "7")] * 2


async def test_a_compaction_holds_the_steps_text_and_shows_in_the_journal(model, client):
    model.add(say("So ", "far."), say("ok"))
    response = await client.responses.create(model="m", input=[{"type": "compaction_trigger"}])
    await client.responses.create(model="m", input=[response.output[-1].to_dict()])
    assert (response.output[-1].type, model.requests[-1].text) == ("compaction", "So far.")


async def test_failure_has_the_apis_shape(model, respond):
    model.add(fail(401, "Who?"))
    with pytest.raises(openai.AuthenticationError) as caught:
        await respond(model="m", input="Hi")
    assert caught.value.body["message"] == "Who?"
