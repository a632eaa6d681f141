import pytest
from pydantic import BaseModel

from harness.errors import SettingsError, TurnError
from mock_sandbox import call_tool, drop, fail, hold, replay, reply, say, shell, think


class Person(BaseModel):
    name: str
    year: int


async def test_thinking_effort_headers_and_instructions_reach_the_model(rig):
    thinking = {"type": "enabled", "budget_tokens": 30_000, "display": "summarized"}
    settings = {"thinking": thinking, "effort": "low", "headers": {"X-Team": "blue"}, "instructions": "Be brief."}
    session = await rig.session(think("Hm."), shell("true"), say("Done."), model="claude-unheard-of", **settings)
    result = await session.generate("Go.")
    request = rig.model.requests[-1]
    assert (request.body["thinking"], request.body["output_config"]) == (thinking, {"effort": "low"})
    assert request.body["max_tokens"] > 30_000
    assert request.headers["x-team"] == "blue"
    assert "Be brief." in request.system
    assert result.steps[0].content[0].text == "Hm."
    sent_back = request.body["messages"][1]["content"][0]
    assert (sent_back["thinking"], bool(sent_back["signature"])) == ("Hm.", True)


async def test_a_blank_prompt_does_not_enter_the_conversation(rig):
    session = await rig.session(say("Hello."))
    with pytest.raises(SettingsError, match="blank"):
        await session.generate(" \n")
    assert (await session.generate("Hi.")).text == "Hello."
    assert len(rig.model.requests[-1].body["messages"]) == 1


async def test_the_model_and_instructions_can_change_between_turns(rig):
    changes = iter([("anthropic/claude-opus-4-6", "First."), (None, "Second."), ("anthropic:claude-haiku-4-5", None)])

    def prepare_call(call):
        call.model, call.instructions = next(changes)
        return call

    session = await rig.session(say("1"), say("2"), say("3"), prepare_call=prepare_call)
    for prompt in "abc":
        await session.generate(prompt)
    requests = rig.model.requests
    assert [request.model for request in requests] == ["claude-opus-4-6", "claude-opus-4-6", "claude-haiku-4-5"]
    assert [("First." in request.system, "Second." in request.system) for request in requests] == [
        (True, False),
        (False, True),
        (False, False),
    ]
    assert [message.text for message in requests[-1].messages if message.role != "system"] == list("a1b2c")


async def test_the_gateway_sees_the_creator_and_the_client_app(rig):
    auth = {"AI_GATEWAY_API_KEY": "gateway-key", "AI_GATEWAY_BASE_URL": f"{rig.model.url}/v1/"}
    await (await rig.session(say("Hi."), auth=auth, model="anthropic/claude-sonnet-4.6")).generate("Go.")
    [request] = rig.model.requests
    assert (request.path, request.model) == ("/v1/messages", "anthropic/claude-sonnet-4.6")
    assert request.headers["x-api-key"] == "gateway-key"
    assert request.headers["user-agent"] == request.headers["x-client-app"]
    assert request.headers["x-client-app"].startswith("ai-sdk/harness-deepagents/")


async def test_an_auth_token_is_sent_as_a_bearer(rig):
    auth = {"ANTHROPIC_AUTH_TOKEN": "token", "ANTHROPIC_BASE_URL": rig.model.url}
    await (await rig.session(say("Hi."), auth=auth)).generate("Go.")
    headers = rig.model.requests[0].headers
    assert (headers["authorization"], headers.get("x-api-key")) == ("Bearer token", None)


async def test_a_turn_without_a_credential_says_which_to_set(rig):
    session = await rig.session(auth={"ANTHROPIC_BASE_URL": "https://models.invalid"})
    with pytest.raises(TurnError, match="ANTHROPIC_API_KEY"):
        await session.generate("Go.")


@pytest.mark.parametrize(
    ("step", "cause"), [(fail(401, "bad key"), "401.*bad key"), (reply(say("Half"), drop()), "broke off")]
)
async def test_a_model_failure_fails_only_its_turn(rig, step, cause):
    session = await rig.session(step, fail(529), say("Back."))
    with pytest.raises(TurnError, match=cause):
        await session.generate("Go.")
    assert (await session.generate("Again.")).text == "Back."


async def test_a_history_that_is_too_long_is_summarised_out_of_sight(rig):
    rig.model.otherwise = say("Noted.")
    session = await rig.session(model="claude-unheard-of")
    for number in range(6):
        await session.generate(f"Fact {number}. " * 200)
    rig.model.add(fail(400, "prompt is too long"), say("The summary."), say("Answer."))
    stream = session.stream("And now?")
    assert [part.text async for part in stream if part.type == "text-delta"] == ["Answer."]
    assert "The summary." in rig.model.requests[-1].text
    assert (await stream.result()).usage.input_tokens == 200


@pytest.mark.parametrize(
    "first", [shell("true"), call_tool("task", description="Go.", subagent_type="general-purpose")]
)
async def test_the_recursion_limit_fails_a_turn_that_loops_even_in_a_subagent(rig, first):
    session = await rig.session(first, *[shell("true")] * 10, say("Inner."), say("Outer."), recursion_limit=10)
    with pytest.raises(TurnError, match="Recursion limit of 10"):
        await session.generate("Go.")
    assert len(rig.model.requests) <= 5


