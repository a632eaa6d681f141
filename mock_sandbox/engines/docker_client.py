"""Finds the Docker engine as the `docker` command does, and says what to do when it cannot be reached."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import docker
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.errors import APIError, DockerException, TLSParameterError
from docker.utils import kwargs_from_env
from requests.exceptions import SSLError

from harness.errors import SandboxError
from mock_sandbox.engines.docker_remote import SshAdapter

DEFAULT_ADDRESS = "unix:///var/run/docker.sock"
TIMEOUT_SECONDS = 120
POOL_SIZE = 32


def address() -> str:
    """`DOCKER_HOST`, or else that of the context which `DOCKER_CONTEXT` or `docker context use` has chosen."""
    if host := os.environ.get("DOCKER_HOST"):
        return host
    name = os.environ.get("DOCKER_CONTEXT") or None
    context = docker.ContextAPI.get_context(name)
    if not context:
        raise SandboxError("The chosen Docker context does not exist. See `docker context ls`.")
    return DEFAULT_ADDRESS if context.Name == "default" else str(context.Host)


@contextmanager
def engine_at(host: str | None) -> Iterator[docker.APIClient]:
    """A client for the engine at `host`, or for the current one. Within the block, its errors become `SandboxError`."""
    if not host:
        host = address()
    try:
        yield _client(host)
    except APIError as error:
        raise SandboxError(f"Docker refused: {error.explanation or error}") from None
    except (DockerException, OSError) as error:
        raise SandboxError(f"Docker does not answer at {host}. {_remedy(host, error)}") from error


@cache
def _client(host: str) -> docker.APIClient:
    ssh = SshAdapter(host, POOL_SIZE) if host.startswith("ssh://") else None

    def client(version: str) -> docker.APIClient:
        url = "tcp://localhost:80" if ssh else host
        made = docker.APIClient(url, version, TIMEOUT_SECONDS, _tls_for(host) or False, max_pool_size=POOL_SIZE)
        made.trust_env = False  # or REQUESTS_CA_BUNDLE would beat the engine's CA, and each request look up proxies
        if ssh:
            made.mount("http://", ssh)
        return made

    with client(MINIMUM_DOCKER_API_VERSION) as first:
        return client(first.version(api_version=False)["ApiVersion"])


def _tls_for(host: str) -> Any:
    """By address, because a stored sandbox may be on another engine than the current one."""
    if not host.startswith("tcp://"):
        return None
    if host == os.environ.get("DOCKER_HOST"):
        return kwargs_from_env()["tls"] if os.environ.get("DOCKER_TLS_VERIFY") else None
    return next((context.TLSConfig for context in docker.ContextAPI.contexts() if context.Host == host), None)


def _remedy(host: str, error: Exception) -> str:
    if host.startswith("ssh://"):
        return f"Check that `ssh {host} docker version` works with no prompt."
    if isinstance(error, SSLError | TLSParameterError):
        return f"{error}. Check ca.pem, cert.pem and key.pem in DOCKER_CERT_PATH, or the context's."
    if _was_not_permitted(error):
        return "Add yourself to the docker group (`sudo usermod -aG docker $USER`) and log in again."
    return "Install or start Docker (`sudo systemctl start docker`, or Docker Desktop), or set DOCKER_HOST."


def _was_not_permitted(error: BaseException | None) -> bool:
    """requests and urllib3 each wrap the socket's error in one of their own."""
    while error is not None:
        if isinstance(error, PermissionError):
            return True
        error = error.__cause__ or error.__context__
    return False
