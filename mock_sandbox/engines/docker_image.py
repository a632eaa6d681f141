"""The image that Docker sandboxes run on: the user's, or ours, which is built on first use."""

import io
import json
import re
import tarfile
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path

from docker import APIClient
from docker.auth import encode_header
from docker.errors import APIError, NotFound
from docker.utils.config import load_general_config
from docker.utils.proxy import ProxyConfig

from harness._util.json_values import JsonObject
from harness.errors import SandboxError
from harness.sandbox.network.host_proxy import ProxySettings
from harness.sandbox.network.trust import host_bundle
from mock_sandbox import state
from mock_sandbox.engines import docker_client, docker_credentials
from mock_sandbox.engines.base import Progress
from mock_sandbox.engines.docker_credentials import Login
from mock_sandbox.gateway.outbound.diagnosis import explain_build_failure
from mock_sandbox.gateway.registries import find_registries
from mock_sandbox.settings import Host

DOCKERFILE = Path(__file__).with_name("Dockerfile")
REPOSITORY = "harness-kit-sandbox"
LOG_LINES = 20

_STEP = re.compile(r"(Step|STEP) \d+/\d+")  # as Docker and Podman write it


def default_tag(base_image: str | None) -> str:
    """The name of our image, which changes with the Dockerfile and the base image."""
    return f"{REPOSITORY}:{state.digest(DOCKERFILE.read_bytes(), base_image or None)}"


def image_id(client: APIClient, name: str) -> str | None:
    """The id of the image of that name, or None if the engine does not have it."""
    try:
        return str(client.inspect_image(name)["Id"])  # type: ignore[no-untyped-call]
    except NotFound:
        return None


def pull(client: APIClient, name: str, host: Host, progress: Progress) -> None:
    """Fetch an image from its registry. Raises `SandboxError` with the cause."""
    progress(f"Pulling the image {name}")
    login = docker_credentials.login_for(name)
    try:
        events = client.pull(name, stream=True, decode=True, auth_config=login.credentials)
        cause = next(filter(None, map(_error_in, events)), None)
    except APIError as error:
        cause = error.explanation or str(error)
    if cause:
        failure = f"The image {name} is not on this machine and cannot be pulled ({cause})."
        advice = f"Check its name, then `docker pull {name}` or build it."
        raise SandboxError(" ".join([failure, advice, *_pull_advice(login, host)]))


def build(client: APIClient, host: Host, progress: Progress) -> None:
    """Build our image with the host's mirrors and CA bundle. Raises `SandboxError` with the end of the log."""
    progress("Building the sandbox image. This happens once, and takes a minute or two.")
    base_image = host.base_image or _default_base()
    login = docker_credentials.login_for(base_image)
    log: deque[str] = deque(maxlen=LOG_LINES)
    for event in _build_events(client, host, base_image, login):
        if cause := _error_in(event):
            advice = "The build needs the network once. HARNESS_BASE_IMAGE names another Debian base with Node."
            lines = [f"Cannot build the sandbox image: {cause}", *log, advice, *_pull_advice(login, host)]
            raise SandboxError(explain_build_failure("\n".join(lines), host.environment))
        for line in filter(None, map(str.strip, event.get("stream", "").splitlines())):
            log.append(line)
            if _STEP.match(line):
                progress(f"  {line[:100]}")


def _build_events(client: APIClient, host: Host, base_image: str, login: Login) -> Iterator[JsonObject]:
    """The SDK's `build` asks every credential helper for every registry, and fails if any of them does."""
    proxies = load_general_config().get("proxies", {})
    configured = ProxyConfig.from_dict(proxies.get(client.base_url, proxies.get("default", {}))).get_environment()
    arguments = {
        **configured,
        **ProxySettings(host.environment).variables(),
        **find_registries(host.environment).variables,
        "BASE_IMAGE": base_image,
    }
    options = {
        "t": default_tag(host.base_image),
        "buildargs": json.dumps(arguments),
        "networkmode": "host",  # mirrors are often reachable from the host alone
        "rm": "1",
        "forcerm": "1",
    }
    logins = {login.server: login.credentials} if login.credentials else {}
    with client.post(
        docker_client.url(client, "build"),
        data=_context({"Dockerfile": DOCKERFILE.read_bytes(), "host-ca.pem": host_bundle(host.environment)}),
        params=options,
        headers={"Content-Type": "application/x-tar", "X-Registry-Config": encode_header(logins)},
        stream=True,
    ) as response:
        yield from map(json.loads, filter(None, docker_client.checked(response).iter_lines()))


def _pull_advice(login: Login, host: Host) -> Iterator[str]:
    if login.problem:
        yield login.problem
    if ProxySettings(host.environment).is_used:
        yield "The engine pulls images through its own proxy setting, not HTTPS_PROXY: see docs/company-networks.md."


def _default_base() -> str:
    return str(re.findall(r"^ARG BASE_IMAGE=(\S+)", DOCKERFILE.read_text(), re.MULTILINE)[0])


def _error_in(event: JsonObject) -> str | None:
    """`error` is deprecated for `errorDetail` since API 1.48."""
    detail = event.get("errorDetail") or {}
    cause = detail.get("message") or event.get("error") or detail
    return str(cause).strip() if cause else None


def _context(files: Mapping[str, bytes]) -> io.BytesIO:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    buffer.seek(0)
    return buffer
