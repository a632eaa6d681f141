"""UI messages, against the AI SDK's own client behind `useChat`."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from harness import UI_MESSAGE_STREAM_HEADERS, SettingsError, Tool, from_ui_messages
from harness.protocol.events import File, Plan
from tests.support.node_scripts import run_node
from tests.support.scripted import (
    agent_for,
    builtin,
    gated,
    host_call,
    reply,
    result,
    text,
)


def chat_app(session):
    async def chat(request):
        stream = session.stream(from_ui_messages((await request.json())["messages"]))
        return web.Response(body=stream.to_ui_message_sse(), headers=UI_MESSAGE_STREAM_HEADERS)

    app = web.Application()
    app.router.add_post("/api/chat", chat)
    return app


def shapes(message):
    return [(part["type"], part.get("state"), part.get("text", part.get("output"))) for part in message["parts"]]


@pytest.mark.parametrize("verdict", ["approve", "deny"])
async def test_the_chat_client_reads_every_kind_of_part_and_answers_pauses(tmp_path, verdict):
    everything = [
        *text("hm", id="r", kind="reasoning"),
        Plan(entries=[]),
        Plan(entries=[{"content": "x"}]),
        {"type": "tool-input-start", "id": "a", "toolName": "bash", "providerExecuted": True},
        {"type": "tool-input-delta", "id": "a", "delta": '{"comm'},
        builtin("a"),
        result("a", "bash", None),
        builtin("i", "mystery"),
        result("i", "mystery", "failed", isError=True),
        File(media_type="image/png", data="AA=="),
        *text("be", "fore\n\ndata: x")[:-1],
        *gated("g"),
        *text("after")[1:],
        *host_call("h", "pick"),
        *reply("done"),
    ]
    agent = agent_for(tmp_path, everything, [{"type": "error", "error": "/secret/path"}], tools=[Tool(name="pick")])
    async with agent.create_session() as session, TestServer(chat_app(session)) as server:
        chat = await run_node("use-chat.mjs", str(server.make_url("/api/chat")), verdict, "first", "second")
    gated_call = ("output-available", "ran") if verdict == "approve" else ("output-denied", None)
    assert [shape for shape in shapes(chat["messages"][1]) if shape[0] != "step-start"] == [
        ("reasoning", "done", "hm"),
        ("data-plan", None, None),
        ("tool-bash", "output-available", None),
        ("dynamic-tool", "output-error", None),
        ("file", None, None),
        ("text", "done", "before\n\ndata: x"),
        ("tool-bash", *gated_call),
        ("text", "done", "after"),
        ("tool-pick", "output-available", "from the browser"),
        ("text", "done", "done"),
    ]
    assert chat["errors"] == ["An error occurred."]
    assert [prompt for prompt, _ in agent.harness.bridge.sent("start")] == [["first"], ["second"]]
    assert [sent[1] for sent in agent.harness.bridge.sent("result")] == ["from the browser"]


@pytest.mark.parametrize("messages", [[], None, [{"role": "user"}]])
def test_a_malformed_chat_request_is_refused(messages):
    with pytest.raises(SettingsError, match="The last UI message"):
        from_ui_messages(messages)
