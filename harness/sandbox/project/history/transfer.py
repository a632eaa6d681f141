"""Puts a history into a sandbox, and asks what the agent has done to it. The sandbox's git runs only in there."""

import asyncio
import posixpath
import shlex
from collections.abc import Callable
from pathlib import Path

from harness._util.asyncs import uninterrupted
from harness.errors import GitError, SettingsError
from harness.sandbox.contract import RunResult, Sandbox
from harness.sandbox.project.git import GIT_SECONDS
from harness.sandbox.project.history.directory import GitDirectory, build
from harness.sandbox.project.history.source import HistorySource, read_source
from harness.sandbox.project.remote import chunks_of
from harness.sandbox.project.scratch import scratch_repository

# `.git/harness` holds `source`, the digest of the user's repository; `state`, that of the copy before the agent came;
# and `given`, the tips that it was given. An agent that changes them misleads only itself.
_STATE = """
state() { { cat "$GIT_DIR/HEAD"; git for-each-ref; git ls-files -s; } | git hash-object --stdin; }
"""
_LOOK = f"""{_STATE}
if ! command -v git >/dev/null; then echo no-git
elif [ ! -e .git ]; then echo wanted
elif [ "$(cat .git/harness/source)" = "$SOURCE" ]; then echo current
elif [ "$(cat .git/harness/state)" = "$(state)" ]; then echo wanted
else echo changed
fi
"""
_INSTALL = f"""{_STATE}
set -e
mkdir -p "$GIT_DIR/refs/heads" "$GIT_DIR/refs/tags" "$GIT_DIR/objects" "$GIT_DIR/info" "$GIT_DIR/hooks"
git rev-parse --git-dir >/dev/null
git update-index -q --unmerged --ignore-submodules --refresh >/dev/null || true
state >"$GIT_DIR/harness/state"
if [ -e .git ]; then mv .git "$GIT_DIR.old"; fi
mv "$GIT_DIR" .git
"""
_OTHER_COMMITS = "git rev-list -1 --ignore-missing --all ^HEAD --stdin <.git/harness/given"


class RemoteHistory:
    """The repository of one directory in a sandbox. Each call raises `SandboxError` if the sandbox fails."""

    def __init__(self, sandbox: Sandbox, directory: str) -> None:
        self._sandbox, self._directory = sandbox, directory

    async def send(self, top: Path, folder: Path, is_ignored: Callable[[str], bool], draft: str) -> str | None:
        """Give it the history of `folder`, whose work tree starts at `top`. Returns what was left out, if anything.

        One that is out of date is replaced, unless the agent has changed it. `draft` is a path to build it at.
        """
        try:
            source = await asyncio.to_thread(read_source, top, folder)
            found = await self._run(_LOOK, SOURCE=source.digest)
            match found.stdout.strip():
                case "current":
                    return None
                case "wanted":
                    return await self._replace(source, is_ignored, draft)
                case "no-git":
                    return "the history, as the sandbox has no git"
                case _:
                    return "your latest history, as the agent has changed its own"
        except (GitError, SettingsError) as error:  # with no history, less enters than the user has allowed
            return f"the history: {error}"

    async def holds_work(self) -> bool:
        """Whether it has commits or stashes of the agent's that are not checked out, or is not a repository of ours."""
        done = await self._run(_OTHER_COMMITS)
        return bool(done.exit_code or done.stdout)

    async def _replace(self, source: HistorySource, is_ignored: Callable[[str], bool], draft: str) -> str | None:
        with scratch_repository(source.object_format) as scratch:
            built = await uninterrupted(asyncio.to_thread(build, scratch, source, is_ignored))
            if built is None:
                return None
            await self._write(built, draft)
        done = await self._run(_INSTALL, GIT_DIR=draft)
        if done.exit_code:
            raise GitError(f"the sandbox's git cannot use it: {done.stderr.strip()[-300:]}")
        return "; ".join(built.left_out) or None

    async def _write(self, built: GitDirectory, draft: str) -> None:
        for name, content in built.files.items():
            path = posixpath.join(draft, name)
            if isinstance(content, bytes):
                await self._sandbox.write_bytes(path, content)
            else:
                with content.open("rb") as file:
                    await self._sandbox.write_stream(path, chunks_of(file))

    async def _run(self, script: str, **variables: str) -> RunResult:
        """Git is told where its directory is, or it would look in those above. The agent may have made it hang."""
        env = {"GIT_DIR": ".git", "GIT_WORK_TREE": ".", **variables}
        try:
            async with asyncio.timeout(GIT_SECONDS):
                return await self._sandbox.run(f"cd {shlex.quote(self._directory)} || exit\n{script}", env=env)
        except TimeoutError:
            return RunResult(1, "", f"it did not end in {GIT_SECONDS} seconds")
