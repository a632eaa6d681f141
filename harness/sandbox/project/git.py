"""Runs git, and reads what only it knows of a folder: the ignore files that lie elsewhere, and what it tracks."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from harness.errors import GitError, SettingsError

GIT_SECONDS = 60


class GitMissingError(GitError):
    """Git is not installed on this machine."""


@dataclass(frozen=True)
class GitSettings:
    """Those of one repository, or the user's own where there is no repository."""

    exclude_files: list[Path]
    """A later one overrides an earlier one. They need not exist."""
    ignore_case: bool
    tracked: list[str] = field(default_factory=list)
    not_checked_out: list[str] = field(default_factory=list)
    """The tracked files that a sparse checkout has left out."""
    directory: Path | None = None
    """Where the configuration and hooks are, which need not be called `.git`."""


def is_repository(directory: Path) -> bool:
    """Whether a work tree starts here. In a submodule or a linked work tree, `.git` is a file."""
    return (directory / ".git").is_file() or (directory / ".git" / "HEAD").exists()


def top_of(folder: Path) -> Path | None:
    """Where the work tree starts that a folder is in."""
    return next(filter(is_repository, [folder, *folder.parents]), None)


def prefix_of(top: Path, folder: Path) -> str:
    """What git puts before the names in a folder of a work tree."""
    return "" if folder == top else f"{folder.relative_to(top)}/"


def object_format_of(top: Path) -> str:
    """The name of the repository's hash function. Raises `GitError` if git fails."""
    return "sha256" if ask(top, "config", "--local", "extensions.objectFormat") == "sha256\n" else "sha1"


def read_settings(directory: Path) -> GitSettings:
    """Raises `SettingsError` if git fails, or is missing although the directory is a repository."""
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    try:
        configured = _git(directory, "config", "--path", "core.excludesFile").removesuffix("\n")
    except GitMissingError:
        if is_repository(directory):
            raise undecided(directory, "it is a git repository, and git is not installed") from None
        return GitSettings([default], ignore_case=False)
    personal = directory / (configured or default)
    if not is_repository(directory):
        return GitSettings([personal], ignore_case=False)
    local = _git(directory, "rev-parse", "--git-path", "info/exclude").removesuffix("\n")
    tagged = _git(directory, "ls-files", "-z", "-t", "--cached").split("\0")[:-1]
    return GitSettings(
        exclude_files=[personal, directory / local],
        ignore_case=_git(directory, "config", "--bool", "core.ignoreCase") == "true\n",
        tracked=[line[2:] for line in tagged],
        directory=(directory / _git(directory, "rev-parse", "--git-common-dir").removesuffix("\n")).resolve(),
        not_checked_out=[line[2:] for line in tagged if line.startswith("S ")],
    )


def read_from_index(repository: Path, name: str) -> bytes:
    """The staged content of a tracked file. Raises `SettingsError` if git does not have it."""
    return os.fsencode(_git(repository, "cat-file", "blob", f":0:{name}"))


def undecided(path: Path | str, cause: object) -> SettingsError:
    """The error for a folder of which it cannot be told what git ignores."""
    return SettingsError(f"Nothing was copied, because it cannot be told what git ignores. {path}: {cause}")


def ask(directory: Path, *arguments: str) -> str:
    """What git prints of the user's repository, which is nothing for a name that is unset. Raises `GitError`."""
    # Git reads another user's repository only if it is named. Its configuration is then kept from running a program.
    named = ["--git-dir", ".git", "-c", "core.fsmonitor="] if is_repository(directory) else []
    return os.fsdecode(run_git([*named, *arguments], directory, users_environment()))


def users_environment() -> dict[str, str]:
    """This program's variables, less those that would aim git at another repository."""
    kept = ("GIT_CONFIG_", "GIT_SSH", "GIT_SSL_", "GIT_ASKPASS")
    return {name: value for name, value in os.environ.items() if name.startswith(kept) or name[:4] != "GIT_"}


def run_git(
    arguments: Sequence[str],
    directory: Path,
    env: Mapping[str, str],
    *,
    input: bytes | IO[bytes] = b"",
    output: IO[bytes] | None = None,
    seconds: float = GIT_SECONDS,
) -> bytes:
    """Run git with no network, and return what it prints unless that goes to `output`. Raises `GitError`."""
    name = next((word for word in arguments if re.fullmatch("[a-z][a-z-]*", word)), "")
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=directory,
            env={**env, "GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"},
            input=input if isinstance(input, bytes) else None,
            stdin=None if isinstance(input, bytes) else input,
            stdout=output or subprocess.PIPE,
            stderr=subprocess.PIPE,
            timeout=seconds,
            start_new_session=True,  # a Ctrl-C is ours to handle
        )
    except FileNotFoundError:
        raise GitMissingError("git is not installed") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"`git {name}` did not end in {seconds} seconds") from None
    is_unset = name in ("config", "rev-parse", "symbolic-ref") and done.returncode == 1 and not done.stderr
    if done.returncode and not is_unset:
        raise GitError(f"`git {name}` failed: {os.fsdecode(done.stderr).strip()}")
    return done.stdout or b""


def _git(directory: Path, *arguments: str) -> str:
    try:
        return ask(directory, *arguments)
    except GitMissingError:
        raise
    except GitError as error:
        raise undecided(directory, error) from None
