"""What must reach the model of a `start` frame, from our bridge and from another."""

from dataclasses import replace

import pytest

from conformance.bridge.compare.model_requests import model_request_faults
from conformance.bridge.transcript.files import BUNDLED, read_transcript
from conformance.bridge.transcript.format import Line
from conformance.bridge.transcript.model_traffic import UNRECORDED

RECORDING = read_transcript(BUNDLED / "deepagents/text.ndjson")
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
EITHER = [{"required": ["city"]}, {"required": ["zip"]}]


def verdicts(starts, requests):
    """Whether ours, and whether another bridge, passes with one request for each start."""
    lines = []
    for start, request in zip(starts, requests, strict=True):
        summary = {"tools": ["ls"], "messages": [{"role": "user", "content": "Hi."}], UNRECORDED: request}
        lines += [Line(2, "host>bridge", {"type": "start"} | start), Line(3, "bridge>model", summary)]
    transcript = replace(RECORDING, lines=lines)
    return [not any(model_request_faults(transcript, transcript, ours=ours)) for ours in (True, False)]


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ([{"type": "text", "text": "Base."}, {"type": "text", "text": "New.\n\nMore."}], [True, True]),
        ("Base.", [False, False]),
        ("Never do anything New.", [False, False]),
        ("Old.", [False, True]),
        ("Old.\nNew.", [False, True]),
    ],
)
def test_each_turn_has_its_own_instructions(second, expected):
    starts = [{"instructions": "Old."}, {"instructions": "New."}]
    assert verdicts(starts, [{"system": "Base.\n\nOld."}, {"system": second}]) == expected


@pytest.mark.parametrize(
    ("declared", "description", "offered", "expected"),
    [
        (SCHEMA, "Weather", SCHEMA, [True, True]),
        (SCHEMA, "", SCHEMA, [False, False]),
        (SCHEMA, "Weather", SCHEMA | {"additionalProperties": False}, [False, True]),
        (SCHEMA, "Weather", {"type": "object"}, [False, False]),
        (SCHEMA | {"anyOf": EITHER}, "Weather", SCHEMA, [False, True]),
    ],
)
def test_a_host_tool_is_offered_as_declared(declared, description, offered, expected):
    start = {"tools": [{"name": "weather", "description": "Weather", "inputSchema": declared}]}
    request = {"tools": [{"name": "weather", "description": description, "input_schema": offered}]}
    assert verdicts([start], [request]) == expected
