"""Finds the Docker engine as the `docker` command does, and says what to do when it cannot be reached."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import docker
from docker.errors import APIError, DockerException

from harness.errors import SandboxError

DEFAULT_ADDRESS = "unix:///var/run/docker.sock"
TIMEOUT_SECONDS = 120
POOL_SIZE = 32


def address() -> str:
    """`DOCKER_HOST`, or else that of the context which `DOCKER_CONTEXT` or `docker context use` has chosen."""
    if host := os.environ.get("DOCKER_HOST"):
        return host
    name = os.environ.get("DOCKER_CONTEXT") or None
    if not (context := docker.ContextAPI.get_context(name)):
        raise SandboxError("The chosen Docker context does not exist. See `docker context ls`.")
    return DEFAULT_ADDRESS if context.Name == "default" else str(context.Host)


@cache
def _client(host: str) -> docker.APIClient:
    if not host.startswith(("unix://", "tcp://")) or os.environ.get("DOCKER_TLS_VERIFY"):
        raise SandboxError(
            f"Docker at {host} is reached over SSH or TLS, which is not supported. Forward its socket "
            "(`ssh -NL /tmp/docker.sock:/var/run/docker.sock HOST`) and set DOCKER_HOST=unix:///tmp/docker.sock."
        )
    client = docker.APIClient(host, version="auto", timeout=TIMEOUT_SECONDS, max_pool_size=POOL_SIZE)
    client.trust_env = False  # the SDK would look up proxies and .netrc for each request
    return client


@contextmanager
def engine_at(host: str | None) -> Iterator[docker.APIClient]:
    host = host or address()
    try:
        yield _client(host)
    except APIError as error:
        raise SandboxError(f"Docker refused: {error.explanation or error}") from None
    except (DockerException, OSError) as error:
        if "Permission denied" in str(error):
            remedy = "Add yourself to the docker group (`sudo usermod -aG docker $USER`) and log in again."
        else:
            remedy = "Install or start Docker (`sudo systemctl start docker`, or Docker Desktop), or set DOCKER_HOST."
        raise SandboxError(f"Docker does not answer at {host}. {remedy}") from error
