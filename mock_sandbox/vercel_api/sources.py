"""Fills a new sandbox from a git repository or a tarball. The fetching is done inside it, through its gateway."""

import asyncio
import base64
import re

from mock_sandbox.local.session import LocalSession
from mock_sandbox.vercel_api.errors import bad_request
from mock_sandbox.vercel_api.inputs import FetchedSource, GitSource

_FETCH_SECONDS = 600

# Fetching, unlike cloning, takes a commit as well as a branch, and a directory that is not empty.
_GIT = """set -e
git init -q; git remote add origin "$SOURCE_URL"
if [ -z "$REVISION" ]; then
  REVISION=$(git ls-remote --symref origin HEAD | sed -n 's|^ref: refs/heads/\\([^\t]*\\).*|\\1|p')
fi
if [ -n "$DEPTH" ]; then
  git fetch -q --depth "$DEPTH" origin "${REVISION:-HEAD}"
  git rev-parse -q --verify "origin/$REVISION" >/dev/null || REVISION=FETCH_HEAD
else
  git fetch -q --tags origin
fi
git checkout -q "$REVISION" --
"""
_TARBALL = """set -e
archive=$(mktemp); trap 'rm -f "$archive"' EXIT
curl --fail --silent --show-error --location --output "$archive" "$SOURCE_URL"
tar --no-same-owner -xf "$archive"
"""


async def fetch_source(box: LocalSession, source: FetchedSource) -> None:
    """Fill the working directory. A failure raises `ApiError`, whose message has no password from the URL."""
    script = _TARBALL
    env = {"SOURCE_URL": source.url}
    if isinstance(source, GitSource):
        script = _GIT
        env |= _git_variables(source)
    try:
        async with asyncio.timeout(_FETCH_SECONDS):
            done = await box.run(script, env=env)
    except TimeoutError:
        raise bad_request(f"The {source.type} source was not fetched within {_FETCH_SECONDS} seconds") from None
    if done.exit_code:
        reason = re.sub(r"//[^/\s]*@", "//", done.stderr.strip())[-2000:]
        raise bad_request(f"The {source.type} source could not be fetched: {reason}")


def _git_variables(source: GitSource) -> dict[str, str]:
    env = {"REVISION": source.revision or "", "DEPTH": str(source.depth or ""), "GIT_TERMINAL_PROMPT": "0"}
    if source.username or source.password:  # as a header, so that it is not left in .git/config
        login = base64.b64encode(f"{source.username or ''}:{source.password or ''}".encode()).decode()
        env["GIT_CONFIG_COUNT"] = "1"
        env["GIT_CONFIG_KEY_0"] = "http.extraHeader"
        env["GIT_CONFIG_VALUE_0"] = f"Authorization: Basic {login}"
    return env
