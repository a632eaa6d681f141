"""Checks out one commit of a git repository on this machine, so that its credentials never enter a sandbox."""

import asyncio
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from harness._util.asyncs import uninterrupted
from harness._util.redaction import Secrets
from harness.errors import GitError, SettingsError
from harness.sandbox.network.host_proxy import ProxySettings
from harness.sandbox.network.remedies import with_remedies
from harness.sandbox.project.git import GitMissingError, run_git, users_environment
from harness.terminal import printable

FETCH_SECONDS = 600
_PROTOCOLS = "https:http:ssh:git:file"


def is_url(source: str) -> bool:
    """Whether git would take it for one: `scheme://...`, or `user@host:path` as for `scp`."""
    return bool(re.match(r"[a-z][a-z0-9+]*://|[\w.-]+@[\w.-]+:", source))


def without_login(url: str) -> str:
    """The URL with no user or password, either of which may be a token."""
    return re.sub(r"(?<=://)[^/]*@", "", url)


async def check_out(repository: str, ref: str, folder: Path) -> str:
    """Make the empty `folder` a work tree at `ref`, with no other branch, tag or later commit. Returns the commit's id.

    Raises:
        GitError: Git is missing, or the repository or the ref cannot be fetched.
    """
    await _git(folder, "init", "--quiet", "--template=")
    wanted = "FETCH_HEAD"
    try:
        await _fetch(folder, repository, ref)
    except GitError as error:
        if not re.fullmatch("[0-9a-f]{4,40}", ref):
            raise
        # No server takes a short id, and some take no id at all.
        await _fetch(folder, repository, "+refs/heads/*:refs/remotes/all/*", "+refs/tags/*:refs/remotes/tags/*")
        if not await _git(folder, "rev-parse", "--quiet", "--verify", ref):
            raise error
        wanted = ref
    commit = await _git(folder, "rev-parse", "--verify", f"{wanted}^{{commit}}")
    fetched = (folder / ".git" / "FETCH_HEAD").read_text(errors="replace")
    is_branch = wanted == "FETCH_HEAD" and "\tbranch '" in fetched
    place = ["-B", ref.removeprefix("refs/heads/")] if is_branch else ["--detach"]
    await _git(folder, "checkout", "--quiet", *place, commit)
    return commit


async def _git(folder: Path, *arguments: str) -> str:
    """With nobody's configuration, so that no filter or hook runs and every machine gets the same bytes."""
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
    printed = await uninterrupted(asyncio.to_thread(run_git, arguments, folder, env, seconds=FETCH_SECONDS))
    return os.fsdecode(printed).strip()


async def _fetch(folder: Path, repository: str, *refs: str) -> None:
    """With the user's configuration, which has the credentials. It asks no question, and cancelling ends it."""
    options = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--update-shallow"]
    env = users_environment() | {"GIT_ALLOW_PROTOCOL": _PROTOCOLS, "GIT_TERMINAL_PROMPT": "0"}
    with suppress(SettingsError):  # git can use a SOCKS proxy, and names a URL that it cannot use
        env |= ProxySettings(os.environ).variables()
    try:
        process = await asyncio.create_subprocess_exec(
            *["git", "fetch", *options, "--", repository, *refs],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise GitMissingError("git is not installed") from None
    subject = f"Cannot fetch {refs[0]} from {without_login(repository)}"
    try:
        _, said = await asyncio.wait_for(process.communicate(), FETCH_SECONDS)
    except TimeoutError:
        raise GitError(f"{subject}: git did not end in {FETCH_SECONDS} seconds") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        cause = Secrets(repository).hide(without_login(with_remedies(os.fsdecode(said).strip(), os.environ)))
        raise GitError(printable(f"{subject}: {cause}"))
