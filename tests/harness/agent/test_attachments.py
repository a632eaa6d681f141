"""Images and files in a prompt, as an adapter gets them."""

import base64
from pathlib import Path

import pytest

from harness import from_ui_messages, limits
from harness.agent.messages import read_prompt
from harness.errors import CapabilityUnsupportedError, LimitError, SettingsError
from harness.protocol.attachments import in_order, text_of

PNG = b"\x89PNG\r\n\x1a\n\xfb\xff\xfe pixels"
ENCODED = base64.b64encode(PNG).decode()


def read(*parts):
    texts, attachments = read_prompt([{"role": "user", "content": list(parts)}], takes_attachments=True)
    return texts, [attachment.to_wire() for attachment in attachments]


def image(source, **fields):
    return {"type": "image", "image": source, **fields}


@pytest.mark.parametrize(
    "part",
    [
        image(PNG, mediaType="image/png"),
        image(bytearray(PNG)),
        image(ENCODED, mediaType="image/jpeg"),
        image(base64.encodebytes(PNG).decode()),
        image(base64.urlsafe_b64encode(PNG).decode().rstrip("=")),
        image(f"data:image/png;base64,{ENCODED}"),
        {"type": "file", "data": PNG, "mediaType": "image/*"},
        {"type": "file", "data": {"type": "data", "data": ENCODED}, "mediaType": "image"},
        {"type": "file", "data": {"type": "url", "url": f"data:;base64,{ENCODED}"}},
    ],
)
def test_each_form_of_an_image_gives_the_same_attachment(part):
    assert read(part) == ([], [{"mediaType": "image/png", "data": ENCODED, "position": 0}])


def test_a_chats_parts_keep_their_order_and_only_text_files_have_text():
    parts = [
        {"type": "file", "mediaType": "", "filename": "a.py", "url": "data:,%EF%BB%BFx%20%3D%20%C3%BC"},
        {"type": "text", "text": "Compare"},
        {"type": "file", "mediaType": "application/pdf", "url": "data:,%25PDF-1.4"},
        {"type": "text", "text": "please"},
    ]
    [message] = from_ui_messages([{"role": "user", "parts": parts}])
    texts, (source, pdf) = read(*message["content"])
    assert in_order(texts, [source, pdf]) == [source, "Compare", pdf, "please"]
    assert (source["filename"], source["mediaType"]) == ("a.py", "text/x-python")
    assert (text_of(source), text_of(pdf)) == ("x = ü", None)


@pytest.mark.parametrize(
    ("part", "error", "message"),
    [
        (image("https://example.com/a.png"), CapabilityUnsupportedError, "URL, which is never fetched"),
        (image(Path(__file__).as_uri()), CapabilityUnsupportedError, "URL, which is never fetched"),
        (image(Path(__file__)), CapabilityUnsupportedError, "path, which is never read"),
        (image(__file__), SettingsError, "not base64"),
        (image(None), SettingsError, "no content"),
        (image(b"", mediaType="image/png"), SettingsError, "empty image"),
        (image(b"words"), SettingsError, "mediaType of an image"),
        (image(b"words", mediaType="image/png\nx"), SettingsError, "needs a mediaType"),
        (image(PNG, filename=7), SettingsError, "filename"),
        ({"type": "reasoning", "text": "hm"}, CapabilityUnsupportedError, "not a 'reasoning' part"),
    ],
)
def test_a_part_that_cannot_be_sent_is_refused_with_its_cause(part, error, message):
    with pytest.raises(error, match=message):
        read(part)


def test_the_limits_count_all_attachments_together(monkeypatch):
    monkeypatch.setattr(limits, "ATTACHMENT_BYTES", 2 * len(PNG))
    assert len(read(image(PNG), image(ENCODED))[1]) == 2
    for parts in ([image(PNG)] * 3, [image(ENCODED)] * 3, [image("!" * 10_000)]):
        with pytest.raises(LimitError, match=f"limit of {2 * len(PNG)} bytes"):
            read(*parts)
    with pytest.raises(LimitError, match="at most 100 attachments"):
        read(*[{"type": "file", "data": b""}] * 101)
