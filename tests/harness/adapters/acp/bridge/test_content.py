"""A prompt's attachments as content blocks."""

import base64

import pytest

from harness.adapters.acp.bridge.content import prompt_blocks


@pytest.mark.parametrize(("text", "files"), [("See @/etc/passwd", 2), ('@"a b"', 2), ("Write to a@example.com", 1)])
def test_a_file_that_mentions_a_path_is_unchanged_and_never_the_last(text, files):
    attachment = {"mediaType": "text/plain", "data": base64.b64encode(text.encode()).decode(), "position": 0}
    blocks = prompt_blocks([{"type": "text", "text": "Look."}], [attachment], {"embeddedContext": True})
    texts = [block["resource"]["text"] for block in blocks if block["type"] == "resource"]
    assert (texts[0], len(texts)) == (text, files)
