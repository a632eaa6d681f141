"""The variables in which an agent takes its model's base URL, and what else it needs to use that URL."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from harness._util.codec import dumps_text, loads
from harness._util.json_values import as_string, dig
from harness._util.placeholders import fill
from harness.errors import SettingsError
from harness.sandbox.credentials import Environment

_MODEL = "{model}"


def url_in(env: Environment, place: str) -> str | None:
    """The URL at `place`: a variable, or a dotted path into its JSON. Raises `SettingsError` if it holds no JSON."""
    variable, *path = place.split(".")
    if not path or not env.get(variable):
        return env.get(variable)
    try:
        root = loads(env[variable])
        return as_string(root, *_keys(root, path))
    except (ValueError, TypeError):
        raise SettingsError(f"{variable} must hold a JSON object, with a URL at {'.'.join(path)} if any") from None


def with_url(env: Environment, place: str, url: str) -> str:
    """The value of the variable of `place`, with `url` instead of the one that `url_in` found there."""
    variable, *path = place.split(".")
    if not path:
        return url
    if url == url_in(env, place):
        return env[variable]
    root = loads(env[variable])
    *parents, last = _keys(root, path)
    dig(root, *parents)[last] = url
    return dumps_text(root)


def filled(template: Any, replacements: Mapping[str, str]) -> Any:
    """Fill the placeholders of keys and values. With no `model`, the entries that name it are left out."""
    if not isinstance(template, dict):
        return fill(template, replacements)
    return {
        fill(key, replacements): filled(value, replacements)
        for key, value in template.items()
        if "model" in replacements or not (_MODEL in key or (isinstance(value, str) and _MODEL in value))
    }


def combined(present: str | None, added: Any, *, added_wins: bool) -> str:
    """A variable's value when `added` meets the one that it has. Two JSON objects are merged."""
    value = added
    if present:
        own: Any = present
        if isinstance(added, dict):
            with suppress(ValueError):
                own = loads(present)
        value = _merged(own, added) if added_wins else _merged(added, own)
    return value if isinstance(value, str) else dumps_text(value)


def _merged(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merged(under.get(key), value) for key, value in over.items()}
    return over


def _keys(root: Any, path: list[str]) -> list[Any]:
    """In a path, `{field}` stands for the value of a top-level field."""
    return [dig(root, key[1:-1]) if key.startswith("{") else key for key in path]
