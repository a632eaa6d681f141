"""A real server and a real model, through both APIs. The model is too small for any task, so none is judged."""

import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import httpx
import pytest
from pydantic import BaseModel

from harness import HarnessAgent
from harness.adapters import DeepAgents
from harness.errors import TurnError
from mock_sandbox import LocalSandbox
from tests.support.fork_server import standby  # noqa: F401
from tests.support.needs import ROOT

pytestmark = pytest.mark.local_model

BUILD = ROOT / "build/local-model"
CONTEXT = 2048


class Answer(BaseModel):
    colour: Literal["blue", "green"]


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    template = Path(__file__).with_name("template.jinja")
    command = [BUILD / "llama/bin/llama-server", "--model", BUILD / "model.gguf", "--port", str(port), "--threads", "1"]
    command += ["--ctx-size", str(CONTEXT), "--parallel", "1", "--jinja", "--chat-template-file", template]
    log = BUILD / "server.log"
    with log.open("w") as output, subprocess.Popen(command, env={}, stdout=output, stderr=output) as server:
        try:
            while not is_ready(f"http://127.0.0.1:{port}"):
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def is_ready(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).is_success
    return False


@pytest.fixture(params=["openai", "anthropic"])
def agent(request, url, standby):  # noqa: F811
    if request.param == "openai":
        model, auth = "openai:smollm2:135m", {"OPENAI_BASE_URL": f"{url}/v1"}
    else:
        model, auth = "smollm2", {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"}

    def build(max_tokens, **settings):
        numbers = {"max_tokens": max_tokens, "temperature": 0, "context_window": CONTEXT}
        adapter = DeepAgents(auth=auth, bridge_command=standby.bridge_command, **numbers)
        sandbox = LocalSandbox(engine="process")
        return HarnessAgent(
            harness=adapter, model=model, sandbox=sandbox, forward_credentials=True, active_tools=[], **settings
        )

    return build


async def test_text_streams_up_to_the_limit_and_a_prompt_that_cannot_fit_is_forgotten(agent):
    async with agent(max_tokens=8).create_session() as session:
        with pytest.raises(TurnError, match="does not fit the model's context window"):
            await session.generate("1 " * CONTEXT)
        stream = session.stream("Tell me a long story.")
        deltas = [part.text async for part in stream if part.type == "text-delta"]
        result = await stream.result()
    assert len(deltas) > 1
    assert ("".join(deltas), result.finish_reason, result.usage.output_tokens) == (result.text, "length", 8)
    assert 0 < result.usage.input_tokens < CONTEXT


async def test_a_call_is_read_and_the_server_takes_it_back_with_its_result(agent):
    async with agent(max_tokens=48, output=Answer).create_session() as session:
        first = await session.generate("What colour is the sky? Call Answer.")
        second = await session.generate("And grass? Call Answer.")
    assert (type(first.output), type(second.output)) == (Answer, Answer)
    assert second.usage.input_tokens > first.usage.input_tokens
