"""What the model is told of an MCP tool's result."""

import base64
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from mcp import types

from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge.outcome import Content
from harness.errors import LimitError

_IMAGE_TYPES = ("image/gif", "image/jpeg", "image/png", "image/webp")
_CONTENT_TYPES = ("text", "image", "audio", "resource_link", "resource")


async def keep_readable(message: Any, call_next: Callable[[Any], Awaitable[JsonObject]]) -> JsonObject:
    """Client middleware that repairs a result with no `content` or a block of a new type, which the SDK refuses."""
    result = await call_next(message)
    if message.method != "tools/call" or result.get("resultType", "complete") != "complete":
        return result
    content = result.get("content") or []
    if not isinstance(content, list):
        return result
    return result | {"content": [_known_block(block) for block in content]}


def _known_block(block: Any) -> Any:
    is_known = isinstance(block, dict) and block.get("type") in _CONTENT_TYPES
    return block if is_known else _text(codec.dumps_text(block))


def content_of(result: types.CallToolResult) -> Content:
    """The result for the model: a string if it is all one text, and otherwise LangChain's content blocks."""
    blocks: list[JsonObject] = []
    for item in result.content:
        blocks += _blocks(item, result.is_error)
    if _has_more_data(result):
        data = codec.dumps_text(result.structured_content)
        if blocks and blocks[-1]["type"] == "text":
            blocks[-1]["text"] += f"\n\n{data}"
        else:
            blocks.append(_text(data))
    match blocks:
        case []:
            return ""
        case [{"type": "text", "text": str(text)}]:
            return text
    return blocks


def _has_more_data(result: types.CallToolResult) -> bool:
    """Whether the structured content says more than the texts. Servers often repeat it there."""
    if "structured_content" not in result.model_fields_set:
        return False
    data = result.structured_content
    if data is None:
        return not result.content
    texts = [item.text for item in result.content if isinstance(item, types.TextContent)]
    if not texts:
        return True
    values = [_parsed(text) for text in texts]
    # The official server SDK wraps a value that is no object, and gives each item of a list a text of its own.
    wrapped = [{"result": value} for value in (*texts, *values, texts, values)]
    return data not in values and data not in wrapped


def _parsed(text: str) -> Any:
    try:
        return codec.loads(text)
    except (ValueError, LimitError):
        return text


def _blocks(item: types.ContentBlock, failed: bool) -> list[JsonObject]:
    match item:
        case types.TextContent():
            return [_text(item.text)]
        case types.ImageContent() | types.AudioContent():
            return [_media(item.data, item.mime_type, failed)]
        case types.ResourceLink():
            return [_text(item.model_dump_json(by_alias=True, exclude_none=True, exclude={"meta", "icons"}))]
        case types.EmbeddedResource(resource=resource):
            heading = f"Resource {resource.uri}:"
            if isinstance(resource, types.TextResourceContents):
                return [_text(f"{heading}\n{resource.text}")]
            return [_text(heading), _media(resource.blob, resource.mime_type or "application/octet-stream", failed)]


def _media(data: str, mime_type: str, failed: bool) -> JsonObject:
    # The API takes only text in the result of a call that failed.
    if mime_type in _IMAGE_TYPES and not failed:
        return {"type": "image", "base64": data, "mime_type": mime_type}
    if mime_type == "application/pdf" and not failed:
        return {"type": "file", "base64": data, "mime_type": mime_type}
    if mime_type.startswith("text/") or mime_type.endswith(("json", "xml")):
        with suppress(ValueError):
            return _text(base64.b64decode(data).decode())
    return _text(f"[{mime_type} content, which the model cannot read]")


def _text(text: str) -> JsonObject:
    return {"type": "text", "text": text}
