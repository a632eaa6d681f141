"""The WebSocket of the interactive terminal.

Binary messages are keys one way and output the other. Text messages are JSON: the client's `start` and `resize`, and
our `exit`. Clients show nothing but output, so that is how an error is told.
"""

import asyncio
from contextlib import suppress

from aiohttp import WSCloseCode, WSMsgType, web

from harness import limits
from harness.errors import HarnessError, SandboxError
from harness.terminal import printable
from mock_sandbox.local.terminal import COLUMNS, ROWS, LocalTerminal
from mock_sandbox.tasks import ignore_failure
from mock_sandbox.vercel_api.errors import ApiError, bad_request
from mock_sandbox.vercel_api.inputs import StartTerminalMessage, TerminalControlMessage
from mock_sandbox.vercel_api.messages import REGISTRY, parse
from mock_sandbox.vercel_api.running_session import RunningSession
from mock_sandbox.vercel_api.sandbox_endpoints import SESSION

PATH = SESSION + "/terminal"
CLI_HOST = "api.vercel.com"
START_SECONDS = 30
MESSAGE_BYTES = 16 * limits.MIB
PROBE_SECONDS = 1
_NOT_FOUND, _NOT_STARTED = 127, 126  # a shell's exit codes


def url_for(request: web.Request, running: RunningSession) -> str:
    """Where the client that asks is to open a session's terminals."""
    path = PATH.format(session=running.id)
    # Vercel's command line gives up unless https://HOST/health answers, and only the interceptor can do that.
    if request.headers.get("user-agent", "").startswith("vercel/sandbox-cli/"):
        return f"wss://{CLI_HOST}{path}"
    return f"ws://{request.host}{path}"


def token_for(request: web.Request) -> str | None:
    """The token that opens the terminal which is asked for. None unless its session runs under this server."""
    sessions = request.app[REGISTRY].all_running()
    return next((one.terminal_token for one in sessions if one.id == request.match_info["session"]), None)


async def serve(request: web.Request) -> web.WebSocketResponse:
    """Run one command on a terminal, and hang that up if the client goes first."""
    running = request.app[REGISTRY].find_running(request.match_info["session"])
    socket = web.WebSocketResponse(max_msg_size=MESSAGE_BYTES, compress=False)
    if not socket.can_prepare(request):
        raise bad_request("A terminal is opened with a WebSocket")
    await socket.prepare(request)
    with suppress(ConnectionError):
        try:
            terminal = await _start(socket, running)
        except HarnessError as error:
            is_missing = isinstance(error, ApiError) and error.code == "executable_not_found"
            await _show(socket, error)
            await socket.send_json({"type": "exit", "code": _NOT_FOUND if is_missing else _NOT_STARTED})
        else:
            await _converse(socket, terminal)
    return socket


async def _start(socket: web.WebSocketResponse, running: RunningSession) -> LocalTerminal:
    try:
        async with asyncio.timeout(START_SECONDS):
            message = await socket.receive()
    except TimeoutError:
        raise bad_request(f"No start message came within {START_SECONDS} seconds") from None
    if message.type != WSMsgType.TEXT:
        raise bad_request("The first message to a terminal must be its start, as JSON in a text message")
    start = parse(message.data, StartTerminalMessage)
    return await running.open_terminal(start.as_command(), start.cols or COLUMNS, start.rows or ROWS)


async def _converse(socket: web.WebSocketResponse, terminal: LocalTerminal) -> None:
    """Until the command ends or the client goes. If the session stops first, no exit code is made up."""
    tasks = [asyncio.create_task(carry(socket, terminal)) for carry in (_carry_input, _carry_output)]
    try:
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.add_done_callback(ignore_failure)
                task.cancel()
            await terminal.hang_up()
        await asyncio.gather(*done)
    except HarnessError as error:
        await _show(socket, error)
        await socket.close(code=WSCloseCode.INTERNAL_ERROR)


async def _carry_output(socket: web.WebSocketResponse, terminal: LocalTerminal) -> None:
    async for chunk in terminal.stdout:
        await socket.send_bytes(chunk)
    await socket.send_json({"type": "exit", "code": await terminal.wait()})


async def _carry_input(socket: web.WebSocketResponse, terminal: LocalTerminal) -> None:
    async for message in socket:
        with suppress(SandboxError):  # the command has ended, and its output says how
            if message.type == WSMsgType.BINARY:
                await _type(socket, terminal, message.data)
            elif message.type == WSMsgType.TEXT:
                control = parse(message.data, TerminalControlMessage)
                if control.type == "resize" and control.cols and control.rows:
                    await terminal.resize(control.cols, control.rows)


async def _type(socket: web.WebSocketResponse, terminal: LocalTerminal, keys: bytes) -> None:
    """While the command takes no input we read nothing, so only a write can find that the client has gone."""
    typing = asyncio.create_task(terminal.write_stdin(keys))
    typing.add_done_callback(ignore_failure)
    try:
        while not (await asyncio.wait([typing], timeout=PROBE_SECONDS))[0]:
            await socket.ping()
    finally:
        typing.cancel()


async def _show(socket: web.WebSocketResponse, error: HarnessError) -> None:
    await socket.send_bytes(f"\n{printable(str(error))}\n".replace("\n", "\r\n").encode())
