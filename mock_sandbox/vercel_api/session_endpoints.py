"""The endpoints that act inside a running session: commands and files."""

from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web

from harness._util.codec import dumps
from harness.errors import SandboxError
from mock_sandbox.vercel_api.archives import extract, make_directory
from mock_sandbox.vercel_api.commands import Command, StreamClosedError, error_line
from mock_sandbox.vercel_api.errors import bad_request, not_found, not_supported, stopped
from mock_sandbox.vercel_api.inputs import FilePath, Kill, RunCommandRequest, Stdin
from mock_sandbox.vercel_api.machines import SessionSandbox
from mock_sandbox.vercel_api.messages import SANDBOXES, body_of, flag, reply
from mock_sandbox.vercel_api.sandbox_endpoints import SESSION

Endpoint = Callable[[web.Request, SessionSandbox], Awaitable[web.StreamResponse]]

routes = web.RouteTableDef()

_NDJSON = "application/x-ndjson"  # compared whole by the JavaScript SDK, so it can have no charset


def endpoint(method: str, path: str) -> Callable[[Endpoint], None]:
    def register(handler: Endpoint) -> None:
        @routes.route(method, SESSION + path)
        async def handle(request: web.Request) -> web.StreamResponse:
            sandboxes, session_id = request.app[SANDBOXES], request.match_info["session"]
            machine = sandboxes.machine(session_id)
            try:
                return await handler(request, machine)
            except SandboxError as error:
                if await machine.is_alive():
                    raise bad_request(str(error)) from None
                await sandboxes.apart(sandboxes.stop(session_id))
                raise stopped(str(error)) from None

    return register


@endpoint("POST", "/cmd")
async def run_command(request: web.Request, machine: SessionSandbox) -> web.StreamResponse:
    run = await body_of(request, RunCommandRequest)
    command = await machine.run(run)
    if not (run.wait or flag(request, "wait")):
        return reply({"command": command.view})

    async def lines() -> AsyncIterator[bytes]:
        yield dumps({"command": command.view}) + b"\n"
        async for log in command.follow():
            if run.logs or flag(request, "logs"):
                yield log
        yield dumps({"command": command.view}) + b"\n"

    return await _stream(request, _NDJSON, _ending_in_band(lines()))


@endpoint("GET", "/cmd")
async def list_commands(request: web.Request, machine: SessionSandbox) -> web.Response:
    return reply({"commands": [command.view for command in machine.commands.values()]})


@endpoint("GET", "/cmd/{command}")
async def get_command(request: web.Request, machine: SessionSandbox) -> web.Response:
    command = _command(request, machine)
    if flag(request, "wait"):
        await command.wait()
    return reply({"command": command.view})


@endpoint("GET", "/cmd/{command}/logs")
async def get_logs(request: web.Request, machine: SessionSandbox) -> web.StreamResponse:
    return await _stream(request, _NDJSON, _ending_in_band(_command(request, machine).follow()))


@endpoint("POST", "/cmd/{command}/kill")
async def kill(request: web.Request, machine: SessionSandbox) -> web.Response:
    command = _command(request, machine)
    await command.process.signal((await body_of(request, Kill)).signal)
    return reply({"command": command.view})


@endpoint("POST", "/cmd/{command}/stdin")
async def write_stdin(request: web.Request, machine: SessionSandbox) -> web.Response:
    command = _command(request, machine)
    written = await command.write_stdin(await body_of(request, Stdin))
    return reply({"command": command.view, "bytesWritten": written})


@endpoint("POST", "/interactive")
async def open_terminal(request: web.Request, machine: SessionSandbox) -> web.Response:
    raise not_supported("The interactive terminal")


@endpoint("POST", "/fs/write")
async def write_files(request: web.Request, machine: SessionSandbox) -> web.Response:
    await extract(machine.box, request.content.iter_any(), machine.path(request.headers.get("x-cwd")))
    return reply({})


@endpoint("POST", "/fs/read")
async def read_file(request: web.Request, machine: SessionSandbox) -> web.StreamResponse:
    asked = await body_of(request, FilePath)
    content = await machine.box.read_stream(machine.path(asked.cwd, asked.path))
    if content is None:
        raise not_found(f"The file {asked.path!r}")
    return await _stream(request, "application/octet-stream", content)


@endpoint("POST", "/fs/mkdir")
async def mkdir(request: web.Request, machine: SessionSandbox) -> web.Response:
    asked = await body_of(request, FilePath)
    await make_directory(machine.box, machine.path(asked.cwd, asked.path), recursive=asked.recursive)
    return reply({})


def _command(request: web.Request, machine: SessionSandbox) -> Command:
    if command := machine.commands.get(request.match_info["command"]):
        return command
    raise not_found(f"The command {request.match_info['command']!r}")


async def _ending_in_band(lines: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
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
