import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.agent.paths import PathShortener, StreamedInput

PATHS = PathShortener("/w/d")


@pytest.mark.parametrize(
    ("given_text", "shown"),
    [
        ("/w/d/a.txt", "a.txt"),
        ("/w/d", "."),
        ("cd /w/d&& ls '/w/d' --out=/w/d/x\n/w/d/y", "cd .&& ls '.' --out=x\ny"),
        ("/w/d2/a /mnt/w/d/a file:///w/d/a /w/d.bak", "/w/d2/a /mnt/w/d/a file:///w/d/a /w/d.bak"),
        ("rm -rf /w/d/ /w/d//etc '/w/d/' /w/d/", "rm -rf ./ .//etc './' ./"),
        ("/w/d/w/d/a", "w/d/a"),
    ],
)
def test_only_whole_paths_are_shortened(given_text, shown):
    assert PATHS.shorten({"deep": [given_text, 1]}) == {"deep": [shown, 1]}


@given(st.lists(st.sampled_from(["/w/d", "/w", "/d", "/", " ", "\n", '"', "x", ";"])), st.sets(st.integers(0, 60)))
def test_a_streamed_input_is_shortened_like_a_whole_one(words, cuts):
    value = {"command": "".join(words)}
    whole, streamed = json.dumps(value), StreamedInput()
    edges = sorted({0, *cuts, len(whole) + 60})
    shown = [PATHS.shorten_piece(streamed, whole[a:b]) for a, b in pairwise(edges)]
    assert json.loads("".join(shown) + PATHS.shorten_piece(streamed, "", last=True)) == PATHS.shorten(value)
