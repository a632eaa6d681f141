"""What only git knows of a folder: the ignore files that lie elsewhere, and the files that it tracks."""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import SettingsError

GIT_SECONDS = 60


@dataclass(frozen=True)
class GitSettings:
    """Those of one repository, or the user's own where there is no repository."""

    exclude_files: list[Path]
    """A later one overrides an earlier one. They need not exist."""
    ignore_case: bool
    tracked: list[str] = field(default_factory=list)
    not_checked_out: list[str] = field(default_factory=list)
    """The tracked files that a sparse checkout has left out."""


def is_repository(directory: Path) -> bool:
    """Whether a work tree starts here. In a submodule or a linked work tree, `.git` is a file."""
    return (directory / ".git").is_file() or (directory / ".git" / "HEAD").exists()


def read_settings(directory: Path) -> GitSettings:
    """Raises `SettingsError` if git fails, or is missing although the directory is a repository."""
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    try:
        configured = _git(directory, "config", "--path", "core.excludesFile").removesuffix("\n")
    except FileNotFoundError:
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
        not_checked_out=[line[2:] for line in tagged if line.startswith("S ")],
    )


def read_from_index(repository: Path, name: str) -> bytes:
    """The staged content of a tracked file. Raises `SettingsError` if git does not have it."""
    return os.fsencode(_git(repository, "cat-file", "blob", f":0:{name}"))


def undecided(path: Path | str, cause: object) -> SettingsError:
    """The error for a folder of which it cannot be told what git ignores."""
    return SettingsError(f"Nothing was copied, because it cannot be told what git ignores. {path}: {cause}")


def _git(directory: Path, *arguments: str) -> str:
    # Git reads another user's repository only if it is named. Its configuration is then kept from running a program.
    named = ["--git-dir", ".git", "-c", "core.fsmonitor="] if is_repository(directory) else []
    env = {name: value for name, value in os.environ.items() if name.startswith("GIT_CONFIG_") or name[:4] != "GIT_"}
    try:
        done = subprocess.run(
            ["git", *named, *arguments],
            cwd=directory,
            env=env | {"GIT_ALLOW_PROTOCOL": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=GIT_SECONDS,
            start_new_session=True,  # a Ctrl-C is ours to handle
        )
    except subprocess.TimeoutExpired:
        raise undecided(directory, f"`git {arguments[0]}` did not end in {GIT_SECONDS} seconds") from None
    is_unset = arguments[0] == "config" and done.returncode == 1 and not done.stderr
    if done.returncode and not is_unset:
        raise undecided(directory, f"`git {arguments[0]}` failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)
