"""Whole turns through OpenAI's API."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from pydantic import BaseModel

from harness import Tool
from harness.errors import TurnError
from mock_sandbox import call_tool, drop, fail, hold, replay, reply, say, shell, think, write_file

MODEL = "openai:qwen3:8b"
DELEGATE = call_tool("task", description="Go.", subagent_type="general-purpose")


class Person(BaseModel):
    name: str


@pytest.fixture
def auth(rig):
    return {"OPENAI_BASE_URL": f"{rig.model.url}/v1"}


@pytest.fixture
def local(rig, auth):
    return partial(rig.session, auth=auth, model=MODEL)


def chunks(*deltas, finish="stop"):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
    return replay([{"data": {"choices": [choice]}} for choice in choices])


def command(arguments, **fields):
    return {"tool_calls": [{"function": {"name": "execute", "arguments": arguments}, **fields}]}


async def test_a_turn_has_reasoning_parallel_calls_text_and_usage(rig, local):
    schema = {"type": "object", "properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": {"title": "A"}}}

    async def execute(input):
        return "sunny"

    first = reply(think("Hm."), shell("echo one"), call_tool("weather"))
    settings = {"max_tokens": 99, "temperature": 0, "effort": "low", "headers": {"X-Team": "blue"}}
    tool = Tool(name="weather", input_schema=schema, execute=execute)
    result = await (await local(first, say("Do", "ne."), tools=[tool], **settings)).generate("Go.")
    assert (result.text, result.steps[0].content[0].text, result.finish_reason) == ("Done.", "Hm.", "stop")
    assert (result.usage.input_tokens, result.usage.output_tokens) == (200, 20)
    request = rig.model.requests[-1]
    body = request.body
    assert (request.path, request.model, request.headers["x-team"]) == ("/v1/chat/completions", "qwen3:8b", "blue")
    assert (body["max_tokens"], body["temperature"], body["reasoning_effort"]) == (99, 0, "low")
    assert body["tools"][0]["function"]["parameters"] == schema
    assert body["messages"][2]["reasoning_content"] == "Hm."
    assert [message["content"][:3] for message in body["messages"][3:]] == ["one", "sun"]
    assert isinstance(body["messages"][0]["content"], str)


async def test_the_same_numbers_reach_anthropics_api(rig):
    await (await rig.session(say("Hi."), max_tokens=99, temperature=0.5)).generate("Go.")
    body = rig.model.requests[0].body
    assert (body["max_tokens"], body["temperature"], "extra_body" in body) == (99, 0.5, False)


async def test_a_key_is_sent_as_a_bearer_and_commands_do_not_get_it(rig, local, auth):
    session = await local(shell("env"), say("Hi."), auth=auth | {"OPENAI_API_KEY": "dummy-openai-key"})
    result = await session.generate("Go.")
    assert rig.model.requests[0].headers["authorization"] == "Bearer dummy-openai-key"
    assert "OPENAI" not in result.tool_results[0].output


async def test_calls_with_no_id_or_one_id_each_run_once_and_malformed_ones_are_sent_back(rig, local):
    one, two = (json.dumps({"command": f"echo {word}"}) for word in ("one", "two"))
    same = chunks(command(one, id="call_0", index=0), command(two, id="call_0", index=0))
    steps = chunks(command(one), command(two)), same, same, chunks(command("{'command': 1")), say("Done.")
    result = await (await local(*steps)).generate("Go.")
    assert sorted(part.output[:3] for part in result.tool_results) == ["one"] * 3 + ["two"] * 3
    assert (result.text, result.steps[0].finish_reason) == ("Done.", "tool-calls")
    messages = rig.model.requests[-1].body["messages"]
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    assert len({call["id"] for call in calls}) == 7
    assert calls[-1]["function"]["arguments"] == "{}"
    assert "not a JSON object" in messages[-1]["content"]


async def test_a_call_that_is_cut_off_does_not_run_or_spoil_the_next_request(rig, local):
    session = await local(chunks(command('{"command": "touch r'), finish="length"), chunks(), say("Fine."))
    result = await session.generate("One.")
    assert (result.finish_reason, result.tool_calls) == ("length", [])
    await session.generate("Two.")
    await session.generate("Three.")
    _, _, called, _, asked = rig.model.requests[-1].body["messages"]
    assert (called["tool_calls"][0]["function"]["arguments"], asked["content"]) == ("{}", "Two.\n\nThree.")


async def test_structured_output_is_demanded_as_a_call(rig, local):
    result = await (await local(call_tool("Person", name="Ada"), output=Person)).generate("Who?")
    assert (result.output, rig.model.requests[0].body["tool_choice"]) == (Person(name="Ada"), "required")


async def test_a_subagents_call_waits_for_approval(local):
    session = await local(DELEGATE, shell("touch ran"), say("Inner."), say("Outer."), permission_mode="allow-edits")
    [request] = (await session.generate("Go.")).pending_approvals
    assert not Path(session.work_dir, "ran").exists()
    assert (await session.continue_generate(request.approve())).text == "Outer."
    assert Path(session.work_dir, "ran").exists()


async def test_abort_closes_the_request(rig, local):
    session = await local(hold("Early."))
    async for part in session.stream("Go."):
        if part.type == "text-delta":
            session.abort()
    await rig.model.requests[0].finished.wait()
    assert (part.type, rig.model.requests[0].closed_by_client) == ("abort", True)


async def test_a_failure_fails_only_its_turn(local):
    refused = replay([{"data": {"error": {"code": 400, "message": "No grammar."}}}])
    failures = {"401.*bad key": fail(401, "bad key"), "broke off": reply(say("Half"), drop()), "No grammar": refused}
    session = await local(*failures.values(), fail(503), say("Back."))
    for cause in failures:
        with pytest.raises(TurnError, match=cause):
            await session.generate("Go.")
    assert (await session.generate("Again.")).text == "Back."


async def test_a_wrong_url_is_explained_and_a_redirect_is_not_followed(rig, local):
    answers = [
        web.Response(status=404, text="404 page not found" + "<p>And more.</p>" * 3000),
        web.Response(text="<html>", content_type="text/html"),
    ]
    answers.append(web.Response(status=307, headers={"Location": f"{rig.model.url}/v1/chat/completions"}))

    async def answer(request):
        return answers.pop(0)

    app = web.Application()
    app.router.add_post("/chat/completions", answer)
    async with TestServer(app) as server:
        session = await local(auth={"OPENAI_BASE_URL": str(server.make_url(""))})
        for cause in ("404 page not found.*ends in /v1", "text/html.*ends in /v1", "307.*redirect is not followed"):
            with pytest.raises(TurnError, match=cause) as raised:
                await session.generate("Go.")
            assert len(str(raised.value)) < 1200
    assert not rig.model.requests


async def test_a_turn_without_a_url_or_key_says_which_to_set(rig):
    with pytest.raises(TurnError, match="OPENAI_BASE_URL or OPENAI_API_KEY"):
        await (await rig.session(model=MODEL)).generate("Go.")


async def test_a_resumed_session_keeps_its_model_and_conversation(rig, local, auth):
    session = await local(say("Hi."), say("Again."))
    await session.generate("plum")
    resumed = await rig.open(rig.agent(auth=auth), session_id=session.id, resume_from=await session.stop())
    await resumed.generate("Which word?")
    request = rig.model.requests[-1]
    assert (request.model, request.messages[1].text) == ("qwen3:8b", "plum")


async def test_the_api_can_change_between_turns(rig, local, auth):
    models = iter(["claude-haiku-4-5", MODEL, "claude-haiku-4-5"])

    def prepare_call(call):
        call.model = next(models)
        return call

    step = reply(think("Hm."), write_file("a.png", "x"))
    both = auth | {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": rig.model.url}
    look = reply(think("So."), call_tool("read_file", file_path="a.png"))
    session = await local(step, say("1"), look, say("2"), say("3"), auth=both, prepare_call=prepare_call)
    assert [(await session.generate(prompt)).text for prompt in "abc"] == ["1", "2", "3"]
    openai, anthropic = (request.body["messages"] for request in rig.model.requests[-2:])
    assert "Hm." not in str(openai)
    assert "An image or document" in openai[-1]["content"]
    assert [block["type"] for block in anthropic[5]["content"]] == ["tool_use"]
    assert anthropic[6]["content"][0]["tool_use_id"] == anthropic[5]["content"][0]["id"]


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_no_request_passes_the_context_window(rig, local, api):
    rig.model.otherwise = say("Noted.")
    start = local if api == "openai" else rig.session
    session = await start(shell("seq 5000"), context_window=8000, max_tokens=2000)
    for number in range(5):
        await session.generate(f"Fact {number}. " * 700)
    assert max(len(json.dumps(request.body)) // 4 for request in rig.model.requests) < 6300
    assert any(not request.tools for request in rig.model.requests)  # a summary


async def test_llama_cpps_refusal_of_a_long_prompt_is_understood(local):
    error = {"code": 400, "message": "the request exceeds the available context size", "n_ctx": 4096}
    session = await local(fail(400, body={"error": error}))
    with pytest.raises(TurnError, match=r"does not fit the model's context window.*4096"):
        await session.generate("Go.")


@pytest.mark.parametrize(("api", "other"), [("openai", "anthropic"), ("anthropic", "openai")])
def test_a_turn_imports_only_its_own_client_and_opens_no_connection_of_its_own(api, other):
    code = f"""
import os, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        os.abort()
sys.addaudithook(refuse)
from harness.adapters.deepagents.bridge import main, warmup
warmup.warm_up(["{api}"])
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", code], text=True, env={}).split()
    assert {api, other, f"langchain_{api}", f"langchain_{other}"} & set(modules) == {api, f"langchain_{api}"}
