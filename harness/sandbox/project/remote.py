"""Runs `tree.py` in a sandbox. Its answers are not trusted: they are checked here before anything acts on them."""

import asyncio
import json
import posixpath
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from pydantic import TypeAdapter

from harness import limits
from harness._util import codec
from harness._util.models import validating
from harness.errors import SandboxError
from harness.sandbox.contract import Sandbox
from harness.sandbox.project import tree
from harness.sandbox.project.tree import Entry, Listing, PathUpdate
from harness.terminal import printable

_DAMAGED = "The sandbox gave a damaged account of its files"


class RemoteTree:
    """A directory in a sandbox, with the calls of `Tree`. Each raises `SandboxError` if the sandbox fails."""

    def __init__(self, sandbox: Sandbox, root: str, scratch: str) -> None:
        self._sandbox, self._root = sandbox, root
        self.scratch = scratch
        self._pack_path = f"{scratch}/pack"

    async def list(self, directories: Sequence[str]) -> dict[str, Listing]:
        """See `Tree.list`. An absolute path is listed too."""
        listings: dict[str, Listing] = await self._ask(dict[str, Listing], op="list", directories=directories)
        names = (name for listing in listings.values() for name in listing.entries)
        if listings.keys() != set(directories) or not all(map(is_plain_name, names)):
            raise SandboxError(_DAMAGED)
        return listings

    async def pack(
        self, known: Mapping[str, Entry | None], pack: IO[bytes], budget: int
    ) -> tuple[Sequence[PathUpdate], dict[str, str]]:
        """See `Tree.pack`."""
        answer = tuple[Sequence[PathUpdate], dict[str, str]]
        updates, problems = await self._ask(answer, op="pack", known=known, budget=budget)
        chunks = await self._sandbox.read_stream(self._pack_path)
        if chunks is None:
            raise SandboxError(_DAMAGED)
        async for chunk in chunks:
            pack.write(chunk)
            if pack.tell() > budget:
                raise SandboxError(_DAMAGED)
        if not all(update.name in known and update.offset >= 0 for update in updates):
            raise SandboxError(_DAMAGED)
        updates = [update._replace(old=known[update.name]) for update in updates]
        sizes = [update.new.size or 0 for update in updates if update.new and update.brings_content]
        if min(sizes, default=0) < 0 or sum(sizes) > budget:
            raise SandboxError(_DAMAGED)
        return updates, problems

    async def find(self, directories: Sequence[str], entries: Sequence[Entry]) -> Sequence[str]:
        """See `Tree.find`."""
        found: Sequence[str] = await self._ask(Sequence[str], op="find", directories=directories, entries=entries)
        return found

    async def update(self, updates: Sequence[PathUpdate], pack: IO[bytes]) -> Sequence[str]:
        """`Tree.update` for each, in order."""
        await self._sandbox.write_stream(self._pack_path, chunks_of(pack))
        outcomes: Sequence[str] = await self._ask(Sequence[str], op="update", updates=updates)
        if len(outcomes) != len(updates):
            raise SandboxError(_DAMAGED)
        return outcomes

    async def _ask(self, answer: Any, **request: object) -> Any:
        path = f"{self.scratch}/request.json"
        await self._sandbox.write_bytes(path, json.dumps({"root": self._root, **request}).encode())
        script = f"{self.scratch}/tree.py"
        done = await self._sandbox.run(shlex.join(["python3", "-I", "-S", script, path, self._pack_path]))
        if done.exit_code:
            raise SandboxError(f"Copying the project failed in the sandbox: {printable(done.stderr.strip()[-2000:])}")
        try:
            parsed = codec.loads(done.stdout)
        except ValueError:
            raise SandboxError(_DAMAGED) from None
        with validating(_DAMAGED, SandboxError):
            return _adapter(answer).validate_python(parsed)


@asynccontextmanager
async def remote_tree(sandbox: Sandbox, root: str, writer: str) -> AsyncIterator[RemoteTree]:
    """The scratch directory is named for `writer`, whose next transfer clears what a killed one has left."""
    scratch = posixpath.join(await sandbox.default_directory(), tree.own_name("transfer", writer))
    try:
        await sandbox.write_bytes(f"{scratch}/tree.py", Path(tree.__file__).read_bytes())
        yield RemoteTree(sandbox, root, scratch)
    finally:
        with suppress(SandboxError):
            await asyncio.shield(sandbox.run(f"rm -rf {shlex.quote(scratch)}"))


@cache
def _adapter(answer: Any) -> TypeAdapter[Any]:
    return TypeAdapter(answer)


def is_plain_name(name: str) -> bool:
    """Whether it can name only an entry of a directory."""
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name


async def chunks_of(file: IO[bytes]) -> AsyncIterator[bytes]:
    """A file's bytes from its start, for `write_stream`."""
    file.seek(0)
    while chunk := file.read(limits.MIB):
        yield chunk