async def test_structured_output_is_kept_apart_from_prose(rig):
    session = await rig.session(reply(say("Here it is."), call_tool("Person", name="Ada", year=1843)), output=Person)
    result = await session.generate("Who?")
    assert result.output == Person(name="Ada", year=1843)
    assert [step.text for step in result.steps] == ["Here it is.", '{"name":"Ada","year":1843}']
    assert (result.finish_reason, result.usage.input_tokens) == ("stop", 100)
    assert rig.model.requests[0].body["tool_choice"] == {"type": "any"}


async def test_an_answer_that_misses_the_schema_is_sent_back(rig):
    steps = call_tool("extract-1", value=["one"]), call_tool("extract-1", value=[1])
    session = await rig.session(*steps, output={"type": "array", "items": {"type": "integer"}})
    assert (await session.generate("Count.")).output == [1]
    assert "$.value[0]" in rig.model.requests[1].tool_results[-1].text


async def test_text_arrives_while_the_reply_is_open_and_abort_closes_the_request(rig):
    session = await rig.session(hold("Early."))
    kinds = []
    async for part in session.stream("Go."):
        kinds.append(part.type)
        if part.type == "text-delta":
            session.abort()
    await rig.model.requests[0].finished.wait()
    assert (kinds[-1], rig.model.requests[0].closed_by_client) == ("abort", True)


def cut_off_after(*events):
    usage = {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 1}}
    return replay([{"event": event["type"], "data": event} for event in (*events, usage)])


async def test_an_empty_or_cut_off_reply_runs_nothing_and_leaves_a_history_that_the_api_takes(rig):
    call = {"type": "tool_use", "id": "cut", "name": "execute", "input": {}}
    piece = {"type": "input_json_delta", "partial_json": '{"command": "touch ran'}
    half_a_call = cut_off_after(
        {"type": "content_block_start", "index": 0, "content_block": call},
        {"type": "content_block_delta", "index": 0, "delta": piece},
    )
    session = await rig.session(cut_off_after(), half_a_call, say("Fine."))
    for prompt in ("One.", "Two."):
        result = await session.generate(prompt)
        assert (result.finish_reason, result.tool_calls) == ("length", [])
    await session.generate("Three.")
    request = rig.model.requests[-1]
    assert all(message["content"] for message in request.body["messages"])
    assert [(m.call_id, m.is_error) for m in request.messages if m.role == "tool"] == [("cut", True)]


def failing_inside(kind, *events):
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 7}}}
    error = {"type": "error", "error": {"type": kind, "message": "Not now."}}
    return replay([{"event": event["type"], "data": event} for event in (start, *events, error)])


HALF = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Half"}}


async def test_a_reply_that_fails_before_any_of_it_is_shown_is_tried_again(rig):
    delegate = call_tool("task", description="Go.", subagent_type="general-purpose")
    steps = failing_inside("overloaded_error"), delegate, failing_inside("api_error", HALF), say("Inner."), say("Done.")
    result = await (await rig.session(*steps)).generate("Go.")
    assert (result.text, result.tool_results[0].output, result.usage.input_tokens) == ("Done.", "Inner.", 300)


async def test_a_reply_is_not_tried_again_once_shown_or_if_the_request_is_at_fault(rig):
    session = await rig.session(failing_inside("overloaded_error", HALF), failing_inside("invalid_request_error"))
    for cause in ("overloaded_error", "invalid_request_error"):
        with pytest.raises(TurnError, match=cause):
            await session.generate("Go.")
    assert len(rig.model.requests) == 2


async def test_a_turn_that_names_no_model_keeps_the_last_one_after_a_restart(rig):
    session = await rig.session(say("Hi."), say("Again."), model="claude-haiku-4-5")
    await session.generate("Go.")
    resumed = await rig.open(rig.agent(), session_id=session.id, resume_from=await session.stop())
    await resumed.generate("Go.")
    assert [request.model for request in rig.model.requests] == ["claude-haiku-4-5"] * 2


async def test_citations_and_the_details_of_a_reply_reach_the_caller(rig):
    citation = {"type": "char_location", "cited_text": "Half", "document_index": 0}
    why = {"type": "refusal", "category": "cyber", "explanation": "No."}
    events = [
        {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 7, "service_tier": "priority"}}},
        HALF,
        {"type": "content_block_delta", "index": 0, "delta": {"type": "citations_delta", "citation": citation}},
        {"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": why, "stop_sequence": None}},
    ]
    session = await rig.session(replay([{"event": event["type"], "data": event} for event in events]), say("Hi."))
    result = await session.generate("Go.")
    cited = [{"type": "text", "text": "Half", "citations": [citation]}]
    details = {"anthropic": {"service_tier": "priority", "stop_details": why, "cited": cited}}
    assert result.provider_metadata == result.steps[0].provider_metadata == details
    await session.generate("Again.")
    assert rig.model.requests[-1].body["messages"][1]["content"] == cited
