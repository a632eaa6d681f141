"""OpenAI's chat API, for the agents on the official Python SDK."""

import functools
import json
import os

import httpx

STRING = {"type": "string"}


def function(name, description, **fields):
    parameters = {"type": "object", "properties": fields, "required": list(fields)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


@functools.cache
def http():
    return httpx.AsyncClient(timeout=None)


async def ask_model(messages, tools, on_text):
    """The model's text, its calls, and why it stopped."""
    said, calls, finish = "", {}, None
    body = {"model": "m", "stream": True, "messages": messages, "tools": tools}
    async with http().stream("POST", f"{os.environ['OPENAI_BASE_URL']}/chat/completions", json=body) as response:
        response.raise_for_status()
        async for line in response.aiter_lines():
            for choice in json.loads(line[6:])["choices"] if line.startswith("data: {") else ():
                finish = choice.get("finish_reason") or finish
                if piece := choice["delta"].get("content"):
                    said += piece
                    await on_text(piece)
                for part in choice["delta"].get("tool_calls") or ():
                    start = {"id": part.get("id"), "type": "function", "function": part["function"] | {"arguments": ""}}
                    call = calls.setdefault(part["index"], start)
                    call["function"]["arguments"] += part["function"].get("arguments", "")
    if not finish:
        raise ConnectionError("The model's answer broke off.")
    return said, list(calls.values()), finish
