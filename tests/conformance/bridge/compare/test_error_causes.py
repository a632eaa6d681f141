"""Errors in different words match only if they tell of the same cause."""

import pytest

from conformance.bridge.compare.error_causes import meaning

SAME = [
    ("Error: File '/workspace/src' not found", "Error: Cannot read '/workspace/src': Is a directory"),
    ("Error: String not found in file: 'a'", "Error: String not found in file: 'a'. Read it first."),
    ("Error: String 'a' has multiple occurrences (appears 3 times)", "Error: String 'a' appears 3 times in file."),
    ("Error: String 'a' has multiple occurrences (appears 2 times)", "Error: String 'a' appears 2 times in file."),
    ('Permission mode "allow-reads" is not supported', "This agent does not support the permission mode allow-reads"),
    ('Permission mode "allow-edits" is not supported', "This agent does not support the permission mode allow-edits"),
    ("The ACP agent does not advertise support for SSE MCP servers.", "The agent does not support sse MCP servers"),
    ('ACP authentication method "key" is not advertised', "the agent has no authentication method 'key'; it offers"),
    ("Connection error.", "The model at model.test cannot be reached"),
    ("ACP session initialization failed: the printer is on fire", "The printer caught fire"),
    ("ACP session initialization failed: out of paper", "There is no paper"),
]


def test_each_error_matches_its_counterpart_and_no_other():
    found = [[meaning(recorded).accepts(ours) for _, ours in SAME] for recorded, _ in SAME]
    assert found == [[row == column for column in range(len(SAME))] for row in range(len(SAME))]


@pytest.mark.parametrize("other", ["", "Error", "ACP session initialization failed: no", None, {"message": "x"}])
def test_no_error_matches_just_anything(other):
    assert [recorded for recorded, _ in SAME if meaning(recorded).accepts(other)] == []


@pytest.mark.parametrize(
    ("recorded", "ours"),
    [
        ("The request was rejected by the user", "request"),
        ("The process exited with code 3", "The process exited with code 0"),
        ("Error: File '/workspace/a.txt' not found", "Error: File '/workspace/other.txt' not found"),
    ],
)
def test_one_shared_word_or_another_figure_or_file_is_another_error(recorded, ours):
    assert not meaning(recorded).accepts(ours)
