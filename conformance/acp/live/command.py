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
    """A command with its paths made absolute, and the files and folders that it needs."""

    argv: Sequence[str]
    mounts: Sequence[Path]
    path: Sequence[str]
    """Folders for the front of `PATH`, so that `#!/usr/bin/env NAME` finds what it would find here."""
    directory: Path | None
    """Where it must start, if it finds its code there."""


def locate(command: Sequence[str], mounts: Iterable[Path] = ()) -> HostCommand:
    """Find a command's program and what it needs besides `mounts`. Raises `SettingsError` if it cannot be run."""
    directory = None
    program = _which(command[0])
    if not program:
        reason = "is not executable" if os.path.isfile(command[0]) and "/" in command[0] else "was not found"
        raise SettingsError(f"The command {command[0]!r} {reason}.")
    files = {arg: Path(os.path.abspath(arg)) for arg in command[1:] if os.path.isfile(arg)}
    programs = [program, *_interpreter(program)]
    needed: list[Path] = []
    for each in programs:
        needed += _installation(each)
    for file in files.values():
        needed += map(_project, _links(file))
    # A command such as `python -m agent` or `npm start` names no file, and finds its code in the current directory.
    if _RUNNER.fullmatch(program.name) and not files and not _is_shared(Path.cwd()):
        directory = Path.cwd()
        needed.append(directory)
    wanted = [path for path in needed if not _is_system(path)] + [Path(os.path.abspath(path)) for path in mounts]
    return HostCommand(
        argv=[str(program), *(str(files.get(arg, arg)) for arg in command[1:])],
        mounts=outermost(wanted),
        path=[str(each.parent) for each in reversed(programs) if not _is_system(each) or each is not program],
        directory=directory,
    )


def outermost(paths: Collection[Path]) -> list[Path]:
    """Return the paths that lie inside none of the others, sorted."""
    return sorted({path for path in paths if not any(parent in paths for parent in path.parents)})


def _interpreter(program: Path) -> list[Path]:
    """Return the program that a script's `#!` line names, or nothing."""
    try:
        with program.open("rb") as file:
            line = os.fsdecode(file.readline(4096))
    except OSError:
        return []
    if not line.startswith("#!"):
        return []
    for word in line[2:].split():
        belongs_to_env = word.endswith("/env") or word.startswith("-") or "=" in word
        if not belongs_to_env:
            found = _which(word)
            return [found] if found else []
    return []


def _which(name: str) -> Path | None:
    found = shutil.which(name)
    if not found:
        return None
    path = Path(os.path.abspath(found))
    if path.parent.name != "shims":
        return path
    # The shim of a version manager, such as pyenv or asdf, needs the user's home. The manager knows the real program.
    root = path.parent.parent
    search = f"{root / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"
    manager = shutil.which(root.name.lstrip("."), path=search)
    if not manager:
        return path
    real = subprocess.run([manager, "which", path.name], capture_output=True, text=True, check=False).stdout.strip()
    return Path(real) if os.path.isfile(real) else path


def _installation(program: Path) -> Iterator[Path]:
    for path in _links(program):
        prefix = path.parent.parent
        if (prefix / "pyvenv.cfg").is_file():
            yield prefix
            yield from _editable_installs(prefix)
            # An environment made of copies has no link to the Python whose library it uses.
            homes = re.findall(r"(?m)^home\s*=\s*(/.+)", (prefix / "pyvenv.cfg").read_text(errors="replace"))
            libraries = [Path(home).parent / "lib" for home in homes]
            yield from filter(Path.is_dir, libraries)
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
    if packages:
        return packages[-1]
    for folder in folders:
        if any((folder / name).is_file() for name in _PROJECT_FILES):
            return folder
    return folders[0] if folders else file


def _is_shared(folder: Path) -> bool:
    """Whether a folder is, or holds, the home directory or the temporary one."""
    return any(shared.is_relative_to(folder) for shared in (Path.home(), Path(tempfile.gettempdir()), Path("/tmp")))


def _is_system(path: Path) -> bool:
    return any(map(path.is_relative_to, _SYSTEM))
