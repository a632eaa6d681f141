"""Plain HTTP clients and servers for the tests of `RecordedModel`."""

import json
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from mock_sandbox import RecordedModel, ScriptedModel
from mock_sandbox.loopback import serving

DOCKER = "/workspace/deepagents-c8X20OtrO40V79dq"
PROCESS = "/var/lib/me/harness-kit/sandboxes/cb054396a306/files/work/deepagents-UfjGIw9Ybw1QOBQ3"


def request(*texts, **settings):
    """An Anthropic request in which the user and the model take turns."""
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    return {"model": "m", "max_tokens": 9, "messages": messages, **settings}


def with_result(output, **settings):
    call = {"type": "tool_use", "id": "call_1", "name": "run", "input": {}}
    return request("Go.", [call], [{"type": "tool_result", "tool_use_id": "call_1", "content": output}], **settings)


async def post(model, body, path="/v1/messages", **options):
    """The status and the text of the response."""
    async with aiohttp.ClientSession() as client, client.post(model.url + path, json=body, **options) as response:
        return response.status, await response.text()


async def ask(model, body):
    status, text = await post(model, body)
    return json.loads(text)["content"][0]["text"] if status == 200 else status


@asynccontextmanager
async def recording(path, *steps, **settings):
    async with ScriptedModel(steps) as upstream, RecordedModel(path, record_from=upstream.url, **settings) as model:
        yield model


def upstream_with(handler):
    """A server that is not as well behaved as a scripted model. The block gets its URL."""
    return serving(web.ServerRunner(web.Server(handler, access_log=None)), "The upstream")
