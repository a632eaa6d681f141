"""Who a container's user is. That user must own what is mounted, as the host's user does, and no file is chowned.

| Engine and host's user   | Mapping   | How                                                                   |
|--------------------------|-----------|-----------------------------------------------------------------------|
| Rootful, ordinary user   | none      | The container's user has the host user's ids.                         |
| Rootful, root            | `idmap`   | The user is 1000, and the kernel translates the owner of each mount.  |
| Rootless Podman          | `keep-id` | Podman maps the host's user to the container's, and not to its root.  |
| Rootless Docker          | `root`    | Only uid 0 is the host's user, so it is that, with no capability.     |
"""

import json
import os
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath

from docker import APIClient

from mock_sandbox.engines import docker_names
from mock_sandbox.engines.base import UV_CACHE
from mock_sandbox.engines.docker_info import EngineInfo
from mock_sandbox.guest.requests import SandboxAccount
from mock_sandbox.settings import LaunchOptions, Mount, Spec
from mock_sandbox.state import ContainerUser, SandboxRecord

USUAL_ID = 1000
SUBORDINATE_IDS = 65536  # what a rootless engine usually has; a company's uids often lie above

_IDMAP = Path(__file__).with_name("docker_idmap.py")


def user_for(spec: Spec, info: EngineInfo) -> ContainerUser:
    """The user of a new sandbox."""
    user = _hosts_user()
    if info.rootless and max(user.uid, user.gid) >= SUBORDINATE_IDS:
        user = ContainerUser(uid=USUAL_ID, gid=USUAL_ID)
    if any(map(_needs_owner, spec.mounts)):
        if info.rootless and not info.is_podman:
            return ContainerUser(uid=0, gid=0, mapping="root")
        if info.rootless:
            user.mapping = "keep-id"
        elif os.getuid() == 0:
            user.mapping = "idmap"
    return user


def user_of(record: SandboxRecord) -> ContainerUser:
    """The user that a sandbox was made with."""
    return record.container_user or _hosts_user()


def userns_mode(user: ContainerUser) -> str:
    """The container's `UsernsMode`."""
    return f"keep-id:uid={user.uid},gid={user.gid}" if user.mapping == "keep-id" else ""


def environment(record: SandboxRecord, options: LaunchOptions) -> dict[str, str]:
    """The variables that the user's commands start with."""
    env = {"HOME": record.spec.home_path, "USER": record.spec.account}
    if options.bootstrap:
        env["UV_CACHE_DIR"] = UV_CACHE
    if user_of(record).mapping == "root":
        # As uid 0, Claude Code would refuse to skip its prompts, and tar would fail to restore owners.
        env |= {"IS_SANDBOX": "1", "TAR_OPTIONS": "--no-same-owner"}
    return env


def set_up(client: APIClient, record: SandboxRecord, options: LaunchOptions) -> SandboxAccount:
    """Map the mounts of a container that has started and runs no command yet. Gives what its guest is to do."""
    spec, user = record.spec, user_of(record)
    directories = [spec.home_path, spec.work_path, *_above_mounts(spec), *([UV_CACHE] if options.bootstrap else [])]
    account: SandboxAccount = {
        "name": spec.account,
        "uid": user.uid,
        "gid": user.gid,
        "home": spec.home_path,
        "sudo": spec.sudo,
        "directories": [path for path in directories if not spec.is_mounted(path)],
    }
    if user.mapping == "idmap":
        failures = _map_mounts(client, record, user)
        # Root in the container can write anywhere and set any bit, so with sudo there is nothing to guard.
        writable = {spec.target_of(mount): mount.source for mount in spec.mounts if not (mount.read_only or spec.sudo)}
        account["forbidSetuid"] = bool(writable.keys() - failures.keys())
        account["mustWrite"] = {
            target: f"It cannot write to {source}, whose owner cannot be mapped to its user ({failures[target]}). "
            f"That needs a local engine, Linux 5.12 and a local file system. Run as an ordinary user, "
            f"or let uid {user.uid} write there."
            for target, source in writable.items()
            if target in failures
        }
    return account


def _above_mounts(spec: Spec) -> list[str]:
    """The folders between the user's own and each mount. The engine makes them as root's."""
    above = {parent for mount in spec.mounts for parent in PurePosixPath(spec.target_of(mount)).parents}
    own = {PurePosixPath(spec.home_path), PurePosixPath(spec.work_path)}
    return sorted(str(path) for path in above if own.intersection(path.parents))


def make_mount_points(spec: Spec) -> None:
    """Make those that lie in a writable mount. The engine would leave them in the user's folder as its own root's."""
    mounts = {PurePosixPath(spec.target_of(mount)): mount for mount in spec.mounts}
    for target, inner in mounts.items():
        outer = next((parent for parent in target.parents if parent in mounts), None)
        if not outer or mounts[outer].read_only:
            continue
        place = Path(os.path.realpath(mounts[outer].source), target.relative_to(outer))
        if os.path.realpath(place) != str(place) or os.path.exists(place):  # a workload may have left a link
            continue
        with suppress(OSError):  # the engine may be allowed more, or else says what is wrong
            place.parent.mkdir(parents=True, exist_ok=True)
            if os.path.isdir(inner.source):
                place.mkdir()
            else:
                place.touch(exist_ok=False)


def _hosts_user() -> ContainerUser:
    return ContainerUser(uid=os.getuid() or USUAL_ID, gid=os.getgid() or USUAL_ID)


def _needs_owner(mount: Mount) -> bool:
    """A mount that anyone can read is left as it is, so that private files deeper in it stay closed."""
    return not mount.read_only or not os.stat(mount.source).st_mode & stat.S_IROTH


def _map_mounts(client: APIClient, record: SandboxRecord, user: ContainerUser) -> dict[str, str]:
    """Gives the cause for each target that could not be mapped."""
    spec = record.spec
    owned = [spec.target_of(mount) for mount in spec.mounts if _needs_owner(mount)]
    # A mount inside a mapped one goes along: git wants one owner for a folder and its read-only `.git`.
    sources = {
        spec.target_of(mount): mount.source
        for mount in spec.mounts
        if any(map(PurePosixPath(spec.target_of(mount)).is_relative_to, owned))
    }
    container = client.inspect_container(docker_names.container(record))
    job = {"id": container["Id"], "pid": container["State"]["Pid"], "uid": user.uid, "gid": user.gid}
    command = [sys.executable, "-I", "-S", str(_IDMAP)]
    done = subprocess.run(command, input=json.dumps({**job, "sources": sources}), capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"Cannot map the owner of the mounts: {done.stderr.strip()[-500:]}")
    return dict(json.loads(done.stdout))
