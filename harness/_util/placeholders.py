"""Placeholders in the data of a profile."""

import re
from collections.abc import Mapping
from typing import Any


def fill(template: Any, values: Mapping[str, str]) -> Any:
    """Replace each `{name}` of `values` in the strings of `template`. Other braces stay as they are."""
    if isinstance(template, str):
        return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), template)
    if isinstance(template, dict):
        return {key: fill(value, values) for key, value in template.items()}
    return [fill(item, values) for item in template] if isinstance(template, list) else template
