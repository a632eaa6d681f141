"""The example service in two processes, with Deep Agents and the AI SDK's own client."""

import asyncio
import json
import socket
import sys
from contextlib import AsyncExitStack, suppress
from unittest.mock import ANY

import httpx
import pytest

from mock_sandbox import ScriptedModel, VercelApi, call_tool, hold, reply, say, shell
from tests.support import chat_worker, needs
from tests.support.engines import need_engine, need_isolating_engine
from tests.support.marks import soak
from tests.support.vercel import clean_env

pytestmark = pytest.mark.slow

CHAT = "chat-1"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE = {"type": "file", "mediaType": "image/png", "url": f"data:image/png;base64,{PIXEL}"}


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


async def start(stack, *command, **options):
    async def end():
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()

    process = await asyncio.create_subprocess_exec(*map(str, command), **options)
    stack.push_async_callback(end)
    return process


async def start_worker(stack, folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-P", chat_worker.__file__, folder, listener.fileno()]
        process = await start(stack, *command, pass_fds=[listener.fileno()], env=clean_env())
        return process, f"http://127.0.0.1:{listener.getsockname()[1]}/api/chat"


async def open_page(stack):
    node = await start(stack, needs.node(), needs.PEERS / "chat-page.mjs", CHAT, stdin=-1, stdout=-1)

    async def act(*action, fails=False):
        node.stdin.write(f"{json.dumps(action)}\n".encode())
        page = json.loads(await node.stdout.readline())
        assert bool(page["errors"]) == fails, page["errors"]
        return page["messages"]

    return act


def shapes(message):
    parts = (part for part in message["parts"] if part["type"] != "step-start")
    return [(part["type"], part.get("text", part.get("output"))) for part in parts]


async def sandbox_settings(stack, provider, model):
    need_isolating_engine()
    local = {"routes": {"api.anthropic.com": model.url}}
    if provider == "local":
        return {"local": local}
    engine = need_engine("bubblewrap" if sys.platform == "linux" else "docker")  # the quicker to take a snapshot
    api = await stack.enter_async_context(VercelApi(engine=engine, **local, temporary=True))
    return {"vercel": {"base_url": api.url, "token": api.token, "team_id": "t", "project_id": "p"}}


@pytest.mark.parametrize("provider", ["local", soak("vercel")])
async def test_a_turn_survives_a_reload_and_a_killed_worker_and_each_part_comes_once(stack, tmp_path, provider):
    thinking = hold("One moment")
    script = [
        reply(say("Let me ", "look."), call_tool("look_up")),
        reply(say("Waiting."), shell("echo $CHAT >>runs; until [ -e go ]; do sleep 0.05; done; cat runs")),
        call_tool("look_up"),
        reply(say("Booking."), call_tool("book_table")),
        say("Your table ", "is booked."),
        thinking,
        call_tool("look_up"),
        say("Bye."),
    ]
    model = await stack.enter_async_context(ScriptedModel(script))
    (tmp_path / "settings.json").write_text(json.dumps(await sandbox_settings(stack, provider, model)))
    chats = await stack.enter_async_context(chat_worker.service_in(tmp_path))
    stack.push_async_callback(chats.delete, CHAT)
    first, first_url = await start_worker(stack, tmp_path)
    _, second_url = await start_worker(stack, tmp_path)
    http = await stack.enter_async_context(httpx.AsyncClient(trust_env=False, timeout=60))
    page = await open_page(stack)

    await page("load", first_url)
    assert await page("wait") == []
    await page("send", {"text": "A table, please.", "files": [IMAGE]})
    before = await page("until", "cat runs")
    busy = await http.post(second_url, json={"id": CHAT, "messages": before[:1]})
    assert busy.status_code == 409

    await page("load", first_url)
    assert [message["id"] for message in await page("until", "cat runs")] == [message["id"] for message in before]
    first.kill()
    await page("wait", fails=True)
    async with chats.session(CHAT) as session:
        await session.sandbox.write_text(f"{session.work_dir}/go", "")
    await page("reconnect", second_url)
    assert (await page("wait"))[-1]["parts"][-1]["state"] == "approval-requested"
    approved = await page("approve")
    question, answer = await page("wait")

    assert shapes(answer) == [
        ("text", "Let me look."),
        ("tool-look_up", "look_up done"),
        ("text", "Waiting."),
        ("tool-bash", ANY),
        ("tool-look_up", "look_up done"),
        ("text", "Booking."),
        ("tool-book_table", "book_table done"),
        ("text", "Your table is booked."),
    ]
    assert str(shapes(answer)[3]).count(CHAT) == 1
    assert (await http.post(second_url, json={"id": CHAT, "messages": approved})).status_code == 409
    assert (tmp_path / "calls").read_text().split() == ["look_up", "look_up", "book_table"]
    assert len(model.requests) == 5 and PIXEL in json.dumps(model.requests[0].body)
    await page("load", second_url)
    reloaded = await page("wait")

    await page("send", {"text": "Anything else?"})
    await page("until", "One moment")
    await chats.abort(CHAT)
    await page("wait")

    _, third_url = await start_worker(stack, tmp_path)
    (tmp_path / "fatal").touch()
    await page("send", {"text": "Thanks."})
    await page("wait", fails=True)
    await page("load", third_url)
    assert shapes((await page("wait"))[-1]) == [("tool-look_up", None)]
    await page("answer", "unknown")
    assert shapes((await page("wait"))[-1]) == [("tool-look_up", "unknown"), ("text", "Bye.")]
    assert (tmp_path / "calls").read_text().split().count("look_up") == 3

    assert (await http.delete(f"{third_url}/{CHAT}")).status_code == 204
    assert (await http.get(f"{third_url}/{CHAT}/stream")).status_code == 204
    assert not await chats.agent.sandbox.incarnation_of(session.id)
    assert reloaded == [question, answer]


async def test_the_example_runs_as_it_is(stack, tmp_path):
    need_isolating_engine()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}/api/chat"
    server = await start(stack, sys.executable, chat_worker.EXAMPLE, port, cwd=tmp_path, env=clean_env(), stderr=-1)
    while b"startup complete" not in (line := await server.stderr.readline()):
        assert line
    http = await stack.enter_async_context(httpx.AsyncClient(trust_env=False, timeout=60))
    stack.push_async_callback(http.delete, f"{url}/{CHAT}")
    page = await open_page(stack)
    for action in (["load", url], ["wait"], ["send", {"text": "A table for two."}], ["wait"], ["approve"]):
        await page(*action)
    assert shapes((await page("wait"))[-1]) == [
        ("tool-book_table", "Booked for 2."),
        ("text", "Your table is booked."),
    ]
    # What another site can make a browser send.
    form = await http.post(url, content=json.dumps({"id": "x", "messages": []}), headers={"content-type": "text/plain"})
    assert (form.status_code, (await http.get(f"{url}/{CHAT}", headers={"host": "a.test"})).status_code) == (422, 400)
    assert (await http.post(url, json={"id": "x", "messages": []})).status_code == 400
    assert (tmp_path / "chats.db").stat().st_mode & 0o777 == 0o600
