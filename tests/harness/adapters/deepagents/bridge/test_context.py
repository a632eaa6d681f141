"""What the model is sent of a long conversation."""

import json
import re
from pathlib import Path

import pytest

from harness import Tool
from harness.errors import TurnError
from mock_sandbox import call_tool, fail, say, shell, write_file

SMALL_MODEL = "claude-haiku-4-5"  # 200,000 tokens


def within_the_window(request):
    tokens = len(json.dumps(request.body)) // 4
    return fail(400, f"prompt is too long: {tokens} tokens > 200000 maximum") if tokens > 200_000 else say("Read.")


def giving(text):
    async def execute(input):
        return text

    return Tool(name="fetch", input_schema={"type": "object"}, execute=execute)


@pytest.mark.parametrize("model", [SMALL_MODEL, "claude-unheard-of"])
async def test_a_prompt_that_fits_arrives_whole_and_one_that_does_not_is_refused_and_forgotten(rig, model):
    rig.model.otherwise = within_the_window
    session = await rig.session(model=model)
    await session.generate("I am Ada.")
    with pytest.raises(TurnError, match=r"does not fit the model's context window.*> 200000 maximum"):
        await session.generate("word " * 200_000)
    await session.generate("Who am I?")
    said = [message.text for message in rig.model.requests[-1].messages[1:]]
    assert said == ["I am Ada.", "Read.", "Who am I?"]
    await session.generate(prompt := "word " * 150_000)
    assert rig.model.requests[-1].prompt.endswith(prompt)


async def test_long_results_arrive_whole_for_a_subagent_too_and_with_no_tool_to_read_files(rig):
    text = "word " * 50_000
    delegate = call_tool("task", description=text, subagent_type="general-purpose")
    steps = delegate, call_tool("fetch"), say(text.strip()), shell("printf %090000d 0"), say("Done.")
    await (await rig.session(*steps, tools=[giving(text)], inactive_tools=["read"])).generate("Go.")
    _, delegated, fetched, reported, printed = rig.model.requests
    assert delegated.prompt == fetched.tool_results[-1].text == text
    assert reported.tool_results[-1].text == text.strip()
    assert "0" * 90_000 in printed.tool_results[-1].text


@pytest.mark.parametrize("inactive", [[], ["read"]])
async def test_a_result_that_cannot_fit_is_kept_in_a_file_that_the_model_is_told_of(rig, inactive):
    rig.model.otherwise = within_the_window
    text = "a line\n" * 150_000
    session = await rig.session(call_tool("fetch"), tools=[giving(text)], model=SMALL_MODEL, inactive_tools=inactive)
    result = await session.generate("Go.")
    assert (result.text, result.tool_results[0].output) == ("Read.", text)
    [path] = re.findall(r"at this path: (\S+)", rig.model.requests[-1].tool_results[-1].text)
    assert Path(path).read_text() == text
    assert inactive or len(rig.model.requests) == 2
    assert (await session.generate("Go on.")).text == "Read."


async def test_the_arguments_of_old_calls_stay_whole(rig):
    rig.model.otherwise = say("Done.")
    session = await rig.session(write_file("a.txt", "word " * 1000), model="claude-unheard-of")
    for _ in range(13):
        await session.generate("Go.")
    [call] = rig.model.requests[-1].body["messages"][1]["content"]
    assert call["input"]["content"] == "word " * 1000
