"""Which requests take a step of a turn's script, and which are side calls."""

import pytest

from conformance.acp.live.model_router import ModelRouter
from conformance.acp.traffic import Traffic
from mock_sandbox import ModelRequest, say
from mock_sandbox.model.apis.openai_responses import OpenAIResponses

STEP = say("The step.")
SH, READ = ({"type": "function", "name": name} for name in ("sh", "read"))


def request(*said, **more):
    body = {"model": "m", "input": [{"role": "user", "content": text} for text in said], **more}
    return ModelRequest("openai-responses", "", {}, body, OpenAIResponses.read("", body))


def route(asked):
    router, traffic = ModelRouter(), Traffic()
    sample = request("Hi", instructions="You code.", tools=[SH, READ])
    router.add_script([STEP], traffic, sample)
    router.add_script([STEP], traffic, sample)
    return router.answer(asked), [entry.method for entry in traffic.entries]


@pytest.mark.parametrize(
    "asked",
    [request("(turn 2) Go on.", previous_response_id="resp_1"), request("(turn 2) Go", instructions="You code.")],
)
def test_a_request_that_leaves_out_the_tools_may_still_be_the_conversation(asked):
    assert route(asked) == (STEP, ["request", "reply"])


@pytest.mark.parametrize(
    ("asked", "purpose"),
    [
        (request("(turn 2) Go on.", instructions="Write a title for this chat."), "title"),
        (request("(turn 2) Go on.", instructions="You sum up."), "no tools"),
        (request("(turn 2) Go on.", "Sum that up.", instructions="You code."), "no tools"),
        (request("Are you there?"), "of no known turn"),
    ],
)
def test_a_side_call_takes_no_step_and_shows_in_the_traffic(asked, purpose):
    answer, notes = route(asked)
    assert (answer == STEP, notes) == (False, [f"side call ({purpose})", "reply to the side call"])


def test_a_helper_with_fewer_tools_takes_no_step_but_a_reminder_to_go_on_does():
    router, first = ModelRouter(), request("(turn 1) Go.", instructions="You code.", tools=[SH, READ])
    script = router.add_script([say("First."), STEP], Traffic(), first)
    router.answer(first)
    router.answer(request("(turn 1) Go.", "Save what you learned.", instructions="You keep notes.", tools=[READ]))
    assert script.requests == [first]
    assert router.answer(request("(turn 1) Go.", "Go on.", instructions="You code now.", tools=[SH, READ])) == STEP
