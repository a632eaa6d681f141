import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mock_sandbox.model.recorded.response import RecordedEvent, RecordedResponse, read_events
from mock_sandbox.model.recorded.variables import Kind, VariableFinder
from tests.support.cassettes import DOCKER


def shout(text):
    return [(*found.span(), "XYZ") for found in re.finditer("ab+", text)]


def anthropic(index, text):
    return {"type": "content_block_delta", "index": index, "delta": {"partial_json": text}}


def responses(index, text):
    return {"type": "response.function_call_arguments.delta", "output_index": index, "delta": text}


def chat(index, text):
    return {"choices": [{"index": 0, "delta": {"tool_calls": [{"index": index, "function": {"arguments": text}}]}}]}


@pytest.mark.parametrize("delta", [anthropic, responses, chat])
def test_the_inputs_of_two_tool_calls_are_edited_each_on_its_own(delta):
    def stream(*deltas):
        return RecordedResponse(events=[RecordedEvent(data=delta(*each)) for each in deltas])

    edited = stream((0, "-a"), (1, "b"), (0, "b"), (0, "b-")).edited(shout)
    assert edited.events == stream((0, "-XYZ"), (1, "b"), (0, ""), (0, "-")).events


@given(st.lists(st.text("ab-", max_size=4)))
def test_however_a_text_is_cut_it_is_edited_the_same(texts):
    edited = RecordedResponse(events=[RecordedEvent(data=responses(0, text)) for text in texts]).edited(shout)
    assert "".join(event.data["delta"] for event in edited.events) == re.sub("ab+", "XYZ", "".join(texts))


def test_events_are_read_with_any_line_end_and_without_comments_or_a_cut_one():
    events = read_events(': ping\n\nevent: a\r\ndata: {"b":\r\ndata: 1}\r\n\r\ndata:[DONE]\n\ndata: {"c"')
    assert b"".join(event.encode() for event in events) == b'event: a\ndata: {"b":1}\n\ndata: [DONE]\n\n'


def test_a_path_is_found_at_the_start_of_a_line_in_a_tools_json_input():
    [found] = VariableFinder().find(f'{{"command": "cd\\n{DOCKER}\\nls"}}')
    assert (found.kind, found.text) == (Kind.WORK_DIR, DOCKER)
