"""Click callbacks that read the values of options. No error repeats a value, which may be a secret."""

import math
import os
import re
from pathlib import Path
from typing import Any

import click

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def read_pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """Each `NAME=VALUE`."""
    pairs = [value.partition("=") for value in values]
    if not all(name and target for name, _, target in pairs):
        raise click.BadParameter(f"expected {option.metavar}")
    return {name: target for name, _, target in pairs}


def read_variables(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """Each `NAME=VALUE`, or `NAME` alone for the value that it has here."""
    variables = {}
    for text in values:
        name, has_value, value = text.partition("=")
        if not _VARIABLE.fullmatch(name):
            raise click.BadParameter("expected NAME=VALUE or NAME, with only letters, digits and _ in the name")
        if not has_value and name not in os.environ:
            raise click.BadParameter("a NAME with no =VALUE must be set in your environment")
        variables[name] = value if has_value else os.environ[name]
    return variables


def read_mounts(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[dict[str, Any]]:
    """Each `PATH[:TARGET][:ro|:rw]`, as the fields of a `Mount`."""
    mounts = []
    for text in values:
        source, *rest = text.split(":")
        access = rest.pop() if rest and rest[-1] in ("ro", "rw") else "ro"
        if not source or len(rest) > 1 or (rest and not rest[0].startswith("/")):
            raise click.BadParameter(f"expected {option.metavar}, with an absolute TARGET")
        source = os.path.abspath(os.path.expanduser(source))
        if not os.path.exists(source):
            raise click.BadParameter(f"{click.format_filename(source)} does not exist")
        mounts.append({"source": source, "target": rest[0] if rest else None, "read_only": access == "ro"})
    return mounts


def read_output_file(context: click.Context, option: click.Parameter, value: str | None) -> Path | None:
    """A file that is written at the end, and so is checked at the start."""
    if value is None:
        return None
    path = Path(os.path.realpath(value))
    if value == "-" or value.endswith("/") or (os.path.exists(value) and not path.is_file()) or path.is_dir():
        raise click.BadParameter("expected the name of a regular file")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise click.BadParameter(f"{click.format_filename(path.parent)} is not a folder that you can write to")
    return path


def read_seconds(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    """A length of time. Click's own range lets `nan` and `inf` through."""
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter("expected a number of seconds above 0")
    return value


def refuse_blank(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """An unset shell variable must not pass for an option that was left out."""
    if value is not None and not value.strip():
        raise click.BadParameter("it is empty")
    return value


cassette_option = click.option(
    "--cassette", type=click.Path(path_type=Path), metavar="FILE", help="Replay this recording of a model, offline."
)
record_from_option = click.option(
    "--record-from", metavar="URL|auto", help="Record the --cassette from the model at this base URL."
)


def check_model_options(script: Path | None, cassette: Path | None, record_from: str | None) -> None:
    """Raise `click.UsageError` unless a script and the options of a cassette fit together."""
    if script and cassette:
        raise click.UsageError("Give a script or --cassette, not both.")
    if record_from is not None and not cassette:
        raise click.UsageError("--record-from needs --cassette, the file to record into.")
