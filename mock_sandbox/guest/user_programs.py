"""Lets the sandbox's user install programs into `~/.local`. An image cannot do it all, as it does not know the home."""

from __future__ import annotations

import os
from contextlib import suppress

NPM_SETTINGS = "/etc/npmrc.user"  # it makes `~/.local` npm's prefix


def image_variables(home: str) -> dict[str, str]:
    """The guest's own, with the folders that the image names for the user's programs at the front of `PATH`."""
    env = dict(os.environ)
    if folders := env.get("HARNESS_USER_PATH"):
        env["PATH"] = f"{folders.replace('~', home)}:{env.get('PATH', os.defpath)}"
    return env


def make_npm_prefix(env: dict[str, str]) -> None:
    """`npm ls -g` fails while it is missing."""
    if env.get("NPM_CONFIG_GLOBALCONFIG") == NPM_SETTINGS:
        for folder in (".local", ".local/lib"):
            with suppress(OSError):  # it is there, or the home is read-only
                os.mkdir(f"{env['HOME']}/{folder}", 0o700)
