"""Bootstrap recipes: what an adapter needs installed in a sandbox, and installing it once."""

import hashlib
import posixpath
import shlex
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from harness._util import codec
from harness._util.asyncs import uninterrupted
from harness._util.redaction import Secrets, keep_end
from harness.errors import BootstrapError
from harness.sandbox.contract import Sandbox
from harness.terminal import printable

LOCK_SECONDS = 30 * 60
OUTPUT_CHARACTERS = 4000

# ICU's root order for ASCII, which is what JavaScript's localeCompare gives upstream's hashes.
_ICU_ORDER = "\t\n\v\f\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789abcdefghijklmnopqrstuvwxyz"
_RANKS = {ord(character): rank for rank, character in enumerate(_ICU_ORDER)}

# The lock is a symbolic link to the pid of a shell that holds it, so one whose holder has died can be taken.
_HOLD_LOCK = """
mkdir -p {directory} || exit
until ln -s $$ {lock} 2>/dev/null; do
  holder=$(readlink {lock}) || [ -w {directory} ] || {{ echo {directory} is not writable >&2; exit 1; }}
  if [ -n "$holder" ] && ! kill -0 "$holder" 2>/dev/null; then rm -f {lock}; else sleep 0.1; fi
done
echo held
exec sleep {seconds}
"""


def collation_key(text: str) -> tuple[str, str]:
    """A key that sorts `text` as ICU does: punctuation, digits, then letters, with lower case first in a tie."""
    return text.lower().translate(_RANKS), text.swapcase()


def identity_of(parts: Iterable[str | None]) -> str:
    """A short hash of `parts`, computed as upstream does, so that both name a template alike."""
    return hashlib.sha256("".join(f"{part or ''}\0" for part in parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Recipe:
    """What an adapter needs installed in a sandbox.

    Attributes:
        harness_id: The adapter's id.
        bootstrap_dir: Where it is installed, from the sandbox's default directory.
        files: The text of each file to write, by its path from the default directory.
        commands: Shell commands that then run in `bootstrap_dir`, in order.
    """

    harness_id: str
    bootstrap_dir: str
    files: Mapping[str, str]
    commands: Sequence[str]

    @cached_property
    def identity(self) -> str:
        """A hash of the whole recipe. A sandbox that has this one installed needs nothing more."""
        files: list[str] = []
        for path in sorted(self.files, key=collation_key):
            files += [path, self.files[path]]
        commands = codec.dumps_text([{"command": command} for command in self.commands])
        return identity_of([self.harness_id, self.bootstrap_dir, *files, commands, "1"])


async def apply_recipe(sandbox: Sandbox, recipe: Recipe) -> None:
    """Install `recipe` in `sandbox`, unless that was done already. Of several callers at once, one does it.

    Raises:
        BootstrapError: A command failed. The error has its output, and the next call tries again.
    """

    async def install() -> None:
        # A provider may link folders here to its template, which an upgrade must not write through to.
        links = f"find {shlex.quote(recipe.bootstrap_dir)} -mindepth 1 -maxdepth 1 -type l"
        await _run(sandbox, rf"{links} -exec test -d {{}} \; -delete")
        for path, content in recipe.files.items():
            await sandbox.write_text(path, content)
        for command in recipe.commands:
            await _run(sandbox, command, recipe.bootstrap_dir)

    await run_once(sandbox, recipe.bootstrap_dir, recipe.identity, install)


async def has_some_version(sandbox: Sandbox, recipe: Recipe) -> bool:
    """Whether `sandbox` has `recipe` installed, or an earlier one of ours. Upstream's have other files."""
    if await sandbox.read_bytes(_marker(recipe.bootstrap_dir, recipe.identity)) is not None:
        return True
    top_files = [path for path in recipe.files if posixpath.dirname(path) == recipe.bootstrap_dir]
    any_marker = _marker(shlex.quote(recipe.bootstrap_dir), "*")
    listing = await sandbox.run(f"ls -d -- {any_marker} {shlex.join(top_files)}")
    return listing.exit_code == 0


def _marker(directory: str, identity: str) -> str:
    return f"{directory}/.bootstrap-{identity}.ok"


async def run_once(sandbox: Sandbox, directory: str, identity: str, action: Callable[[], Awaitable[None]]) -> None:
    """Run `action` under a lock, unless `directory` in `sandbox` has the marker of `identity`, and leave that marker.

    Older markers are removed, so going back to an earlier identity runs its action again (AX-08).

    Raises:
        BootstrapError: The directory cannot be written.
    """
    marker = _marker(directory, identity)
    if await sandbox.read_bytes(marker) is not None:
        return
    quoted = shlex.quote(directory)
    lock = f"{quoted}/.bootstrap.lock"
    holder = await sandbox.spawn(_HOLD_LOCK.format(directory=quoted, lock=lock, seconds=LOCK_SECONDS))
    held = False

    async def unlock() -> None:
        if held:
            # A link left in a snapshot could name a pid that is in use when the snapshot is started.
            with suppress(Exception):
                await sandbox.run(f"rm -f {lock}")
        await holder.kill()

    try:
        held = await anext(holder.stdout, None) is not None
        if not held:
            cause = b"".join([chunk async for chunk in holder.stderr]).decode(errors="replace")
            raise BootstrapError(f"Cannot bootstrap in {directory}: {printable(cause.strip())}")
        if await sandbox.read_bytes(marker) is None:
            await _run(sandbox, f"rm -f {quoted}/.bootstrap-*.ok")
            await action()
            await sandbox.write_bytes(marker, b"")
    finally:
        await uninterrupted(unlock())


async def _run(sandbox: Sandbox, command: str, directory: str | None = None) -> None:
    done = await sandbox.run(command, working_directory=directory)
    if done.exit_code:
        output = printable(keep_end((done.stdout + done.stderr).strip(), OUTPUT_CHARACTERS))
        message = f"The bootstrap command `{command}` exited with code {done.exit_code}:\n{output}"
        raise BootstrapError(Secrets(command).hide(message))
