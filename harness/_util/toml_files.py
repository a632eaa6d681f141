"""The versioned TOML files that users write, such as profiles and scripts."""

import tomllib
from os import PathLike
from typing import Any

from harness import limits
from harness.errors import LimitError, SettingsError


def read_toml(path: str | PathLike[str], kind: str, version: int) -> dict[str, Any]:
    """The file's content without its `version` key, which may be left out and may not be newer than `version`."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(limits.LINE_BYTES + 1)
        if len(text) > limits.LINE_BYTES:
            raise LimitError(f"{path}: a {kind} may be at most {limits.LINE_BYTES // limits.MIB} MiB")
        data = tomllib.loads(text)
    except OSError as error:
        raise SettingsError(f"{path}: cannot read the {kind}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path}: a {kind} must be saved as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path}: a {kind} must be TOML: {error}") from None
    except RecursionError:
        raise LimitError(f"{path}: the {kind} is nested too deeply") from None
    found = data.pop("version", version)
    if type(found) is not int or found < 1:
        raise SettingsError(f"{path}: version must be a whole number, such as {version}")
    if found > version:
        raise SettingsError(f"{path}: this {kind} has version {found}, newer than {version}. Upgrade harness-kit.")
    return data
