"""One turn: ask the model, run its tools, and ask again."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import aclosing

from conformance.acp.reference import web
from conformance.acp.reference.faults import has_fault
from conformance.acp.reference.session import CHOICES, ReferenceSession
from conformance.acp.reference.tools import ToolRun, tool_list
from harness._util.codec import loads
from harness._util.json_values import JsonObject

_KINDS = {"resource_link": "resource-link", "resource": "embedded-resource", "image": "image", "audio": "audio"}


async def take_turn(session: ReferenceSession, prompt: list[JsonObject]) -> str:
    """Answer a prompt, and return the stop reason. Raises `HttpError` if the model fails."""
    saved = session.saved
    if has_fault("turn.context"):
        saved.forget_messages()
    shown = [block for block in prompt if not has_fault(f"prompt.{_KINDS.get(block['type'])}")]
    if has_fault("prompt.delivered:first-block"):
        shown[1:] = [block for block in shown[1:] if block["type"] != "text"]
    saved.add_message("user", [_for_model(block) for block in shown])
    while True:
        blocks, stop_reason = await _ask_model(session)
        if has_fault("tool.result:merged") and all(block["type"] == "tool_use" for block in blocks[:2]) and blocks[1:]:
            blocks = [blocks[0] | {"input": {"command": ""}}]
        try:
            results = [await ToolRun(session, block).run() for block in blocks if block["type"] == "tool_use"]
        except asyncio.CancelledError:
            if has_fault("tool.history"):  # the calls are kept, without results
                saved.add_message("assistant", blocks)
            raise
        saved.add_message("assistant", blocks)
        if not results:
            session.report("usage_update", used=len(saved.messages), size=200_000)
            return stop_reason if stop_reason in ("max_tokens", "refusal") else "end_turn"
        saved.add_message("user", results)


def _for_model(block: JsonObject) -> JsonObject:
    match block["type"]:
        case "image":
            return {
                "type": "image",
                "source": {"type": "base64", "media_type": block["mimeType"], "data": block["data"]},
            }
        case "audio":
            text = f"[The user attached {block['mimeType']}, which you cannot hear.]"
        case "resource":
            text = f"{block['resource']['uri']}:\n{block['resource'].get('text', '[binary]')}"
        case _:
            text = block.get("text") or block.get("uri", "")
    return {"type": "text", "text": text[:65536] if has_fault("prompt.delivered") else text}


async def _ask_model(session: ReferenceSession) -> tuple[list[JsonObject], str]:
    saved = session.saved
    model = CHOICES["model"][0] if has_fault("config.model") else saved.settings["model"]
    body = {"model": model, "max_tokens": 4096, "stream": True, "system": saved.system}
    stream = web.events(
        f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages",
        {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"},
        body | {"messages": saved.messages, "tools": tool_list(session)},
    )
    if has_fault("cancel.stops-model"):
        return await asyncio.shield(_read_reply(session, stream))
    async with aclosing(stream):
        return await _read_reply(session, stream)


async def _read_reply(session: ReferenceSession, stream: AsyncIterator[str]) -> tuple[list[JsonObject], str]:
    blocks: list[JsonObject] = []
    arguments = stop_reason = ""
    work = session.work
    async for data in stream:
        event = loads(data)
        delta = event.get("delta", {})
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif "text" in delta:
            blocks[-1]["text"] += delta["text"]
            shown = blocks[-1]["text"] if has_fault("turn.text:so-far") else delta["text"]
            if work and not work.done():
                session.report("agent_message_chunk", content={"type": "text", "text": shown})
            if has_fault("rpc.answers:exit"):
                os._exit(3)
        elif event["type"] == "content_block_stop" and arguments:
            blocks[-1]["input"] = loads(arguments)
            arguments = ""
        arguments += delta.get("partial_json", "")
        if delta.get("stop_reason"):
            stop_reason = delta["stop_reason"]
    if not stop_reason and not has_fault("turn.broken-stream"):
        raise web.HttpError(200, "The model's answer broke off.")
    return blocks, stop_reason
