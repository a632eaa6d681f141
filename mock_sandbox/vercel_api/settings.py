"""What the server was started with, and the kind of local sandbox that follows from it."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.terminal import printable
from mock_sandbox.engine_names import EngineName
from mock_sandbox.engines import engine_named
from mock_sandbox.gateway import host_environment
from mock_sandbox.settings import Host, Spec
from mock_sandbox.vercel_api.errors import bad_request

_RUNTIME_ACCOUNT = {"user": "vercel-sandbox", "home": "/home/vercel-sandbox", "working_directory": "/vercel/sandbox"}
_IMAGE_ACCOUNT = {"user": "ubuntu", "home": "/vercel", "working_directory": "/vercel"}
_MANAGED_IMAGES = "vercel/sandbox/"
DEFAULT_IMAGE = f"{_MANAGED_IMAGES}universal:latest"


@dataclass(frozen=True)
class ServerSettings:
    """The arguments of `VercelApi` that bear on every sandbox, with the engine chosen."""

    engine: EngineName
    routes: Mapping[str, Any] = field(default_factory=dict)
    images: Mapping[str, str] = field(default_factory=dict)
    only_hosts: Sequence[str] | None = None
    """No sandbox reaches any other host, whatever its policy. None is no limit."""

    async def prepare(self) -> None:
        """Build the image now. The first time takes longer than an SDK waits for a reply."""
        if self.engine == "docker":
            host = Host(base_image=os.environ.get("HARNESS_BASE_IMAGE") or None, environment=host_environment())
            await engine_named("docker").prepare(Spec(), host, lambda line: print(printable(line), file=sys.stderr))

    def spec_for(self, runtime: str | None, image: str | None) -> Spec:
        """The local sandbox for one of Vercel's runtimes or images. Raises `ApiError` for an unknown image."""
        local_image = self.images.get(runtime or image or "")
        if image and not local_image and not image.startswith(_MANAGED_IMAGES):
            raise bad_request(f"There is no local stand-in for the image {image!r}. Name one: --image {image}=IMAGE")
        if self.engine == "process":
            account = {}
        elif runtime:
            account = _RUNTIME_ACCOUNT
        else:
            account = _IMAGE_ACCOUNT
        return Spec.model_validate({"engine": self.engine, "image": local_image, **account})
