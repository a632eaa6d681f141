import json

import pytest

from mock_sandbox import CassetteError, RecordedModel, say
from tests.support.cassettes import ask, recording, request

TOOLS = [{"name": "lookup", "description": "Says where an order is.", "input_schema": {"type": "object"}}]


async def converse(model, turns=2, name="Question"):
    history = []
    for number in range(turns):
        history.append(f"{name} {number}, Grüße\ud83d.")
        history.append(await ask(model, request(*history, system="Be brief.", tools=TOOLS)))
    return history[1::2]


@pytest.fixture
async def recorded(cassette):
    async with recording(cassette, say("One."), say("Two.")) as model:
        await converse(model)
    return cassette.read_text()


async def test_each_message_tool_and_instruction_is_stored_once(cassette):
    async with recording(cassette, *[say("Yes.")] * 20) as model:
        await converse(model, 10, "First")
        await converse(model, 10, "Second")
    text = cassette.read_text()
    assert [text.count(part) for part in ("First 0, Grüße", "Second 3", "Be brief.", "Says where")] == [1, 1, 1, 1]


async def test_a_setting_that_a_later_request_leaves_out_stays_out(cassette):
    bodies = request("Go.", system="Be brief."), request("Go.", "One.", "On.")
    async with recording(cassette, say("One."), say("Two.")) as model:
        assert [await ask(model, body) for body in bodies] == ["One.", "Two."]
    async with RecordedModel(cassette) as model:
        assert [await ask(model, body) for body in bodies] == ["One.", "Two."]


@pytest.mark.parametrize(("start", "line_end"), [("", "\r\n"), ("\ufeff", "\n"), ("\n", "\n\n")])
async def test_a_file_that_an_editor_saved_still_replays(cassette, recorded, start, line_end):
    cassette.write_bytes((start + recorded.replace("\n", line_end)).encode())
    async with RecordedModel(cassette) as model:
        assert await converse(model) == ["One.", "Two."]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "has version 2, and this harness-kit reads 1"),
        ('  "days"', '<<<<<<< HEAD\n  "days"', "is damaged .*line 3 column 1"),
        ('"status": 200', '"status": "fine"', "exchanges.0.response.status: Input should be a valid integer"),
        ('"status": 200,', "", "exchanges.0.response.status: it is missing"),
        ('"keptMessages"', '"keptMesages"', "exchanges.1: unknown key 'keptMesages'; did you mean 'keptMessages'"),
        ('"keptMessages": 1', '"keptMessages": 7', "exchanges.1.keptMessages: .* has only 1"),
        ('"extends": 1', '"extends": 2', "exchanges.1.extends: no earlier exchange has the number 2"),
        ('"number": 2', '"number": 1', "exchanges.1.number: 1 is used twice"),
        ('"Be brief."', "[" * 300 + "]" * 300, "nested deeper"),
    ],
)
async def test_a_damaged_or_newer_file_is_refused_with_the_place(cassette, recorded, old, new, message):
    cassette.write_text(recorded.replace(old, new, 1))
    with pytest.raises(CassetteError, match=message) as raised:
        async with RecordedModel(cassette):
            pytest.fail("It started.")
    assert str(cassette) in str(raised.value)


async def test_a_missing_file_says_how_to_record_it(cassette):
    with pytest.raises(CassetteError, match=r"no cassette .*run\.json.*--harness-record"):
        async with RecordedModel(cassette):
            pass


async def test_what_cannot_be_saved_is_refused_before_the_model_is_asked(tmp_path):
    (other := tmp_path / "package.json").write_text(json.dumps({"version": 1}))
    for path, message in (other, "is not a cassette"), (other / "a.json", "Cannot write"), (tmp_path, "Is a directory"):
        with pytest.raises(CassetteError, match=message):
            async with recording(path):
                pytest.fail("It started.")
    assert json.loads(other.read_text()) == {"version": 1}
