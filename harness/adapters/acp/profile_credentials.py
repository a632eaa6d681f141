"""Credential brokering, written as data in a profile."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from harness._util.codec import loads
from harness._util.models import Settings
from harness.errors import SettingsError
from harness.sandbox.credentials import Brokering, Environment, credential_transformation
from harness.sandbox.network.policy import RequestTransformation


class Credential(Settings):
    """A key that stays on the host, and the requests that get it."""

    variable: str
    url: str = Field(pattern=r"^https://")
    url_from: str | None = None
    """A variable that overrides `url`, or a path into its JSON, in which `{field}` is a top-level field's value."""
    headers: list[str] = Field(default=["authorization"], min_length=1)
    """Where the agent may send it: as a bearer token in `authorization`, and bare in any other."""
    method: str | None = None

    def rules(self, env: Environment, sandbox_env: Environment) -> list[RequestTransformation]:
        if not env.get(self.variable):
            return []
        rules = []
        for header in self.headers:
            scheme = "Bearer " if header.lower() == "authorization" else ""
            rule = credential_transformation(
                match_url=self._url_in(env) or self.url,
                match_headers={header: scheme + sandbox_env[self.variable]},
                transform_headers={header: scheme + env[self.variable]},
            )
            match = rule.match.model_copy(update={"method": [self.method] if self.method else None})
            rules.append(rule.model_copy(update={"match": match}))
        return rules

    def _url_in(self, env: Environment) -> str | None:
        variable, *path = (self.url_from or "").split(".")
        if not path or not env.get(variable):
            return env.get(variable)
        try:
            root = value = loads(env[variable])
            for key in path:
                value = _field(value, _field(root, key[1:-1]) if key.startswith("{") else key)
        except (ValueError, TypeError):
            raise SettingsError(f"{variable} must hold a JSON object, with a URL at {'.'.join(path)} if any") from None
        return value if isinstance(value, str) else None


def brokering_for(credentials: Sequence[Credential]) -> Brokering:
    def brokering(*, env: Environment, sandbox_env: Environment, **_: object) -> list[RequestTransformation]:
        return [rule for credential in credentials for rule in credential.rules(env, sandbox_env)]

    return brokering


def _field(value: Any, key: Any) -> Any:
    return value.get(key) if isinstance(value, dict) else None
