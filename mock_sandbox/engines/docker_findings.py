"""What `harness doctor` says of a Docker or Podman engine."""

from harness import limits
from mock_sandbox.diagnosis import Diagnosis
from mock_sandbox.engines import docker_client, docker_credentials
from mock_sandbox.engines.docker_info import EngineInfo, info_of
from mock_sandbox.settings import LIMITS


def findings() -> list[Diagnosis]:
    """Ask the current engine and the credential helpers. It blocks, and raises `SandboxError` if there is no engine."""
    with docker_client.engine_at(None) as client:
        found = _about(info_of(client))
        for problem in docker_credentials.failing_helpers():
            found.append(Diagnosis("docker login", False, f"{problem} Public images are pulled all the same."))
    return [finding._replace(is_essential=False) for finding in found]


def _about(info: EngineInfo) -> list[Diagnosis]:
    engine = (
        f"{info.product} {info.version}, {'rootless' if info.rootless else 'rootful'}, at {docker_client.address()}; "
        f"{info.store} store, {info.cores} cores, {info.memory_bytes // limits.MIB:,} MiB"
    )
    found = [Diagnosis("docker engine", True, engine)]
    if ignored := ", ".join(name for name in LIMITS if name in info.unenforced):
        detail = f"cannot enforce {ignored}: a sandbox has no such limit, and one that asks for it is refused."
        found.append(Diagnosis("docker limits", False, f"{detail} {info.limits_remedy}"))
    else:
        found.append(Diagnosis("docker limits", True, f"enforces {', '.join(LIMITS)}"))
    if info.can_pause:
        found.append(Diagnosis("docker snapshots", True, "can save a running sandbox"))
    else:
        found.append(Diagnosis("docker snapshots", False, f"can save only a stopped sandbox. {info.limits_remedy}"))
    if info.remaps_users:
        detail = "userns-remap makes a sandbox a stranger to your files. Copy them in with `harness sandbox cp`."
        found.append(Diagnosis("docker mounts", False, detail))
    elif info.rootless and not info.is_podman:
        detail = "a sandbox with a writable or private mount runs as its container's uid 0, which is you outside"
        found.append(Diagnosis("docker mounts", True, detail))
    return found
