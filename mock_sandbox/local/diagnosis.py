"""Finds out what works on this machine by trying it. It builds nothing, and uses the network only to try a proxy."""

import asyncio
import os
import platform
import re
import shutil
import socket
import subprocess
from contextlib import suppress

from harness import limits
from harness.errors import HarnessError, SandboxError
from mock_sandbox import state
from mock_sandbox.diagnosis import Diagnosis
from mock_sandbox.engine_names import EngineName
from mock_sandbox.engines import ENGINES, ISOLATING, engine_problem, host_files
from mock_sandbox.gateway.outbound.diagnosis import diagnose_network
from mock_sandbox.local.provider import LocalSandbox
from mock_sandbox.state import Snapshot

FREE_BYTES = 1024 * limits.MIB
OLDEST_MACOS = 13
OLDEST_NODE = 22
NODE_SECONDS = 10

_PROBE_HOST = "doctor.harness.test"
_PROBE = f"import socket; socket.create_connection(('{_PROBE_HOST}', 80), 20).close()"


async def diagnose() -> list[Diagnosis]:
    """Try the state folder, the way out and each engine. The last finding says what `auto` would choose."""
    network, *engines = await asyncio.gather(diagnose_network(), *map(_try_engine, ENGINES))
    usable = [first.subject for first, *_ in engines if first.works and first.subject in ISOLATING]
    return [
        _system(),
        await asyncio.to_thread(_node),
        *_state_folder(),
        *network,
        *(finding for findings in engines for finding in findings),
        Diagnosis("auto", bool(usable), f"uses {usable[0]}" if usable else "has no engine; mend one of those above"),
    ]


def _system() -> Diagnosis:
    macos = platform.mac_ver()[0]
    system = f"macOS {macos}" if macos else platform.system()
    detail = f"{platform.python_version()} on {system} {platform.machine()}"
    if macos and int(macos.split(".")[0]) < OLDEST_MACOS:
        remedy = f"Before macOS {OLDEST_MACOS}, installs may need a compiler (`xcode-select --install`) and Rust."
        return Diagnosis("python", False, f"{detail}. {remedy}", is_essential=False)
    return Diagnosis("python", True, detail)


def _node() -> Diagnosis:
    version = ""
    with suppress(OSError, subprocess.SubprocessError):
        version = subprocess.run(["node", "--version"], capture_output=True, text=True, timeout=NODE_SECONDS).stdout
    found = re.match(r"v(\d+)\S*", version)
    if found and int(found[1]) >= OLDEST_NODE:
        return Diagnosis("node", True, found[0])
    remedy = f"Install Node {OLDEST_NODE} or later for apps on @vercel/sandbox 5, and for npm's agents outside Docker."
    return Diagnosis("node", False, f"{found[0] if found else 'none on the PATH'}. {remedy}", is_essential=False)


def _state_folder() -> list[Diagnosis]:
    try:
        free = shutil.disk_usage(state.folder("supervisors")).free
        stale = [template for template in Snapshot.all() if template.is_stale and not template.is_needed]
    except (OSError, SandboxError) as error:
        return [Diagnosis("state folder", False, str(error))]
    advice = "" if free >= FREE_BYTES else ". Try `harness sandbox prune --templates`, or move it with HARNESS_HOME."
    found = [Diagnosis("state folder", not advice, f"{state.home()}, {free // limits.MIB:,} MiB free{advice}")]
    if stale:
        detail = f"{len(stale)} unused for {state.TEMPLATE_DAYS} days. `harness sandbox prune` reclaims the room."
        found.append(Diagnosis("templates", False, detail, is_essential=False))
    return found


async def _try_engine(engine: EngineName) -> list[Diagnosis]:
    """Whether it works, and then the details."""
    details: list[Diagnosis] = []
    try:
        if problem := await asyncio.to_thread(engine_problem, engine):
            raise SandboxError(problem)
        details = await asyncio.to_thread(_details, engine)
        if engine == "docker" and not await asyncio.to_thread(_has_image):
            outcome = "answers; the image is built on first use, or now with `harness prepare`"
        else:
            outcome = await _exercise(engine)
    except HarnessError as error:
        return [Diagnosis(engine, False, str(error)), *details]
    return [Diagnosis(engine, True, outcome), *details]


def _details(engine: EngineName) -> list[Diagnosis]:
    if engine == "docker":
        from mock_sandbox.engines.docker_findings import findings

        return findings()
    if engine == "bubblewrap":
        names = ", ".join(["python", *host_files.find_toolchains(os.environ.get("PATH", os.defpath)).names])
        return [Diagnosis("toolchains", True, f"bubblewrap has /usr and your {names}; `mounts` adds others")]
    return []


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
