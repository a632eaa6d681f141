"""The image that Docker sandboxes run on: the user's, or ours, which is built on first use."""

import io
import tarfile
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from docker import APIClient
from docker.errors import APIError, ImageNotFound

from harness.errors import SandboxError
from mock_sandbox import state
from mock_sandbox.engines.base import Progress
from mock_sandbox.gateway.host import host_bundle
from mock_sandbox.gateway.registries import find_registries
from mock_sandbox.settings import Host

DOCKERFILE = Path(__file__).with_name("Dockerfile")
REPOSITORY = "harness-kit-sandbox"
LOG_LINES = 20


def default_tag(base_image: str | None) -> str:
    """The name of our image, which changes with the Dockerfile and the base image."""
    return f"{REPOSITORY}:{state.digest(DOCKERFILE.read_bytes(), base_image or None)}"


def image_id(client: APIClient, name: str) -> str | None:
    """The id of the image of that name, or None if the engine does not have it."""
    try:
        return str(client.inspect_image(name)["Id"])  # type: ignore[no-untyped-call]
    except ImageNotFound:
        return None


def pull(client: APIClient, name: str, progress: Progress) -> None:
    """Fetch an image from its registry. Raises `SandboxError` with the cause."""
    progress(f"Pulling the image {name}")
    cause = None
    try:
        for event in client.pull(name, stream=True, decode=True):
            if "error" in event:
                cause = event["error"]
                break
    except APIError as error:
        cause = error.explanation
    if cause:
        raise SandboxError(
            f"The image {name} is not on this machine and cannot be pulled ({cause}). "
            f"Check its name, then `docker pull {name}` or build it."
        )


def build(client: APIClient, host: Host, progress: Progress) -> None:
    """Build our image with the host's mirrors and CA bundle. Raises `SandboxError` with the end of the log."""
    progress("Building the sandbox image. This happens once, and takes a minute or two.")
    arguments = dict(find_registries(host.environment).variables)
    if host.base_image:
        arguments["BASE_IMAGE"] = host.base_image
    events = client.build(
        fileobj=_context({"Dockerfile": DOCKERFILE.read_bytes(), "host-ca.pem": host_bundle(host.environment)}),
        custom_context=True,
        tag=default_tag(host.base_image),
        buildargs=arguments,
        network_mode="host",  # mirrors are often reachable from the host alone
        rm=True,
        forcerm=True,
        decode=True,
    )
    log: deque[str] = deque(maxlen=LOG_LINES)
    for event in events:
        if "error" in event:
            raise SandboxError(
                "\n".join([f"Cannot build the sandbox image: {event['error']}", *log])
                + "\nThe build needs the network once. HARNESS_BASE_IMAGE names another Debian base with Node."
            )
        for line in filter(None, map(str.strip, event.get("stream", "").splitlines())):
            log.append(line)
            if line.startswith("Step "):
                progress(f"  {line[:100]}")


def _context(files: Mapping[str, bytes]) -> io.BytesIO:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    buffer.seek(0)
    return buffer
