"""`ProjectSource`: a folder or a git repository into a sandbox, and a patch out, with nothing kept on this machine.

What a later call needs is kept in the sandbox, so any process can make it. The agent can change that record, so it is
checked like every other answer, and it never names what is read or fetched here: only the caller does.
"""

import hashlib
import os
import posixpath
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from harness._util import codec
from harness._util.blocking import Blocking, as_async
from harness._util.models import WireModel, validating
from harness.errors import SandboxError, SettingsError
from harness.sandbox.contract import Sandbox
from harness.sandbox.project import clone
from harness.sandbox.project.baseline import Baseline
from harness.sandbox.project.project import Project
from harness.sandbox.project.remote import is_plain_name
from harness.sandbox.project.report import PathChange
from harness.sandbox.project.tree import own_name


@dataclass(frozen=True)
class Patch:
    """What was changed in a sandbox's copy of a project. Made by `ProjectSource.patch_from`.

    Attributes:
        data: The patch for `git apply`, with binary files, links and executable bits. It is empty if nothing changed.
        changes: Each changed path. One that the patch lacks has `applied` false, and a `note` that says why.
        left: What git ignores, and what the agent put beside its work directory. It stays in the sandbox.
        commit: The id of the commit that the patch applies to, or None for a folder.
    """

    data: bytes = field(repr=False)
    changes: list[PathChange]
    left: list[str]
    commit: str | None

    @property
    def text(self) -> str:
        """The patch to show. Bytes that are not UTF-8 are replaced, so give `git apply` the `data`."""
        return self.data.decode(errors="replace")

    @property
    def complete(self) -> bool:
        """Whether it has all of the agent's work, so that deleting the sandbox loses nothing."""
        return not self.left and all(change.applied for change in self.changes)


class _CopyRecord(WireModel):
    """What was copied into one work directory."""

    version: Literal[1] = 1
    origin: str | None = None
    """A digest of the repository and the ref. None for a folder, which another machine may have at another path."""
    commit: str | None = Field(default=None, pattern="^[0-9a-f]{40}$")
    baseline: Baseline

    @field_validator("baseline")
    @classmethod
    def _stay_inside(cls, baseline: Baseline) -> Baseline:
        parts = (part for name in baseline.entries for part in name.split("/"))
        if not all(is_plain_name(part) and part.lower() != ".git" for part in parts):
            raise ValueError("has a path that is not the project's")
        return baseline


