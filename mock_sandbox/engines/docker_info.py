"""What an engine says of itself. It may run in a virtual machine or on another host, so ours tells nothing."""

import time
from dataclasses import dataclass
from functools import lru_cache

from docker import APIClient

from harness.errors import CapabilityUnsupportedError
from mock_sandbox.engines import docker_client
from mock_sandbox.settings import LIMITS, Spec

FRESH_SECONDS = 60  # a virtual machine can be given more cores while a supervisor runs
CGROUP_REMEDY = "A rootless engine needs cgroup v2, with the cpu, memory and pids controllers delegated to your user."


@dataclass(frozen=True)
class EngineInfo:
    """The facts that decide how a container is made."""

    product: str
    version: str
    store: str
    rootless: bool
    cores: int
    memory_bytes: int
    unenforced: frozenset[str]
    """Those of `LIMITS` that it would ignore."""
    can_pause: bool
    remaps_users: bool = False
    """Docker's `userns-remap`, under which no user of a container is one of the host's."""

    @property
    def is_podman(self) -> bool:
        """Whether Podman serves Docker's API."""
        return self.product == "Podman"

    def refuse_unenforced(self, spec: Spec) -> None:
        """Raise `CapabilityUnsupportedError` for a limit that was asked for and would be ignored."""
        if asked := [name for name in LIMITS if name in self.unenforced and getattr(spec, name)]:
            raise CapabilityUnsupportedError(
                f"This {self.product} cannot enforce {', '.join(asked)}. {self.limits_remedy} Or leave the limit out."
            )

    @property
    def limits_remedy(self) -> str:
        """How to let it enforce every limit."""
        return CGROUP_REMEDY if self.rootless else "Its kernel needs the cpu, memory and pids cgroup controllers."


def info_of(client: APIClient) -> EngineInfo:
    """Asked at most once in `FRESH_SECONDS`."""
    return _ask(client, time.monotonic() // FRESH_SECONDS)


@lru_cache(maxsize=8)
def _ask(client: APIClient, period: float) -> EngineInfo:
    version = client.version()
    if any("Podman" in component["Name"] for component in version.get("Components") or ()):
        return _ask_podman(client, version["Version"])
    info = client.info()
    options = {option.split(",")[0].removeprefix("name=") for option in info.get("SecurityOptions") or ()}
    is_containerd = any("containerd.snapshotter" in value for _, value in info.get("DriverStatus") or ())
    has_cgroups = info.get("CgroupDriver") != "none"
    flags = {"memory_mb": "MemoryLimit", "cpus": "CpuCfsQuota", "processes": "PidsLimit"}
    return EngineInfo(
        product="Docker",
        version=version["Version"],
        store="containerd" if is_containerd else info["Driver"],
        rootless="rootless" in options,
        cores=info["NCPU"],
        memory_bytes=info["MemTotal"],
        unenforced=frozenset(name for name, flag in flags.items() if not (has_cgroups and info.get(flag))),
        can_pause=has_cgroups,
        remaps_users="userns" in options,
    )


def _ask_podman(client: APIClient, version: str) -> EngineInfo:
    """Its answer in Docker's form says what the kernel has, and not what this user may use of it."""
    info = docker_client.checked(client.get(f"{client.base_url}/v4.0.0/libpod/info")).json()
    host = info["host"]
    rootless = host["security"]["rootless"]
    has_cgroups = not rootless or host["cgroupVersion"] == "v2"
    usable = (host.get("cgroupControllers") or ()) if has_cgroups else ()
    controllers = {"memory_mb": "memory", "cpus": "cpu", "processes": "pids"}
    return EngineInfo(
        product="Podman",
        version=version,
        store=info["store"]["graphDriverName"],
        rootless=rootless,
        cores=host["cpus"],
        memory_bytes=host["memTotal"],
        unenforced=frozenset(name for name, controller in controllers.items() if controller not in usable),
        can_pause=has_cgroups,
    )
