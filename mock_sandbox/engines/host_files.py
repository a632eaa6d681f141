"""Which of the host's files a bubblewrap sandbox sees: the system, the user's toolchains, and nothing with secrets."""

import os
import shutil
import stat
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

ETC = Path("/etc")
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
LINKER = ("/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d")

# Not `management`, `net.properties` or the whole of `security`, where passwords and key stores are kept.
_JAVA_FILES = (
    *("jvm*.cfg", "logging.properties", "security/java.security", "security/*.policy", "security/policy"),
    *("security/nss.cfg", "security/*.certs", "security/*.dat"),
)

# The rest of /etc stays out: it may hold keys, and registry settings with passwords, such as Maven's settings.xml.
_SETTINGS = (
    *("fonts", "localtime", "timezone", "locale.alias", "magic", "mime.types", "os-release", "debian_version"),
    *("protocols", "services", "ssl/openssl.cnf", "crypto-policies", "terminfo", "inputrc", "groff"),
    *(f"{folder}/{name}" for folder in ("java*-openjdk", "java/*/*/conf", "java/*/*/lib") for name in _JAVA_FILES),
    *("ssl/certs/java/cacerts", "pki/java/cacerts", "maven/m2.conf", "maven/logging", "m2.conf"),
    *("R/Makeconf", "R/Renviron", "R/ldpaths", "R/repositories"),
)


@dataclass(frozen=True)
class _Toolchain:
    """Programs that are often installed under a home directory, as `<root>/bin/<program>`."""

    programs: tuple[str, ...]
    marker: str
    """What tells its root from some other folder that has a `bin`, such as a home."""
    parts: tuple[str, ...]
    """Patterns for what it needs of its root."""


_LIBRARIES = ("lib", "lib64", "include")
_TOOLCHAINS = (
    _Toolchain(("node", "npm", "npx", "pnpm", "corepack"), "include/node", _LIBRARIES),
    _Toolchain(
        ("java", "javac", "jar", "javadoc", "javap", "jshell", "keytool"),
        "lib/modules",
        ("bin", "lib", "include", "jmods", "release", *(f"conf/{name}" for name in _JAVA_FILES)),
    ),
    _Toolchain(("mvn",), "bin/m2.conf", ("bin", "boot", "lib", "conf/logging")),
    _Toolchain(("go", "gofmt"), "pkg/tool", ("bin", "pkg/tool", "pkg/include", "src", "lib", "VERSION", "go.env")),
    _Toolchain(
        ("rustc", "cargo", "rustdoc", "rustfmt", "cargo-fmt", "cargo-clippy", "clippy-driver"),
        "lib/rustlib",
        ("lib", "libexec", "bin/cargo*", "bin/rust*", "bin/clippy-driver"),
    ),
)


@dataclass
class Toolchains:
    """The toolchains that were found on the user's `PATH`."""

    names: list[str] = field(default_factory=list)
    programs: dict[str, str] = field(default_factory=dict)
    """The real path of each program, by its name."""
    files: list[Path] = field(default_factory=list)


def find_toolchains(path: str) -> Toolchains:
    """Look for each toolchain's first program on `path`. No program is run."""
    found = Toolchains()
    for toolchain in _TOOLCHAINS:
        first = _real_program(toolchain.programs[0], path)
        if not first or not (first.parent.parent / toolchain.marker).exists():
            continue
        found.names.append(toolchain.programs[0])
        files = [first, *(match for part in toolchain.parts for match in first.parent.parent.glob(part))]
        found.files += files
        for name in toolchain.programs:
            real = (first.parent / name).resolve()
            if real.exists() and any(map(real.is_relative_to, files)):
                found.programs[name] = str(real)
    return found


def installation(program: Path) -> list[Path]:
    """A program and its libraries, without the rest of its prefix, which may be somebody's home."""
    return [program, *(program.parents[1] / name for name in _LIBRARIES)]


def settings() -> Iterator[Path]:
    """What toolchains need of /etc, but for anything that its owner has closed to other users."""
    for pattern in _SETTINGS:
        for path in ETC.glob(pattern):
            with suppress(OSError):
                if path.stat().st_mode & stat.S_IROTH:
                    yield path


def is_system(path: Path) -> bool:
    """Whether every sandbox sees `path` already."""
    return any(map(path.is_relative_to, SYSTEM))


def system_folders(path: str) -> list[str]:
    """The folders on `path` that a sandbox sees, such as /usr/local/cuda/bin."""
    return [folder for folder in path.split(os.pathsep) if is_system(Path(folder))]


def _real_program(name: str, path: str) -> Path | None:
    found = shutil.which(name, path=path)
    if not found:
        return None
    rustup = Path(found).with_name("rustup")
    if rustup.exists() and rustup.samefile(found):
        return _rustup_default(name)
    return Path(found).resolve()


def _rustup_default(name: str) -> Path | None:
    """rustup's programs only pass a call on, to the toolchain that its settings name."""
    home = Path(os.environ.get("RUSTUP_HOME") or "~/.rustup").expanduser()
    with suppress(OSError, KeyError, ValueError):
        default = tomllib.loads((home / "settings.toml").read_text("utf-8"))["default_toolchain"]
        for folder in (default, f"{default}-*"):  # the name may leave the platform out
            for program in home.glob(f"toolchains/{folder}/bin/{name}"):
                return program.resolve()
    return None
