"""Reads the `image` and `file` parts of a prompt. Their content must be in them: no URL or path is ever opened."""

import base64
import binascii
import mimetypes
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

from harness import limits
from harness.errors import CapabilityUnsupportedError, LimitError, SettingsError
from harness.protocol.settings import Attachment

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF-"),
}
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,127}/[\w.+-]{1,127}", re.ASCII)
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]{0,30}:")
_DATA_URL = re.compile(r"data:([^,]{0,1000}),", re.IGNORECASE)
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_NAME_CHARACTERS = 255
_ONLY_CONTENT = "give its content as bytes, base64 or a data URL"


class AttachmentReader:
    """Reads the attachments of one prompt, within the limits.

    Attributes:
        attachments: Those read so far.
    """

    def __init__(self) -> None:
        self.attachments: list[Attachment] = []
        self._bytes = 0

    def read(self, part: Mapping[str, Any], position: int) -> None:
        """Add a part that comes after `position` text parts.

        Raises:
            SettingsError: The part is malformed.
            CapabilityUnsupportedError: It names a URL or a path.
            LimitError: The prompt has too many attachments, or they are too large.
        """
        if len(self.attachments) >= limits.ATTACHMENTS:
            raise LimitError(f"A prompt takes at most {limits.ATTACHMENTS} attachments")
        subject = f"Attachment {len(self.attachments) + 1} of the prompt"
        filename = part.get("filename")
        if not (filename is None or (isinstance(filename, str) and len(filename) <= _NAME_CHARACTERS)):
            raise SettingsError(f"{subject} needs a filename that is a string of at most {_NAME_CHARACTERS} characters")
        content, url_type = self._content(_source_of(part), subject)
        self._bytes += len(content)
        self._check_size(0)
        declared = part.get("mediaType") or part.get("media_type") or part.get("mimeType") or url_type
        media_type = _media_type(content, declared, filename, subject)
        if part["type"] == "image" and not media_type.startswith("image/"):
            raise SettingsError(f"{subject} is an image part, and needs the mediaType of an image, not {media_type}")
        if not content and media_type.startswith("image/"):
            raise SettingsError(f"{subject} is an empty image")
        data = base64.b64encode(content).decode()
        self.attachments.append(Attachment(media_type=media_type, data=data, filename=filename, position=position))

    def _content(self, source: object, subject: str) -> tuple[bytes, str | None]:
        """Return the bytes, and the media type if a data URL has one."""
        if isinstance(source, bytes | bytearray | memoryview):
            self._check_size(memoryview(source).nbytes)
            return bytes(source), None
        if isinstance(source, os.PathLike):
            raise CapabilityUnsupportedError(f"{subject} is a path, which is never read; {_ONLY_CONTENT}")
        if not isinstance(source, str):
            raise SettingsError(f"{subject} has no content; {_ONLY_CONTENT}")
        self._check_size(len(source) // 3 - 1000)  # before decoding: no encoding takes more than 3 characters a byte
        if header := _DATA_URL.match(source):
            content = unquote_to_bytes(source[header.end() :].encode(errors="replace"))
            is_base64 = header[1].lower().endswith(";base64")
            return _from_base64(content, subject) if is_base64 else content, header[1].partition(";")[0]
        if _URL.match(source):
            raise CapabilityUnsupportedError(f"{subject} is a URL, which is never fetched; {_ONLY_CONTENT}")
        return _from_base64(source.encode(errors="replace"), subject), None

    def _check_size(self, more: int) -> None:
        if self._bytes + more > limits.ATTACHMENT_BYTES:
            raise LimitError(f"The prompt's attachments are over the limit of {limits.ATTACHMENT_BYTES} bytes in all")


def _source_of(part: Mapping[str, Any]) -> object:
    """The content of a part, in whichever of the AI SDK's shapes it has."""
    match part.get("image", part.get("data", part.get("url"))):
        case {"type": "text", "text": str(text)}:
            return text.encode(errors="replace")
        case {"type": "data", "data": source} | {"type": "url", "url": source}:
            return source
        case source:
            return source


def _from_base64(text: bytes, subject: str) -> bytes:
    digits = text.translate(_FROM_URL_SAFE, b" \t\r\n").rstrip(b"=")
    try:
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except binascii.Error:
        raise SettingsError(f"{subject} is not base64, and a path is never read; {_ONLY_CONTENT}") from None


def _media_type(content: bytes, declared: object, filename: str | None, subject: str) -> str:
    """A signature counts first: a model's API refuses a mislabelled image, in every later turn too."""
    for media_type, signature in _SIGNATURES.items():
        if signature.match(content):
            return media_type
    if not declared:
        return mimetypes.guess_type(filename or "")[0] or "application/octet-stream"
    essence = str(declared).partition(";")[0].strip().lower()
    if not _MEDIA_TYPE.fullmatch(essence):
        raise SettingsError(f"{subject} needs a mediaType such as image/png or text/plain, not {essence[:40]!r}")
    return essence
