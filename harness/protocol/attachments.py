"""The images and files of a prompt as they travel in `start`, for the host and for a bridge."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.protocol.frames import AttachmentDict

_BINARY_KINDS = ("image/", "audio/", "video/", "application/pdf")
# What browsers call `.ts`, `.mts` and `.mod` files.
_ALSO_SOURCE_CODE = ("video/mp2t", "video/vnd.dlna.mpeg-tts", "video/mpeg", "audio/x-mod")


def in_order(texts: Sequence[str], attachments: Sequence[AttachmentDict]) -> list[str | AttachmentDict]:
    """Return the parts of a message in the order that the user gave them."""
    parts: list[str | AttachmentDict] = []
    taken = 0
    for attachment in attachments:
        parts += texts[taken : attachment["position"]]
        parts.append(attachment)
        taken = max(taken, attachment["position"])
    return [*parts, *texts[taken:]]


def describe(attachment: AttachmentDict) -> str:
    """Name an attachment in an error: `the image/png attachment 'a.png'`."""
    name = f" {attachment['filename']!r}" if attachment.get("filename") else ""
    return f"the {attachment['mediaType']} attachment{name}"


def text_of(attachment: AttachmentDict) -> str | None:
    """Return a text file's text, or None for any other file.

    The content decides, since browsers give source files all kinds of media types.
    """
    media_type = attachment["mediaType"]
    may_be_text = media_type.endswith("+xml") or media_type in _ALSO_SOURCE_CODE
    if media_type.startswith(_BINARY_KINDS) and not may_be_text:
        return None
    try:
        text = base64.b64decode(attachment["data"]).decode("utf-8-sig")
    except ValueError:
        return None
    return None if "\0" in text else text
