"""Linux namespaces through bubblewrap: the host's system read-only, and none of its users' files."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

from typing_extensions import override

from harness.errors import SandboxError
from mock_sandbox import state
from mock_sandbox.engines import apparmor, host_files
from mock_sandbox.engines.base import GUEST, UV_CACHE, StartedGuest
from mock_sandbox.engines.directory import PYTHON, DirectoryEngine, GuestProcess, tools_folder
from mock_sandbox.guest.link import Link
from mock_sandbox.guest.user_programs import NPM_SETTINGS
from mock_sandbox.settings import LaunchOptions, Spec
from mock_sandbox.state import SandboxRecord, Snapshot

UID = "1000"
OURS = Path("/opt/harness")
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_NAMESPACES = (
    *("--unshare-all", "--unshare-user", "--uid", UID, "--gid", UID, "--hostname", "sandbox"),
    *("--cap-drop", "ALL", "--die-with-parent", "--new-session", "--proc", "/proc", "--dev", "/dev"),
)
_OTHER_BUNDLES = ("/etc/ssl/cert.pem", "/etc/pki/tls/cert.pem", "/etc/pki/tls/certs/ca-bundle.crt")

# What the guest will need of the kernel: a network namespace of its own inside bubblewrap's.
_PROBE = "import ctypes, sys; sys.exit(ctypes.CDLL(None).unshare(0x50000000) and 'nested namespaces are refused')"


class BubblewrapEngine(DirectoryEngine):
    """Runs each guest under `bwrap`, with the sandbox's directories bound in."""

    def __init__(self) -> None:
        self._works = False

    @override
    def problem(self) -> str | None:
        if self._works:
            return None
        if sys.platform != "linux":
            return "bubblewrap runs on Linux only."
        if not shutil.which("bwrap"):
            return "bubblewrap is not installed. Install it, for example with `sudo apt-get install bubblewrap`."
        probe = subprocess.run([*_confinement(), PYTHON, "-I", "-S", "-c", _PROBE], capture_output=True, check=False)
        self._works = not probe.returncode
        if self._works:
            return None
        remedy = apparmor.remedy() or "It needs unprivileged user namespaces, which containers often lack."
        return f"bubblewrap cannot make a sandbox here: {probe.stderr.decode(errors='replace').strip()}. {remedy}"

    @override
    async def start(self, record: SandboxRecord, options: LaunchOptions, link: Link) -> StartedGuest:
        spec = record.spec
        toolchains = host_files.find_toolchains(options.path)
        tools = tools_folder(toolchains.programs)
        env = _environment(spec, options)
        (record.directory / "tmp").mkdir(mode=0o700, exist_ok=True)
        binds = {
            "/tmp": record.directory / "tmp",
            spec.home_path: record.directory / "files" / "home",
            spec.work_path: record.directory / "files" / "work",
        }
        if options.bootstrap:
            # Not the host's own cache: what a package's install script does to this one stays in sandboxes.
            env["UV_CACHE_DIR"] = UV_CACHE
            binds[UV_CACHE] = state.folder(state.BOOTSTRAP_CACHE)
        mounted = {spec.target_of(mount): Path(mount.source) for mount in spec.mounts}
        layers = [state.home() / Snapshot.kind / key / "shared" for key in record.layers]
        readable = [*toolchains.files, (tools / "uv").resolve(), *layers]
        _refuse_links_on_the_way(binds, [*host_files.installation(PYTHON), *readable])
        _refuse_links_on_the_way({**binds, **mounted}, map(Path, [*binds, *mounted]))
        command = [
            *_confinement(binds, readable),
            *("--as-pid-1", "--ro-bind", str(tools), f"{OURS}/bin", "--ro-bind", str(GUEST), f"{OURS}/guest"),
            *("--tmpfs", "/etc/ssl/certs", "--tmpfs", "/var/tmp"),
            *_bundle_links(),
            *_read_only(host_files.settings()),
            *_settings_files(record),
            *_mounts(spec),
            *("--remount-ro", "/"),
        ]
        guest = await GuestProcess.start(command, OURS)
        await guest.connect(link)
        return StartedGuest(spec.work_path, env, guest.end)

    @override
    async def copy(self, source: Path, parent: Path, confined: Sequence[str] = ()) -> None:
        """Confined, because a running workload could swap a file for a link to one of the host's."""
        await super().copy(source, parent, _confinement({str(parent): parent}, [source]))

    @override
    async def remove(self, record: SandboxRecord | Snapshot) -> None:
        pass


def _environment(spec: Spec, options: LaunchOptions) -> dict[str, str]:
    installed = [f"{spec.home_path}/.local/bin", "/vercel/bin"]  # as in the Docker image
    path = [*installed, f"{OURS}/bin", *SYSTEM_PATH.split(":"), *host_files.system_folders(options.path)]
    return {
        "HOME": spec.home_path,
        "USER": spec.account,
        "PATH": ":".join(dict.fromkeys(path)),
        "NPM_CONFIG_GLOBALCONFIG": NPM_SETTINGS,
    }


def _confinement(writable: dict[str, Path] | None = None, readable: Iterable[Path] = ()) -> list[str]:
    """Outer paths are bound first, so that they do not cover inner ones."""
    command = [shutil.which("bwrap") or "bwrap", *_NAMESPACES]
    for path in (*host_files.SYSTEM, *host_files.LINKER):
        if path in host_files.SYSTEM and os.path.islink(path):  # as /bin is where /usr is merged
            command += ["--symlink", os.readlink(path), path]
        else:
            command += ["--ro-bind-try", path, path]
    for target, source in sorted((writable or {}).items()):
        command += ["--bind", str(source), target]
    extras = (*host_files.installation(PYTHON), *readable)
    return command + _read_only(path for path in extras if not host_files.is_system(path))


def _read_only(paths: Iterable[Path]) -> list[str]:
    return [word for path in paths for word in ("--ro-bind-try", str(path), str(path))]


def _refuse_links_on_the_way(binds: dict[str, Path], targets: Iterable[Path]) -> None:
    """bubblewrap makes each mount point before it hides the host, and would follow a link that a workload left."""
    for inner, (outer, source) in product(targets, binds.items()):
        if inner.is_relative_to(outer):
            place = source.resolve() / inner.relative_to(outer)
            if place.resolve() != place:
                raise SandboxError(f"Cannot mount at {inner}: there is a symbolic link on the way to {place}")


def _settings_files(record: SandboxRecord) -> list[str]:
    spec = record.spec
    contents = {
        "passwd": f"{spec.account}:*:{UID}:{UID}::{spec.home_path}:/bin/bash\nnobody:*:65534:65534::/:/bin/false\n",
        "group": f"{spec.account}:*:{UID}:\nnogroup:*:65534:\n",
        "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
        "resolv.conf": "nameserver 127.0.0.1\n",
        Path(NPM_SETTINGS).name: "prefix=${HOME}/.local\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    }
    arguments = []
    for name, content in contents.items():
        (record.directory / name).touch(mode=0o600)
        (record.directory / name).write_text(content)
        arguments += ["--ro-bind", str(record.directory / name), f"/etc/{name}"]
    return arguments


def _bundle_links() -> list[str]:
    arguments = []
    for path in _OTHER_BUNDLES:
        arguments += ["--symlink", "/etc/ssl/certs/ca-certificates.crt", path]
    return arguments


def _mounts(spec: Spec) -> list[str]:
    arguments = []
    for mount in sorted(spec.mounts, key=spec.target_of):
        arguments += ["--ro-bind" if mount.read_only else "--bind", mount.source, spec.target_of(mount)]
    return arguments
