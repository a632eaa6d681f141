"""The variables that point an agent at Vercel's AI Gateway, which has nothing to do with a sandbox's gateway.

Each is written as an expression: a JSON value in which a reference, `{"$source": name}`, stands for a string. Our host
resolves them itself, and upstream's may leave that to the bridge.
"""

import json
from collections.abc import Mapping
from typing import Any

from harness._util.json_values import JsonObject, walk


def source_values(key: str, base_url: str, app_name: str, app_version: str) -> dict[str, str]:
    """The string that each name of a `$source` stands for."""
    return {
        "gateway-api-key": key,
        "gateway-authorization": f"Bearer {key}",
        "gateway-base-url": base_url,
        "client-app": f"{app_name}/{app_version}",
        "client-app-name": app_name,
        "client-app-version": app_version,
    }


SOURCES = tuple(source_values("", "", "", ""))


def references(expression: Any) -> list[JsonObject]:
    """The `$source` objects in an expression, at any depth."""
    return [value for value in walk(expression) if type(value) is dict and "$source" in value]


def holds_key(expression: Any) -> bool:
    """Whether the AI Gateway's key would be part of the expression's value."""
    return any(one["$source"] in ("gateway-api-key", "gateway-authorization") for one in references(expression))


def resolve_variable(expression: Any, sources: Mapping[str, str]) -> str:
    """The text of a variable, with each reference replaced by its string from `sources`."""
    return as_variable(_resolve(expression, sources))


def as_variable(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _resolve(expression: Any, sources: Mapping[str, str]) -> Any:
    if type(expression) is list:
        return [_resolve(item, sources) for item in expression]
    if type(expression) is not dict:
        return expression
    if "$source" not in expression:
        return {key: _resolve(item, sources) for key, item in expression.items()}
    text = expression.get("prefix", "") + sources[expression["$source"]]
    ending = expression.get("ensureSuffix")
    if ending is None:
        return text + expression.get("suffix", "")
    return text.rstrip("/").removesuffix(ending) + ending
