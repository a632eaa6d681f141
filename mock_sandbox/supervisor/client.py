"""Reaches the supervisor, starting it if there is none."""

import asyncio
import os
import re
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache
from pathlib import Path

import pydantic

from harness import errors
from harness.errors import SandboxError
from harness.terminal import printable
from mock_sandbox import state
from mock_sandbox.guest.link import ChannelError, Link
from mock_sandbox.supervisor import requests
from mock_sandbox.supervisor.namespace import network_namespace

ATTEMPTS = 3

_ENGINE_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH")
# The supervisor serves many programs, so it gets none of the first one's secrets.
_INHERITED = re.compile(
    r"PATH|HOME|LANG|LC_\w+|LD_LIBRARY_PATH|PYTHON(PATH|HOME|USERBASE)|XDG_\w+_(HOME|DIR)|SSL_CERT_\w+"
    rf"|{'|'.join(_ENGINE_VARIABLES)}|SSH_AUTH_SOCK|RUSTUP_HOME|HARNESS_SUPERVISOR_LINGER"
)
_KNOWN_ERRORS = {
    known.__name__: known
    for known in (
        errors.SettingsError,
        errors.CapabilityUnsupportedError,
        errors.LimitError,
        SandboxError,
        state.NoSuchSandbox,
    )
}
_PACKAGES = (Path(__file__).parents[1], Path(errors.__file__).parent)
_LIBRARIES = Path(pydantic.__file__).parents[1]  # the folder that our dependencies are installed in


class SandboxSystemError(SandboxError):
    """A failure in the sandbox's own system. `kind` is the name of the exception there."""

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message)
        self.kind = kind


@contextmanager
def translating(subject: str = "") -> Iterator[None]:
    """Raise a peer's error as the one of ours that it names, or else as a `SandboxError`."""
    try:
        yield
    except ChannelError as error:
        message = printable(f"{subject}: {error}" if subject else str(error))
        if error.kind in _KNOWN_ERRORS:
            raise _KNOWN_ERRORS[error.kind](message) from None
        raise SandboxSystemError(message, error.kind) from None


def own_address() -> str:
    """The socket of the supervisor for this code, state folder, network and Docker engine."""
    docker_settings = [os.environ.get(name) for name in _ENGINE_VARIABLES]
    key = state.digest(_code_stamp(), state.home(), network_namespace(), docker_settings)
    return str(state.runtime_folder() / f"{key}.sock")


async def connect(preferred: str = "") -> Link:
    """A new connection: to the supervisor at `preferred` if that one still runs, or else to our own."""
    if preferred:
        link = await _dial(preferred)
        if link:
            return link
    path = own_address()
    if link := await _dial(path):
        return link
    try:
        log = state.folder("supervisors") / f"{Path(path).stem}.log"
        async with state.locked(log, create=True):
            for _ in range(ATTEMPTS):
                if link := await _dial(path):
                    return link
                _start(path, log)
    except OSError as error:
        raise SandboxError(f"Cannot start the sandbox supervisor: {error}. HARNESS_HOME moves its folder.") from None
    raise SandboxError(f"The sandbox supervisor would not start:\n{printable(log.read_text()[-2000:])}")


@asynccontextmanager
async def connection(preferred: str = "") -> AsyncIterator[Link]:
    """`connect` for the length of a block, within which the peer's errors are raised as ours."""
    link = await connect(preferred)
    try:
        with translating():
            yield link
    finally:
        link.close("The connection was closed")


@asynccontextmanager
async def attached(
    name: str, key: str | None = None, term: int | None = None
) -> AsyncIterator[tuple[Link, requests.SandboxDescription]]:
    """A connection to an existing sandbox that neither starts it nor holds it. Raises `NoSuchSandbox`."""
    record = state.SandboxRecord.find(name)
    async with connection(record.supervisor if record else "") as link:
        yield link, await requests.ATTACH.call(link, {"name": name, "key": key, "term": term})


async def _dial(path: str) -> Link | None:
    link = Link("The sandbox supervisor", dialled=True)
    try:
        await asyncio.get_running_loop().create_unix_connection(lambda: link, path)
        link.keep_alive()
        await requests.HELLO.call(link, {})  # one that is just exiting accepts and then says nothing
    except BaseException as error:
        link.close("The connection was closed")
        if link.timed_out:
            raise SandboxError(f"{error}. It listens on {path}; end that process and try again.") from None
        if not isinstance(error, OSError):
            raise
        return None
    return link


def _start(path: str, log: Path) -> None:
    """The socket is bound here and handed over, so clients queue on it while Python starts."""
    env = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    with suppress(FileNotFoundError):
        os.unlink(path)
    with socket.socket(socket.AF_UNIX) as listener, log.open("w") as output:
        listener.bind(path)
        listener.listen(socket.SOMAXCONN)
        # The shell exits at once, so the supervisor is nobody's child to wait for.
        script = 'exec 3<&0; "$0" -m mock_sandbox.supervisor <&3 3<&- &'
        subprocess.run(
            ["/bin/sh", "-c", script, sys.executable],
            stdin=listener.fileno(),
            stdout=output,
            stderr=output,
            cwd=state.runtime_folder(),
            env={**env, "HARNESS_HOME": str(state.home())},
            start_new_session=True,
            check=False,
        )


@cache
def _code_stamp() -> str:
    """Stands for Python, our code and our dependencies, so that no upgrade or edit meets an outdated supervisor."""
    sources: list[tuple[str, int, int]] = []
    for package in _PACKAGES:
        sources.extend(_sources(str(package)))
    versions = [name for name in os.listdir(_LIBRARIES) if name.endswith(".dist-info")]
    return state.digest(sys.executable, sys.version, sorted(sources), sorted(versions))


def _sources(folder: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                yield entry.path, entry.stat().st_mtime_ns, entry.stat().st_size
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from _sources(entry.path)
