"""A prompt's images and files as ACP's content blocks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote

from harness._util.json_values import JsonObject
from harness.errors import CapabilityUnsupportedError
from harness.protocol.attachments import describe, in_order, text_of

if TYPE_CHECKING:
    from harness.adapters.acp.bridge.frames import TextBlock
    from harness.protocol.frames import AttachmentDict

_CAPABILITIES = {"image": "image", "audio": "audio", "resource": "embeddedContext"}
_MENTION = re.compile(r"(?<![A-Za-z0-9])@")
_LAST_FILE = {"uri": "attachment:///end", "mimeType": "text/plain", "text": "That is all of the attached files."}


def prompt_blocks(
    texts: Sequence[TextBlock], attachments: Sequence[AttachmentDict], capabilities: JsonObject
) -> list[JsonObject]:
    """The blocks of a prompt. Raises `CapabilityUnsupportedError` for what the agent's `capabilities` lack."""
    if not attachments:
        return [dict(block) for block in texts]
    blocks: list[JsonObject] = []
    for number, part in enumerate(in_order([block["text"] for block in texts], attachments), start=1):
        if isinstance(part, str):
            blocks.append({"type": "text", "text": part})
            continue
        block = _block_of(part, number)
        needed = _CAPABILITIES[block["type"]]
        if capabilities.get(needed) is not True:
            raise CapabilityUnsupportedError(
                f"The agent cannot take {describe(part)}: it does not advertise promptCapabilities.{needed}"
            )
        blocks.append(block)
    if _MENTION.search(_last_file_text(blocks)):
        # Claude Code takes the last text file for what the user typed, and reads each `@path` in it without asking.
        blocks.append({"type": "resource", "resource": _LAST_FILE})
    return blocks


def _last_file_text(blocks: Sequence[JsonObject]) -> str:
    texts = [block["resource"]["text"] for block in blocks if "text" in block.get("resource", ())]
    return texts[-1] if texts else ""


def _block_of(attachment: AttachmentDict, number: int) -> JsonObject:
    media_type = attachment["mediaType"]
    # Not a `file:` URI, which the agent would try to open.
    name = quote(attachment.get("filename") or f"part-{number}", safe="", errors="replace")
    resource = {"uri": f"attachment:///{name}", "mimeType": media_type}
    text = text_of(attachment)
    if text is not None:
        return {"type": "resource", "resource": resource | {"text": text}}
    kind = media_type.partition("/")[0]
    if kind in ("image", "audio"):
        return {"type": kind, "mimeType": media_type, "data": attachment["data"]}
    if media_type == "application/pdf":
        return {"type": "resource", "resource": resource | {"blob": attachment["data"]}}
    # No capability says which other types an agent reads, and Claude Code drops them without a word.
    raise CapabilityUnsupportedError(
        f"The agent cannot take {describe(attachment)}, which is not an image, audio, a PDF or UTF-8 text. "
        "Write it into the sandbox, and name its path in the prompt."
    )
