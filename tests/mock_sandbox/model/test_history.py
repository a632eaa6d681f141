import anthropic
import openai
import pytest

from mock_sandbox import ModelRequest, ScriptedModel, drop, reply, say, shell, think
from mock_sandbox.model.request import ModelConversation

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
BASH = {"type": "function", "name": "bash", "parameters": SCHEMA}


def shown(request):
    return [(message.role, message.text) for message in request.messages]


def in_thread(client, content, previous=None, **more):
    thread = {"type": "continue", "previous_message_id": previous} if previous else {"type": "create"}
    ask = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": content}], "thread": thread}
    return client.beta.messages.create(**ask | more)


async def test_a_response_brings_its_history_but_not_its_instructions(model, openai_client):
    model.add(think("Hm."), reply(say("I look."), shell("ls")), say("Done."), say("Yes."))
    create = openai_client.responses.create
    first = await create(model="m", input="Go.", instructions="Be brief.", tools=[BASH])
    with pytest.raises(openai.BadRequestError, match="No tool output found"):
        await create(model="m", input="Well?", previous_response_id=first.id)
    output = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "a.txt"}
    second = await create(model="m", input=[output], previous_response_id=first.id)
    await create(model="m", input="Sure?", previous_response_id=second.id)
    assert shown(model.requests[-1]) == [
        ("user", "Go."),
        ("assistant", "I look."),
        ("tool", "a.txt"),
        ("assistant", "Done."),
        ("user", "Sure?"),
    ]
    assert model.requests[-1].body["input"] == "Sure?"


async def test_a_response_that_is_not_stored_cannot_be_continued(model, openai_client):
    model.add(say("One."))
    first = await openai_client.responses.create(model="m", input="Go.", store=False)
    with pytest.raises(openai.BadRequestError) as caught:
        await openai_client.responses.create(model="m", input="And?", previous_response_id=first.id)
    assert (caught.value.code, caught.value.param) == ("previous_response_not_found", "previous_response_id")


async def test_conversations_that_differ_only_in_a_path_keep_their_own_history(model, openai_client):
    model.otherwise = say("Yes.")
    first = await openai_client.responses.create(model="m", input="Read /a")
    await openai_client.responses.create(model="m", input="Read /b")
    await openai_client.responses.create(model="m", previous_response_id=first.id)
    assert shown(model.requests[-1]) == [("user", "Read /a"), ("assistant", "Yes.")]


async def test_a_thread_keeps_its_system_prompt_and_tools(model, anthropic_client):
    model.add(say("Hello."), shell("ls"), say("Done."))
    tools = [{"name": "bash", "input_schema": SCHEMA}]
    first = await in_thread(anthropic_client, "Hi.", system="Be brief.", tools=tools)
    second = await in_thread(anthropic_client, "Go.", first.id)
    result = {"type": "tool_result", "tool_use_id": second.content[0].id, "content": "a.txt"}
    await in_thread(anthropic_client, [result], second.id)
    assert shown(model.requests[-1]) == [
        ("system", "Be brief."),
        ("user", "Hi."),
        ("assistant", "Hello."),
        ("user", "Go."),
        ("tool", "a.txt"),
    ]


async def test_a_thread_goes_on_once_from_each_response_and_with_the_same_model(model, anthropic_client):
    model.add(say("One."), drop(), say("Two."))
    first = await in_thread(anthropic_client, "Hi.")
    with pytest.raises(anthropic.types.ThreadNotFoundError):
        await in_thread(anthropic_client, "And?", "msg_unknown")
    with pytest.raises(anthropic.types.ThreadFingerprintMismatchError):
        await in_thread(anthropic_client, "And?", first.id, model="other")
    with pytest.raises(anthropic.APIConnectionError):
        await in_thread(anthropic_client, "And?", first.id)
    assert (await in_thread(anthropic_client, "And?", first.id)).content[0].text == "Two."
    with pytest.raises(anthropic.types.ThreadAlreadyContinuedError):
        await in_thread(anthropic_client, "And?", first.id)


async def test_threads_that_are_alike_can_each_go_on(model, anthropic_client):
    model.otherwise = say("Yes.")
    firsts = [await in_thread(anthropic_client, "Hi.") for _ in range(2)]
    for first, prompt in zip(firsts, "AB", strict=True):
        await in_thread(anthropic_client, prompt, first.id)
        assert model.requests[-1].text == f"Hi.\nYes.\n{prompt}"


CALL_AND_RESULT = {
    "anthropic": (
        "messages",
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "sh", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c"}]},
    ),
    "openai-chat": (
        "messages",
        {"role": "assistant", "tool_calls": [{"id": "c"}]},
        {"role": "tool", "tool_call_id": "c"},
    ),
    "openai-responses": (
        "input",
        {"type": "function_call", "call_id": "c"},
        {"type": "function_call_output", "call_id": "c"},
    ),
    "gemini": (
        "contents",
        {"role": "model", "parts": [{"functionCall": {"name": "sh"}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "sh"}}]},
    ),
}


@pytest.mark.parametrize("api", CALL_AND_RESULT)
def test_calls_and_results_are_paired_whatever_else_is_wrong_with_a_request(api):
    key, call, result = CALL_AND_RESULT[api]
    empty = {"role": "user", "content": "", "parts": []}

    def is_refused(*history):
        request = ModelRequest(api, "", {}, {key: [empty, *history, empty]}, ModelConversation("", False, (), ()))
        return bool(ScriptedModel().unpaired_calls(request))

    assert (is_refused(call, result), is_refused(call), is_refused(result)) == (False, True, True)
