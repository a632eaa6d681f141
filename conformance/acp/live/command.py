"""Works out which of this machine's files a command needs, so that a sandbox can show it those alone."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import SettingsError

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/dev", "/proc", "/sys", "/nix/store")
_RUNNER = re.compile(r"python[\d.]*|uv|poetry|node|np[mx]|pnpm|yarn|bun|deno|cargo|go|java|dotnet|make|(ba)?sh|env")
_PROJECT_FILES = ("package.json", "pyproject.toml", "deno.json", "Gemfile")


@dataclass(frozen=True)
class HostCommand:
    argv: Sequence[str]
    mounts: Sequence[Path]
    path: Sequence[str]
    """Folders for the front of `PATH`, so that `#!/usr/bin/env NAME` finds what it would find here."""


def locate(command: Sequence[str], mounts: Iterable[Path] = ()) -> HostCommand:
    program = _which(command[0])
    if not program:
        reason = "is not executable" if os.path.isfile(command[0]) and "/" in command[0] else "was not found"
        raise SettingsError(f"The command {command[0]!r} {reason}.")
    files = {arg: Path(os.path.abspath(arg)) for arg in command[1:] if os.path.isfile(arg)}
    programs = [program, *_interpreter(program)]
    needed = [path for each in programs for path in _installation(each)]
    needed += [_project(path) for file in files.values() for path in _links(file)]
    if (
        _RUNNER.fullmatch(program.name) and not files and not _is_shared(Path.cwd())
    ):  # such as `python -m agent` or `npm start`
        needed.append(Path.cwd())
    wanted = [path for path in needed if not _is_system(path)] + [Path(os.path.abspath(path)) for path in mounts]
    return HostCommand(
        [str(program), *(str(files.get(arg, arg)) for arg in command[1:])],
        outermost(wanted),
        [str(each.parent) for each in reversed(programs) if not _is_system(each) or each is not program],
    )


def outermost(paths: Collection[Path]) -> list[Path]:
    return sorted({path for path in paths if not any(parent in paths for parent in path.parents)})


def _interpreter(program: Path) -> list[Path]:
    try:
        with program.open("rb") as file:
            line = os.fsdecode(file.readline(4096))
    except OSError:
        return []
    words = line[2:].split() if line.startswith("#!") else []
    name = next((word for word in words if not word.endswith("/env") and word[0] != "-" and "=" not in word), None)
    return [found] if name and (found := _which(name)) else []


def _which(name: str) -> Path | None:
    if not (found := shutil.which(name)):
        return None
    path = Path(os.path.abspath(found))
    # The shim of a version manager, such as pyenv or asdf, needs the user's home. The manager knows the real program.
    root = path.parent.parent
    search = f"{root / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"
    if path.parent.name == "shims" and (manager := shutil.which(root.name.lstrip("."), path=search)):
        real = subprocess.run([manager, "which", path.name], capture_output=True, text=True, check=False).stdout.strip()
        return Path(real) if os.path.isfile(real) else path
    return path


def _installation(program: Path) -> Iterator[Path]:
    for path in _links(program):
        prefix = path.parent.parent
        if (prefix / "pyvenv.cfg").is_file():
            yield prefix
            yield from _editable_installs(prefix)
            # An environment made of copies has no link to the Python whose library it uses.
            homes = re.findall(r"(?m)^home\s*=\s*(/.+)", (prefix / "pyvenv.cfg").read_text(errors="replace"))
            yield from (library for home in homes if (library := Path(home).parent / "lib").is_dir())
        elif path.parent.name == "bin" and "node_modules" not in path.parts and (prefix / "lib").is_dir():
            # Not the whole prefix, which may be a home directory or `~/.local`.
            yield from (path, prefix / "lib")
        else:
            yield _project(path)


def _editable_installs(environment: Path) -> Iterator[Path]:
    for file in environment.glob("lib/python*/site-packages/*.pth"):
        for line in file.read_text(errors="replace").splitlines():
            if os.path.isabs(line) and os.path.isdir(line) and not _is_shared(Path(line)):
                yield Path(line)


def _links(path: Path) -> list[Path]:
    """The path, and each step on the way to the real file."""
    steps = [path]
    while steps[-1].is_symlink():
        steps.append(Path(os.path.normpath(steps[-1].parent.resolve() / steps[-1].readlink())))
    return [*steps, path.resolve()]


def _project(file: Path) -> Path:
    """The folder that a file belongs to, or the file alone if its folder holds much else."""
    folders = [folder for folder in file.parents if not _is_shared(folder)]
    packages = [folder for folder in folders if folder.name == "node_modules"]
    projects = [folder for folder in folders if any((folder / name).is_file() for name in _PROJECT_FILES)]
    return next(iter([*packages[-1:], *projects, *folders, file]))


def _is_shared(folder: Path) -> bool:
    return any(shared.is_relative_to(folder) for shared in (Path.home(), Path(tempfile.gettempdir()), Path("/tmp")))


def _is_system(path: Path) -> bool:
    return any(map(path.is_relative_to, _SYSTEM))
