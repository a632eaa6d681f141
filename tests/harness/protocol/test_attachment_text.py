"""Which attachments count as text."""

import base64

import pytest

from harness.protocol.attachments import text_of


@pytest.mark.parametrize(
    ("media_type", "content", "text"),
    [
        ("video/mp2t", b"let a = 1;", "let a = 1;"),  # a browser's word for a TypeScript file
        ("audio/x-mod", b"module a", "module a"),
        ("video/mp2t", b"G@\0\x10", None),
        ("video/mp4", b"ftyp", None),
    ],
)
def test_source_code_that_a_browser_takes_for_media_is_text(media_type, content, text):
    assert text_of({"mediaType": media_type, "data": base64.b64encode(content).decode(), "position": 0}) == text
