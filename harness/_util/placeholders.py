"""Placeholders in the data of a profile."""

import re
from collections.abc import Mapping
from typing import Any


def fill(data: Any, replacements: Mapping[str, str]) -> Any:
    """Replace each `{name}` of `replacements` in the strings of `data`. Other braces stay as they are."""
    if isinstance(data, str):
        return re.sub(r"\{(\w+)\}", lambda match: replacements.get(match[1], match[0]), data)
    if isinstance(data, dict):
        return {key: fill(value, replacements) for key, value in data.items()}
    if isinstance(data, list):
        return [fill(item, replacements) for item in data]
    return data