class ProjectSource:
    """A folder or a git repository for an agent to work on. It is copied in, and the changes come out as a patch.

    It holds only settings, so one serves any number of sandboxes, and another process makes its own. The source is
    never changed. The sandbox needs `python3`, and this machine needs git for a repository and for a patch.

    Args:
        source: A path on this machine, or a git URL. A path with no `ref` is copied as it is now, without what git
            ignores. A URL is fetched here, with this machine's git credentials, and none of them enters the sandbox.
        ref: A branch, tag or commit, to copy in place of the files as they are. For a URL, by default its `HEAD`.
        history: Whether the copy gets a `.git` with the commits so far.

    Raises:
        SettingsError: `source` is empty, or `ref` is not the name of one ref.
    """

    def __init__(self, source: str | os.PathLike[str], *, ref: str | None = None, history: bool = True) -> None:
        if not os.fspath(source):
            raise SettingsError("ProjectSource needs a path or a git URL")
        if ref is not None and (not ref or ref[0] in "-+^" or not ref.isprintable() or set(ref) & set(" :*")):
            raise SettingsError(f"ref must name one branch, tag or commit, not {ref!r}")
        if isinstance(source, str) and clone.is_url(source):
            self._source, self._ref = source, ref or "HEAD"
        else:
            self._source, self._ref = os.path.abspath(os.path.expanduser(source)), ref or ""
        self._history = history
        origin = ascii([clone.without_login(self._source), self._ref])
        self._origin = hashlib.sha256(origin.encode()).hexdigest() if self._ref else None

    def __repr__(self) -> str:
        return f"ProjectSource({clone.without_login(self._source)!r}, ref={self._ref or None!r})"

    async def copy_to(self, sandbox: Sandbox | Blocking[Sandbox], work_dir: str) -> dict[str, str]:
        """Copy the project in. It can serve as the hook `on_session`.

        A second call brings in a folder's later edits, except to files that the agent has changed too. A repository
        stays at the commit that it first got.

        Args:
            sandbox: A running sandbox, such as `session.sandbox`.
            work_dir: Where the copy goes, such as `session.work_dir`. It is made if it is missing.

        Returns:
            Each path that was passed over, with the reason.

        Raises:
            SettingsError: The folder or its ignore rules cannot be read, or `work_dir` has another project.
            LimitError: The project is too large.
            GitError: The repository or the ref cannot be fetched.
            SandboxError: The sandbox fails.
        """
        copy = await _Copy.find(as_async(sandbox), work_dir, self._origin)
        if copy.record and self._ref:
            return {}
        async with self._project(copy, self._ref) as (project, _, commit):
            passed_over = await project.send()
            await copy.save(_CopyRecord(origin=self._origin, commit=commit, baseline=project.baseline))
        return passed_over

    async def patch_from(self, sandbox: Sandbox | Blocking[Sandbox], work_dir: str) -> Patch:
        """All that has changed in the copy, committed or not. It works in any process, also after a resume.

        A repository is fetched again, at the commit that was copied. A folder must still be there, and a file that has
        changed on both sides is left out of the patch.

        Args:
            sandbox: The sandbox that `copy_to` was given, which is left as it is.
            work_dir: The directory that `copy_to` was given.

        Raises:
            SettingsError: No project, or another, was copied there, or the folder cannot be read.
            GitError: Git is missing, or the commit cannot be fetched.
            SandboxError: The sandbox fails, or its account of the files is damaged.
        """
        copy = await _Copy.find(as_async(sandbox), work_dir, self._origin)
        if not copy.record:
            raise SettingsError(f"The sandbox has no record of a project in {copy.work_dir}. Call copy_to first.")
        ref = (copy.record.commit or self._ref) if self._ref else ""
        async with self._project(copy, ref) as (project, scratch, commit):
            report = await project.patch(scratch / "patch")
            return Patch((scratch / "patch").read_bytes(), report.changes, report.left, commit)

    @asynccontextmanager
    async def _project(self, copy: "_Copy", ref: str) -> AsyncIterator[tuple[Project, Path, str | None]]:
        """The project with its baseline, a temporary directory, and the commit if there is a `ref`."""
        with tempfile.TemporaryDirectory(prefix="harness-project-") as directory:
            scratch = Path(directory).resolve()
            folder, commit = Path(self._source), None
            if ref:
                folder = scratch / "checkout"
                folder.mkdir()
                commit = await clone.check_out(self._source, ref, folder)
            baseline_file = scratch / "baseline.json"
            if copy.record:
                copy.record.baseline.save(baseline_file)
            project = Project(
                folder,
                copy.sandbox,
                copy.work_dir,
                baseline_file=baseline_file,
                backups=scratch,
                private=[] if ref else [scratch],
                history=self._history,
            )
            yield project, scratch, commit


@dataclass(frozen=True)
class _Copy:
    """A work directory in a sandbox, and the record of what was copied there."""

    sandbox: Sandbox
    work_dir: str
    record_path: str
    record: _CopyRecord | None

    @classmethod
    async def find(cls, sandbox: Sandbox, work_dir: str, origin: str | None) -> "_Copy":
        default = await sandbox.default_directory()
        work_dir = posixpath.normpath(posixpath.join(default, work_dir))
        path = posixpath.join(default, own_name("project", posixpath.relpath(work_dir, default)))
        stored = await sandbox.read_bytes(path)
        if stored is None:
            return cls(sandbox, work_dir, path, None)
        with validating(f"The sandbox's record of the project in {work_dir} is damaged", SandboxError):
            record = _CopyRecord.model_validate(_parsed(stored))
        if record.origin != origin:
            raise SettingsError(f"{work_dir} in the sandbox has a copy of another source or ref")
        return cls(sandbox, work_dir, path, record)

    async def save(self, record: _CopyRecord) -> None:
        fields = {"version": record.version, "origin": record.origin, "commit": record.commit}
        await self.sandbox.write_bytes(self.record_path, codec.dumps({**fields, "baseline": record.baseline.as_json()}))


def _parsed(stored: bytes) -> object:
    try:
        return codec.loads(stored)
    except ValueError:
        return None
