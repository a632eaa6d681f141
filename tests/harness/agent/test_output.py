"""Structured output."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel

from harness import Output, OutputError, SettingsError
from tests.support.scripted import agent_for, drain, gated, reply, step, text


class City(BaseModel):
    name: str
    people: int


@pytest.mark.parametrize(
    ("schema", "said", "value"),
    [
        (City, '{"name": "Oslo", "people": 7}', City(name="Oslo", people=7)),
        ({"type": "object", "required": ["a"]}, '{"a": 1}', {"a": 1}),
        ({"type": "json", "schema": {"type": "object", "required": ["a"]}}, '{"a": 1}', {"a": 1}),
        (list[int], '{"elements": [1, 2]}', [1, 2]),
        (Literal["yes", "no"], '{"result": "no"}', "no"),
    ],
)
async def test_the_last_steps_text_is_the_output(tmp_path, schema, said, value):
    agent = agent_for(tmp_path, [*text("Thinking."), step(), *reply(said)], output=Output(schema, name="answer"))
    async with agent.create_session() as session:
        assert (await session.generate("go")).output == value
    asked = agent.harness.bridge.sent("start")[0][1].response_format
    assert (asked["type"], asked["name"], asked["schema"]["type"], len(asked)) == ("json", "answer", "object", 3)


@pytest.mark.parametrize(
    ("script", "cause"),
    [(reply("Sorry."), "not JSON"), (reply('{"name": "x"}'), "people: Field required"), (gated("a"), "not finished")],
)
async def test_a_text_that_does_not_fit_is_an_error_that_keeps_the_text(tmp_path, script, cause):
    async with agent_for(tmp_path, script, output=City).create_session() as session:
        done = await session.generate("go")
    with pytest.raises(OutputError, match=cause) as raised:
        _ = done.output
    assert raised.value.text == done.text


async def test_partial_values_grow(tmp_path):
    script = [*text("Let me see."), step(), *reply('{"na', 'me": "Os', 'lo",', ' "people": 7}')]
    async with agent_for(tmp_path, script, output=City).create_session() as session:
        stream = session.stream("go")
        values = await drain(stream.partial_output_stream)
    assert values == [{}, {"name": "Os"}, {"name": "Oslo"}, {"name": "Oslo", "people": 7}]
    assert (await stream.result()).output.people == 7


async def test_a_long_output_is_not_parsed_again_for_each_delta(tmp_path):
    said = json.dumps({"name": "x" * 100_000, "people": 1})
    script = reply(*(said[at : at + 50] for at in range(0, len(said), 50)))
    async with agent_for(tmp_path, script, output=City).create_session() as session:
        values = await drain(session.stream("go").partial_output_stream)
    assert (len(values) < 200, values[-1]) == (True, json.loads(said))


async def test_elements_come_whole(tmp_path):
    said = json.dumps({"elements": [{"name": "a", "people": 10}, {"name": "b", "people": 20}]})
    async with agent_for(tmp_path, reply(*said), output=list[City]).create_session() as session:
        assert await drain(session.stream("go").element_stream) == [
            City(name="a", people=10),
            City(name="b", people=20),
        ]


async def test_output_views_need_an_output(tmp_path):
    async with agent_for(tmp_path, reply("1")).create_session() as session:
        stream = session.stream("go")
        done = await stream.result()
    for read in (lambda: stream.partial_output_stream, lambda: stream.element_stream, lambda: done.output):
        with pytest.raises(SettingsError, match="output="):
            read()


async def test_the_output_survives_a_cut_after_the_last_step(tmp_path):
    agent = agent_for(tmp_path, reply('{"elements": [1]}'), output=list[int])
    session = await agent.create_session()
    async for part in session.stream("go"):
        if part.type == "finish-step":
            break
    state = await session.suspend_turn()
    async with agent.create_session(session_id=session.id, continue_from=state) as session:
        assert (await session.continue_generate()).output == [1]
