"""Keeps the secrets of an environment out of what is quoted in errors and logs."""

import re
from collections.abc import Mapping
from typing import Any

SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
_SHORTEST = 8  # a shorter value would match ordinary words


class Secrets:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._values = [value for name, value in env.items() if SECRET_NAME.search(name) and len(value) >= _SHORTEST]

    def hide(self, value: Any) -> Any:
        """A text or other JSON value without them."""
        if type(value) is dict:
            return {key: self.hide(item) for key, item in value.items()}
        if type(value) is list:
            return [self.hide(item) for item in value]
        for secret in self._values if type(value) is str else ():
            value = value.replace(secret, "<hidden>")
        return value
