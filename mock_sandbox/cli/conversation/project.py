"""Copies a project folder into a sandbox, and brings the agent's changes back.

Each path is compared three ways: as it was when both sides last agreed, as it is here, and as it is in the sandbox.
What comes from the sandbox is not trusted. Its archive is read and never extracted.
"""

import asyncio
import itertools
import os
import posixpath
import secrets
import shlex
import tarfile
import tempfile
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, field
from typing import IO

from harness import limits
from harness.errors import LimitError, SandboxError
from harness.sandbox.contract import Sandbox
from mock_sandbox.cli.conversation.folder import NEVER_COPIED, Folder, fingerprint, link_fingerprint, may_cross


@dataclass(frozen=True)
class Change:
    """What the agent did to a path. A deleted file has no fingerprint, and a link has no content."""

    name: str
    fingerprint: str | None
    content: bytes | None = field(default=None, repr=False)

    @property
    def is_link(self) -> bool:
        return self.fingerprint is not None and self.content is None


@dataclass
class Project:
    folder: Folder
    sandbox: Sandbox
    work_dir: str
    agreed: dict[str, str]
    """The fingerprint of each path when both sides last had the same. It is updated in place."""
    ignored: Collection[str] = ()
    """New files that the last `changes()` left out, because git ignores them."""

    async def send(self) -> None:
        """Copy the user's changes in, except to paths that the agent has changed too."""
        busy = {change.name for change in await self.changes()} if self.agreed else set()
        names = {name for name in (*self.folder.names(), *self.agreed) if not self.folder.is_blocked(name)} - busy
        if (
            sum(path.lstat().st_size for name in names if (path := self.folder.root / name).is_file())
            > limits.FILE_BYTES
        ):
            raise _too_large(str(self.folder.root))
        here = {name: found for name in names if (found := self.folder.fingerprint(name))}
        if gone := sorted(names.intersection(self.agreed) - here.keys()):
            await self._run_on(_once(os.fsencode("\0".join(gone))), "xargs -0 rm -f --")
        changed = {name: found for name, found in here.items() if found != self.agreed.get(name)}
        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as archive:
                for name in sorted(changed):
                    archive.add(self.folder.root / name, name, recursive=False)
            await self._run_on(_chunks(file), "tar --no-same-owner -xf -")
        for name in gone:
            del self.agreed[name]
        self.agreed.update(changed)

    async def changes(self) -> list[Change]:
        with tempfile.TemporaryFile() as file:
            await self._download(file)
            try:
                with tarfile.open(fileobj=file, mode="r:") as archive:
                    changes = self._compare(archive)
            except (tarfile.TarError, KeyError) as error:
                raise SandboxError(f"The sandbox sent a damaged archive of its files: {error}") from None
        self.ignored = self.folder.ignored([change.name for change in changes if change.name not in self.agreed])
        return [change for change in changes if change.name not in self.ignored]

    def apply(self, change: Change) -> str | None:
        """Make the change in the folder, or say why not. It stays pending unless its content has come out."""
        try:
            return self._apply(change)
        except OSError as error:
            return f"not applied: {error.strerror}"

    def _apply(self, change: Change) -> str | None:
        name, note = change.name, None
        if change.is_link:
            return "not applied: links are not brought out"
        if self.folder.is_blocked(name):
            return "not applied: its path leads through a link or a file"
        here = self.folder.fingerprint(name)
        target = name
        if here not in (self.agreed.get(name), change.fingerprint):
            copies = (f"{name}.agent{number or ''}" for number in itertools.count())
            target = next(copy for copy in copies if not os.path.lexists(self.folder.root / copy))
            note = "you changed it too, so yours is kept" + (f"; the agent's is {target}" if change.fingerprint else "")
        if change.content is None or change.fingerprint is None:
            if here and not note:
                self.folder.delete(name)
            del self.agreed[name]
        else:
            if here != change.fingerprint:
                self.folder.write(target, change.content, executable=change.fingerprint.endswith("+x"))
            self.agreed[name] = change.fingerprint
        return note

    def _compare(self, archive: tarfile.TarFile) -> list[Change]:
        members = {member.name.removeprefix("./"): member for member in archive if not member.isdir()}
        # Deletions come first, so that a file can take the place of a directory.
        changes = [Change(name, None) for name in sorted(self.agreed.keys() - members.keys())]
        size = 0
        for name in sorted(filter(may_cross, members)):
            member = members[name]
            if member.issym():
                changes.append(Change(name, link_fingerprint(member.linkname)))
            elif (member.isfile() or member.islnk()) and (content := archive.extractfile(member)):
                size += content.seek(0, os.SEEK_END)  # hard links and sparse files are larger than their archive
                if size > limits.FILE_BYTES:
                    raise _too_large("The sandbox's work directory")
                content.seek(0)
                if (found := fingerprint(content, member.mode)) != self.agreed.get(name):
                    content.seek(0)
                    changes.append(Change(name, found, content.read()))
        return [change for change in changes if change.fingerprint != self.agreed.get(change.name)]

    async def _download(self, file: IO[bytes]) -> None:
        excluded = " ".join(f"--exclude={name}" for name in NEVER_COPIED)
        path = self._scratch_path()
        try:
            await self._run(f"COPYFILE_DISABLE=1 tar {excluded} -cf {shlex.quote(path)} .")
            async for chunk in await self.sandbox.read_stream(path) or _once(b""):
                file.write(chunk)
                if file.tell() > limits.FILE_BYTES:
                    raise _too_large("The sandbox's work directory")
        finally:
            await asyncio.shield(self.sandbox.run(f"rm -f {shlex.quote(path)}"))
        file.seek(0)

    async def _run_on(self, input: AsyncIterator[bytes], command: str) -> None:
        path = self._scratch_path()
        await self.sandbox.write_stream(path, input)
        await self._run(f"{{ rm {shlex.quote(path)} && {command}; }} < {shlex.quote(path)}")

    async def _run(self, command: str) -> None:
        done = await self.sandbox.run(command, working_directory=self.work_dir)
        if done.exit_code:
            raise SandboxError(f"Copying the project failed in the sandbox: {done.stderr.strip()[-2000:]}")

    def _scratch_path(self) -> str:
        return posixpath.join(posixpath.dirname(self.work_dir), f".transfer-{secrets.token_hex(8)}")


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data


async def _chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    file.seek(0)
    while chunk := file.read(limits.MIB):
        yield chunk


def _too_large(subject: str) -> LimitError:
    return LimitError(f"{subject} holds more than the limit of {limits.FILE_BYTES // limits.MIB} MiB")
