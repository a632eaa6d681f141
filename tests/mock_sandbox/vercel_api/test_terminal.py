"""The interactive terminal, with Vercel's Python SDK, its command line, and a plain WebSocket."""

import asyncio
import json
import sys

import aiohttp
import pytest

from mock_sandbox.guest.link import WINDOW
from mock_sandbox.vercel_api import terminal_socket
from tests.support import needs
from tests.support.engines import on_engines, unique
from tests.support.terminals import PROMPT, SHELL, Screen, Sleepers
from tests.support.vercel import serve


@pytest.fixture
async def http(api):
    async with aiohttp.ClientSession() as http:
        yield http


@pytest.fixture
async def box(client):
    return await client.create_sandbox(persistent=False, env={"A": "sandbox's", "B": "sandbox's"})


async def ask_for_terminal(api, http, box):
    url = f"{api.url}/v2/sandboxes/sessions/{box.current_session_id}/interactive"
    async with http.post(url, headers={"authorization": f"Bearer {api.token}"}) as response:
        return await response.json()


@pytest.fixture
async def connect(api, http, box):
    """Opens a terminal's WebSocket, and starts `script` on it if there is one."""
    grant = await ask_for_terminal(api, http, box)

    async def connect(script=None, token=grant["token"], **options):
        socket = await http.ws_connect(grant["url"], params={"token": token}, **options)
        if script:
            await socket.send_json({"type": "start", "command": "bash", "args": ["-c", script]})
        return socket

    return connect


async def outcome(socket):
    """The output, and the exit code if one came."""
    output, code = bytearray(), None
    async for message in socket:
        if message.type == aiohttp.WSMsgType.BINARY:
            output += message.data
        else:
            code = json.loads(message.data)["code"]
    return output.decode(), code


@pytest.mark.slow
async def test_the_python_sdk_runs_a_shell(box):
    sleepers = Sleepers()
    async with box.open_interactive(SHELL[0], SHELL[1:], cols=100, rows=30, cwd="/tmp", env={"B": "a=b"}) as terminal:
        screen = Screen(terminal.stream)
        await terminal.stream.send(b"echo $(stty size) $PWD $A $B\r")
        await screen.until("30 100 /tmp sandbox's a=b")
        await terminal.resize(120, 40)
        await terminal.stream.send(f"stty size; {sleepers.command}\r".encode())
        await screen.until("40 120")
        await sleepers.number(1)
        await terminal.stream.send(b"\x03")
        await screen.until(PROMPT)
        await terminal.stream.send(b"exit\r")
        assert await terminal.wait() == 130


VERCELS_COMMAND = """
import pexpect, sys
def sandbox(*arguments):
    return pexpect.spawn(sys.argv[1], [sys.argv[2], *arguments], dimensions=(30, 100), timeout=100, encoding="utf-8")
name = sys.argv[3]
first = sandbox("create", "--connect", "--name", name, "--non-persistent")
first.expect_exact("/vercel/")
first.sendline("echo $((6 * 7)); exit")
first.expect_exact("42\\r")
first.read()
shell = sandbox("exec", "--interactive", "--tty", "--sudo", "--env", "A=given", name, "--", "bash", "--norc")
shell.expect_exact("/vercel/")
shell.sendline("echo $(stty size) $(id -un) $A")
shell.expect_exact("30 100 root given")
shell.setwinsize(40, 120)
shell.sendline("until stty size | grep 120; do :; done; exit 7")
shell.expect_exact("40 120")
shell.read()
print(shell.wait())
"""


@pytest.mark.slow
@on_engines("docker")
async def test_vercels_command_line_runs_a_shell(engine, tmp_path):
    command = needs.PEERS / "node_modules/sandbox/bin/sandbox.mjs"
    app = [sys.executable, "-c", VERCELS_COMMAND, needs.node(), command, unique()]
    env = {"XDG_DATA_HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    assert await serve("--engine", engine, "--temporary", "--", *app, VERCEL_TELEMETRY_DISABLED="1", **env) == "7\n"


async def test_it_needs_its_sessions_token_a_loopback_host_and_no_foreign_origin(api, client, http, box, connect):
    other = await ask_for_terminal(api, http, await client.create_sandbox(persistent=False))

    async def status(**options):
        with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
            await connect(**options)
        return refusal.value.status

    for options in [
        {"token": ""},
        {"token": "é"},
        {"token": other["token"]},
        {"token": api.token, "headers": {"authorization": f"Bearer {api.token}"}},
        {"headers": {"host": "rebound.example.test"}},
        {"origin": "https://page.example.test"},
        {"origin": "null"},
    ]:
        assert await status(**options) == 403, options
    for headers in ({}, {"authorization": f"Bearer {other['token']}"}):
        async with http.get(f"{api.url}/v2/sandboxes", params={"token": other["token"]}, headers=headers) as response:
            assert response.status == 403
    assert await outcome(await connect("stty size")) == ("24 80\r\n", 0)
    await box.stop()
    assert await status() == 403


async def test_what_cannot_start_is_told_as_output_with_a_shells_exit_code(connect, monkeypatch):
    start = {"type": "start", "command": "true"}
    for message, cause, code in [
        (json.dumps({**start, "command": "no-such-program"}), "'no-such-program' was not found", 127),
        (json.dumps({**start, "cwd": "/no/such\x1b[2J"}), "/no/such", 126),
        (json.dumps({**start, "cols": -1}), "cols", 126),
        (json.dumps({**start, "env": ["A"]}), "env", 126),
        (json.dumps({"type": "resize"}), "start", 126),
        ("{nope", "not valid JSON", 126),
        (b"keys", "first message", 126),
    ]:
        socket = await connect()
        await (socket.send_str if isinstance(message, str) else socket.send_bytes)(message)
        output, given = await outcome(socket)
        assert (cause in output, "\x1b" in output, given) == (True, False, code), output
    monkeypatch.setattr(terminal_socket, "START_SECONDS", 0.05)
    assert "No start message" in (await outcome(await connect()))[0]


async def test_a_bad_resize_and_a_stop_end_it_with_the_cause_and_no_exit_code(box, connect):
    sleepers = Sleepers()
    resized, stopped = await connect(sleepers.command), await connect(sleepers.command)
    await sleepers.number(2)
    await resized.send_json({"type": "resize", "cols": "wide", "rows": 1})
    output, code = await outcome(resized)
    assert ("cols" in output, code) == (True, None)
    await sleepers.number(1)
    await box.stop()
    output, code = await outcome(stopped)
    assert ("destroyed" in output, code) == (True, None), output


@pytest.mark.slow
async def test_a_client_that_does_not_read_holds_the_command_up_and_then_gets_everything(box, connect):
    size = 32 * WINDOW
    socket = await connect(f"stty raw; head -c {size} /dev/zero; touch done")
    await asyncio.sleep(2)
    assert not await box.fs.exists("done")
    output, code = await outcome(socket)
    assert (len(output), code) == (size, 0)


@pytest.mark.slow
@pytest.mark.parametrize("flood", [False, True], ids=["idle", "with input that is not read"])
async def test_no_process_is_left_when_the_client_drops(http, connect, flood):
    sleepers = Sleepers()
    socket = await connect(f"stty raw -echo; set -m; {sleepers.command} & {sleepers.command}")
    await sleepers.number(2)
    if flood:
        with pytest.raises(TimeoutError):
            while True:
                await asyncio.wait_for(socket.send_bytes(bytes(WINDOW)), 0.3)
    socket._response.connection.transport.abort()
    await sleepers.number(0)
