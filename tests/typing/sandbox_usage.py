"""What a type checker accepts and refuses of `LocalSandbox` and its sessions. It is checked, never run.

Each wrong use has a `type: ignore`, which strict mypy reports if there is no such error.
"""

from pathlib import Path
from typing import assert_type

import respx

from harness.sandbox.network.policy import EgressRecord
from mock_sandbox import LocalSandbox, LocalSession, Mount
from mock_sandbox.state import Snapshot


def right() -> None:
    LocalSandbox()
    LocalSandbox(engine="docker", image="python:3", memory_mb=512, cpus=0.5, processes=64, sudo=True)
    LocalSandbox(ports=[3000], env={"A": "1"}, lifetime=60, pool=2, snapshot="saved")
    LocalSandbox(user="dev", home="/home/dev", working_directory="/src")
    LocalSandbox(network="routes-only", routes={"a.test": "http://127.0.0.1:8000", "b.test": respx.Router()})
    LocalSandbox(network={"mode": "custom", "allowedHosts": ["a.test"]})
    LocalSandbox(mounts=["/data", Path("/data"), Mount(source=Path(), target="project", read_only=False)])


def wrong() -> None:
    LocalSandbox(memory=512)  # type: ignore[call-arg]
    LocalSandbox(engine="podman")  # type: ignore[arg-type]
    LocalSandbox(network="allow-some")  # type: ignore[arg-type]
    LocalSandbox(ports=["3000"])  # type: ignore[list-item]
    LocalSandbox(env={"A": 1})  # type: ignore[dict-item]
    LocalSandbox(routes={"a.test": 8000})  # type: ignore[dict-item]
    LocalSandbox(lifetime="1h")  # type: ignore[arg-type]
    Mount(source=".", readonly=False)  # type: ignore[call-arg]
    Mount(target="project")  # type: ignore[call-arg]


async def sessions(provider: LocalSandbox) -> None:
    assert_type(await provider.resume_session("a"), LocalSession)
    async with provider.create_session(session_id="a") as box:
        assert_type(box, LocalSession)
        assert_type(await box.read_text("a.txt"), str | None)
        assert_type(await box.snapshot("saved"), Snapshot)
        assert_type(await box.egress_log(), list[EgressRecord])
        process = await box.spawn(["cat"], stdin=True, user="root")
        await process.write_stdin(b"text")
        assert_type(await process.wait(), int)

        await box.spawn("ls", cwd="/")  # type: ignore[call-arg]
        await box.set_lifetime("1h")  # type: ignore[arg-type]
        await box.port_endpoint(3000, "ftp")  # type: ignore[arg-type]
    provider.create_session(name="a")  # type: ignore[call-arg]
