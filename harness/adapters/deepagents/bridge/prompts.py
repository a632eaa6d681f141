"""A prompt, with its images and files, as the content of a LangChain message."""

from typing import Any

from langchain_core.messages import BaseMessage

from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge.frames import DeepAgentsStart
from harness.adapters.deepagents.bridge.model.chat_model import StreamedModel
from harness.adapters.deepagents.bridge.outcome import Content
from harness.errors import CapabilityUnsupportedError
from harness.protocol.attachments import describe, in_order, text_of
from harness.protocol.frames import AttachmentDict

_IMAGE_TYPES = ("image/gif", "image/jpeg", "image/png", "image/webp")
_PDF = "application/pdf"


def prompt_content(start: DeepAgentsStart, model: StreamedModel) -> Content:
    """The parts in the user's order. Raises `CapabilityUnsupportedError` for one that the model cannot take."""
    attachments = start.get("attachments")
    if not attachments:
        return codec.mend(start["prompt"])
    blocks: list[Any] = []
    for part in in_order(start.get("texts", [start["prompt"]]), attachments):
        if not isinstance(part, str):
            blocks.append(_block_of(part, model))
        elif part.strip():  # the API takes no blank text
            blocks.append({"type": "text", "text": codec.mend(part)})
    return blocks


def has_media(message: BaseMessage) -> bool:
    """Whether a prompt or a tool's result holds anything but text."""
    return not isinstance(message.content, str) and any(block["type"] != "text" for block in message.content_blocks)


def _block_of(attachment: AttachmentDict, model: StreamedModel) -> JsonObject:
    media_type = attachment["mediaType"]
    name = codec.mend(attachment.get("filename") or "")
    profile = model.profile or {}
    inline = {"base64": attachment["data"], "mime_type": media_type}
    if media_type in _IMAGE_TYPES and profile.get("image_inputs") is not False:
        return {"type": "image", **inline}
    if media_type == _PDF and profile.get("pdf_inputs") is not False:
        # OpenAI's API demands a `filename`, and Anthropic's takes a `title` of limited length.
        name = name or "document.pdf"
        return {"type": "file", **inline, "extras": {"filename": name, "title": name[:200]}}
    text = text_of(attachment)
    if text is not None:
        # As plain text, which every model takes.
        label = f" name={codec.dumps_text(name)}" if name else ""
        return {"type": "text", "text": f"<file{label}>\n{text}\n</file>"}
    refusal = f"The model {model.asked_name} cannot take {describe(attachment)}"
    if media_type not in (*_IMAGE_TYPES, _PDF):
        refusal += ". Deep Agents sends GIF, JPEG, PNG and WebP images, PDFs, and text files in UTF-8."
    raise CapabilityUnsupportedError(refusal)
