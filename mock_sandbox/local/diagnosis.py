"""Finds out what works on this machine by trying it. It uses no network and builds nothing."""

import asyncio
import os
import platform
import shutil
import socket
from typing import NamedTuple

from harness import limits
from harness.errors import HarnessError, SandboxError
from mock_sandbox import state
from mock_sandbox.engine_names import EngineName
from mock_sandbox.engines import ENGINES, ISOLATING, engine_problem
from mock_sandbox.local.provider import LocalSandbox

FREE_BYTES = 1024 * limits.MIB

_PROBE_HOST = "doctor.harness.test"
_PROBE = f"import socket; socket.create_connection(('{_PROBE_HOST}', 80), 20).close()"


class Diagnosis(NamedTuple):
    """One finding: what was tried, whether it works, and the details or the remedy."""

    subject: str
    works: bool
    detail: str


async def diagnose() -> list[Diagnosis]:
    """Try the state folder and each engine. The last finding says what `auto` would choose."""
    engines = await asyncio.gather(*map(_try_engine, ENGINES))
    usable = [finding.subject for finding in engines if finding.works and finding.subject in ISOLATING]
    return [
        Diagnosis("python", True, f"{platform.python_version()} on {platform.system()} {platform.machine()}"),
        _state_folder(),
        *engines,
        Diagnosis("auto", bool(usable), f"uses {usable[0]}" if usable else "has no engine; mend one of those above"),
    ]


def _state_folder() -> Diagnosis:
    try:
        free = shutil.disk_usage(state.folder("supervisors")).free
    except OSError as error:
        return Diagnosis("state folder", False, f"{error}. Set HARNESS_HOME to a folder that you can write.")
    advice = "" if free >= FREE_BYTES else ". Try `harness sandbox prune --templates`, or move it with HARNESS_HOME."
    return Diagnosis("state folder", not advice, f"{state.home()}, {free // limits.MIB:,} MiB free{advice}")


async def _try_engine(engine: EngineName) -> Diagnosis:
    try:
        if problem := await asyncio.to_thread(engine_problem, engine):
            raise SandboxError(problem)
        if engine == "docker" and not await asyncio.to_thread(_has_image):
            return Diagnosis(engine, True, "answers; the image is built on first use, or now with `harness prepare`")
        return Diagnosis(engine, True, await _exercise(engine))
    except HarnessError as error:
        return Diagnosis(engine, False, str(error))


def _has_image() -> bool:
    from mock_sandbox.engines import docker_client, docker_image

    with docker_client.engine_at(None) as client:
        return bool(docker_image.image_id(client, docker_image.default_tag(os.environ.get("HARNESS_BASE_IMAGE"))))


async def _exercise(engine: EngineName) -> str:
    if engine not in ISOLATING:
        async with LocalSandbox(engine=engine).create_session() as box:
            await box.run("true")
        return "runs commands; it isolates nothing"
    with socket.create_server(("127.0.0.1", 0)) as server:
        routes = {_PROBE_HOST: f"http://127.0.0.1:{server.getsockname()[1]}"}
        async with LocalSandbox(engine=engine, network="routes-only", routes=routes).create_session() as box:
            done = await box.run(f'python3 -c "{_PROBE}"')
    if done.exit_code:
        raise SandboxError(f"A sandbox starts, but cannot reach its gateway: {done.stderr.strip()[-200:]}")
    return "runs commands and reaches the gateway"
