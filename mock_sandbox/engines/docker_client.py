"""Finds the Docker engine as the `docker` command does, calls it, and says what to do when that fails."""

import asyncio
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import docker
from docker.auth import load_config
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.errors import (
    APIError,
    DockerException,
    InvalidConfigFile,
    TLSParameterError,
    create_api_error_from_http_exception,
)
from docker.utils import kwargs_from_env
from requests import HTTPError, Response
from requests.exceptions import SSLError
from urllib3.exceptions import HTTPError as StreamError

from harness.errors import SandboxError
from mock_sandbox.engines.docker_remote import SshAdapter

T = TypeVar("T")

SYSTEM_SOCKET = Path("/var/run/docker.sock")
PING_SECONDS = 60  # how long an engine may take over a ping, and how often it gets one during a long call
POOL_SIZE = 32


def address() -> str:
    """`DOCKER_HOST`, or the context that `DOCKER_CONTEXT` or `docker context use` has chosen, or a usual socket."""
    if host := os.environ.get("DOCKER_HOST"):
        return host
    name = os.environ.get("DOCKER_CONTEXT") or None
    context = docker.ContextAPI.get_context(name)
    if not context:
        raise SandboxError("The chosen Docker context does not exist. See `docker context ls`.")
    return f"unix://{_usual_socket()}" if context.Name == "default" else str(context.Host)


def _usual_socket() -> Path:
    """The system's Docker if this user may use it, and else the user's own Docker or Podman."""
    runtime = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")
    podman = (runtime if os.getuid() else Path("/run")) / "podman" / "podman.sock"
    usable = (path for path in (SYSTEM_SOCKET, runtime / "docker.sock", podman) if os.access(path, os.W_OK))
    return next(usable, SYSTEM_SOCKET)


def problem(host: str) -> str | None:
    """Why the engine at `host` does not answer a ping, and what to do about it."""
    try:
        client = _client(host)
        checked(client.get(f"{client.base_url}/_ping", timeout=PING_SECONDS))
    except (DockerException, OSError) as error:
        return _explain(host, error)
    return None


@contextmanager
def engine_at(host: str | None) -> Iterator[docker.APIClient]:
    """A client for the engine at `host`, or for the current one. Within the block, its errors become `SandboxError`.

    Its calls have no time limit, as many take as long as their files are large.
    """
    host = host or address()
    try:
        client = _client(host)
    except (DockerException, OSError) as error:
        raise SandboxError(_explain(host, error)) from error
    try:
        yield client
    except APIError as error:
        raise SandboxError(_explain(host, error)) from None
    except (DockerException, OSError, StreamError) as error:
        raise SandboxError(problem(host) or f"Docker is running, but the work failed: {_cause(error)}") from None


async def call(host: str | None, action: Callable[[docker.APIClient], T]) -> T:
    """Run `action` within `engine_at`, for as long as the engine answers pings."""

    def work() -> T:
        with engine_at(host) as client:
            return action(client)

    working = _in_thread(work)
    try:
        while not (await asyncio.wait([working], timeout=PING_SECONDS))[0]:
            found = await _in_thread(lambda: problem(host or address()))
            if found and not working.done():
                raise SandboxError(found)
        return working.result()
    finally:
        working.cancel()


def _in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """A few long snapshots would fill asyncio's pool, and a thread of it that is stuck keeps a program from ending."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)


def url(client: docker.APIClient, path: str) -> str:
    """For a request that the SDK has no fitting method for."""
    return f"{client.base_url}/v{client.api_version}/{path}"


def checked(response: Response) -> Response:
    """Raise the SDK's `APIError` if the engine has refused such a request."""
    try:
        response.raise_for_status()
    except HTTPError as error:
        create_api_error_from_http_exception(error)  # raises it
    return response


@cache
def _client(host: str) -> docker.APIClient:
    try:
        load_config()
    except (AttributeError, TypeError, ValueError) as error:  # the SDK checks only part of the file's shape
        raise InvalidConfigFile(str(error)) from error
    ssh = SshAdapter(host, POOL_SIZE) if host.startswith("ssh://") else None

    def client(version: str, seconds: Any) -> docker.APIClient:
        base_url = "tcp://localhost:80" if ssh else host
        made = docker.APIClient(base_url, version, seconds, _tls_for(host) or False, max_pool_size=POOL_SIZE)
        made.trust_env = False  # or REQUESTS_CA_BUNDLE would beat the engine's CA, and each request look up proxies
        if ssh:
            made.mount("http://", ssh)
        return made

    with client(MINIMUM_DOCKER_API_VERSION, PING_SECONDS) as first:
        return client(first.version(api_version=False)["ApiVersion"], None)


def _tls_for(host: str) -> Any:
    """By address, because a stored sandbox may be on another engine than the current one."""
    if not host.startswith("tcp://"):
        return None
    if host == os.environ.get("DOCKER_HOST"):
        return kwargs_from_env()["tls"] if os.environ.get("DOCKER_TLS_VERIFY") else None
    return next((context.TLSConfig for context in docker.ContextAPI.contexts() if context.Host == host), None)


def _explain(host: str, error: Exception) -> str:
    if isinstance(error, APIError):
        return f"Docker refused: {error.explanation or _cause(error)}"
    if isinstance(error, InvalidConfigFile):
        return f"Docker's config.json is damaged: {error}. Mend it, or set DOCKER_CONFIG to another folder."
    if isinstance(error, SSLError | TLSParameterError):
        return (
            f"TLS to Docker at {host} failed: {error}. "
            "Check ca.pem, cert.pem and key.pem in DOCKER_CERT_PATH, or the context's."
        )
    if host.startswith("ssh://"):
        return f"Docker cannot be reached at {host}. Check that `ssh {host} docker version` works with no prompt."
    if _comes_from(error, PermissionError):
        return (
            f"You may not use Docker's socket {host}. Add yourself to the docker group "
            "(`sudo usermod -aG docker $USER`) and log in again, or use rootless Docker or Podman."
        )
    if _comes_from(error, TimeoutError):
        return f"Docker at {host} has been silent for {PING_SECONDS:g} seconds. It may be overloaded or paused."
    if _comes_from(error, ConnectionResetError):
        return f"Docker at {host} takes a connection and then drops it. It may be starting; else see its log."
    start = "Install or start Docker (`sudo systemctl start docker`, or Docker Desktop), or set DOCKER_HOST."
    if shutil.which("podman"):
        start += " For Podman, run `systemctl --user enable --now podman.socket`, or `podman machine start` on a Mac."
    return f"Docker does not answer at {host}. {start}"


def _cause(error: Exception) -> str:
    """It may quote a request's URL, and a build's has the passwords of proxies and mirrors."""
    return re.sub(r"/build\?\S*", "/build", str(error))


def _comes_from(error: BaseException | None, kind: type[OSError]) -> bool:
    """requests and urllib3 each wrap the socket's error in one of their own."""
    while error is not None:
        if isinstance(error, kind):
            return True
        error = error.__cause__ or error.__context__
    return False
