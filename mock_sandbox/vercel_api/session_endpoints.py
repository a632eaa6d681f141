"""The endpoints that act inside a running session: commands and files."""

from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web

from harness._util.codec import dumps
from harness.errors import SandboxError
from mock_sandbox.vercel_api import terminal_socket
from mock_sandbox.vercel_api.commands import Command, StreamClosedError, error_line
from mock_sandbox.vercel_api.errors import bad_request, stopped
from mock_sandbox.vercel_api.inputs import KillRequest, PathRequest, RunCommandRequest, StdinRequest
from mock_sandbox.vercel_api.messages import REGISTRY, SANDBOXES, body_of, flag, reply
from mock_sandbox.vercel_api.running_session import RunningSession
from mock_sandbox.vercel_api.sandbox_endpoints import SESSION

_Handler = Callable[[web.Request, RunningSession], Awaitable[web.StreamResponse]]

routes = web.RouteTableDef()

_NDJSON = "application/x-ndjson"  # compared whole by the JavaScript SDK, so it can have no charset


def _endpoint(method: str, path: str) -> Callable[[_Handler], None]:
    """Register a handler that gets the running session. If its local sandbox has died, the session is stopped."""

    def register(handler: _Handler) -> None:
        @routes.route(method, SESSION + path)
        async def handle(request: web.Request) -> web.StreamResponse:
            running = request.app[REGISTRY].find_running(request.match_info["session"])
            try:
                return await handler(request, running)
            except SandboxError as error:
                if await running.is_alive():
                    raise bad_request(str(error)) from None
                sandboxes = request.app[SANDBOXES]
                await sandboxes.shielded(sandboxes.stop(running.id))
                raise stopped(str(error)) from None

    return register


@_endpoint("POST", "/cmd")
async def _run_command(request: web.Request, running: RunningSession) -> web.StreamResponse:
    run = await body_of(request, RunCommandRequest)
    command = await running.run(run)
    if not (run.wait or flag(request, "wait")):
        return reply({"command": command.view})

    async def lines() -> AsyncIterator[bytes]:
        yield dumps({"command": command.view}) + b"\n"
        async for log in command.follow():
            if run.logs or flag(request, "logs"):
                yield log
        yield dumps({"command": command.view}) + b"\n"

    return await _stream(request, _NDJSON, _reporting_a_stop(lines()))


@_endpoint("GET", "/cmd")
async def _list_commands(request: web.Request, running: RunningSession) -> web.Response:
    return reply({"commands": [command.view for command in running.commands()]})


@_endpoint("GET", "/cmd/{command}")
async def _get_command(request: web.Request, running: RunningSession) -> web.Response:
    command = _command(request, running)
    if flag(request, "wait"):
        await command.wait()
    return reply({"command": command.view})


@_endpoint("GET", "/cmd/{command}/logs")
async def _get_logs(request: web.Request, running: RunningSession) -> web.StreamResponse:
    return await _stream(request, _NDJSON, _reporting_a_stop(_command(request, running).follow()))


@_endpoint("POST", "/cmd/{command}/kill")
async def _kill(request: web.Request, running: RunningSession) -> web.Response:
    command = _command(request, running)
    body = await body_of(request, KillRequest)
    await command.signal(body.signal)
    return reply({"command": command.view})


@_endpoint("POST", "/cmd/{command}/stdin")
async def _write_stdin(request: web.Request, running: RunningSession) -> web.Response:
    command = _command(request, running)
    written = await command.write_stdin(await body_of(request, StdinRequest))
    return reply({"command": command.view, "bytesWritten": written})


@_endpoint("POST", "/interactive")
async def _open_terminal(request: web.Request, running: RunningSession) -> web.Response:
    return reply({"url": terminal_socket.url_for(request, running), "token": running.terminal_token})


@_endpoint("POST", "/fs/write")
async def _write_files(request: web.Request, running: RunningSession) -> web.Response:
    await running.write_files(request.content.iter_any(), request.headers.get("x-cwd"))
    return reply({})


@_endpoint("POST", "/fs/read")
async def _read_file(request: web.Request, running: RunningSession) -> web.StreamResponse:
    content = await running.read_file(await body_of(request, PathRequest))
    return await _stream(request, "application/octet-stream", content)


@_endpoint("POST", "/fs/mkdir")
async def _mkdir(request: web.Request, running: RunningSession) -> web.Response:
    await running.make_directory(await body_of(request, PathRequest))
    return reply({})


def _command(request: web.Request, running: RunningSession) -> Command:
    return running.find_command(request.match_info["command"])


async def _reporting_a_stop(lines: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The lines of a log, and then an error line if the session stops before the log is complete."""
    try:
        async for line in lines:
            yield line
    except StreamClosedError:
        yield error_line("sandbox_stream_closed", "The session stopped before the log was complete")


async def _stream(request: web.Request, content_type: str, chunks: AsyncIterator[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": content_type})
    try:
        await response.prepare(request)
        async for chunk in chunks:
            await response.write(chunk)
    except (SandboxError, ConnectionError):
        if request.transport:  # the status has been sent, so only a cut can say that the body is not whole
            request.transport.abort()
    return response
