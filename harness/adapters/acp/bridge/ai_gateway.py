"""AI Gateway templates: JSON values in which `{"$source": ...}` stands for a string. Either end may resolve them."""

import json
from collections.abc import Mapping
from typing import Any

from harness._util.json_values import walk

KEY_SOURCES = ("gateway-api-key", "gateway-authorization")


def template_sources(key: str, base_url: str, app_name: str, app_version: str) -> dict[str, str]:
    return {
        "gateway-api-key": key,
        "gateway-authorization": f"Bearer {key}",
        "gateway-base-url": base_url,
        "client-app": f"{app_name}/{app_version}",
        "client-app-name": app_name,
        "client-app-version": app_version,
    }


def references(template: Any) -> list[dict[str, Any]]:
    return [value for value in walk(template) if type(value) is dict and "$source" in value]


def resolve_variable(template: Any, sources: Mapping[str, str]) -> str:
    return as_variable(_resolve(template, sources))


def as_variable(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _resolve(template: Any, sources: Mapping[str, str]) -> Any:
    if type(template) is list:
        return [_resolve(item, sources) for item in template]
    if type(template) is not dict:
        return template
    if "$source" not in template:
        return {key: _resolve(item, sources) for key, item in template.items()}
    text = template.get("prefix", "") + sources[template["$source"]]
    if (ending := template.get("ensureSuffix")) is None:
        return text + template.get("suffix", "")
    return text.rstrip("/").removesuffix(ending) + ending
