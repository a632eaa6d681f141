"""Credential brokering, written as data in a profile."""

from collections.abc import Sequence

from pydantic import Field

from harness._util.models import Settings
from harness.adapters.acp.model_urls import url_in
from harness.sandbox.credentials import Brokering, Environment, credential_transformation
from harness.sandbox.network.policy import RequestTransformation


class Credential(Settings):
    """A key that stays on the host, and the requests that get it.

    Attributes:
        variable: The variable that holds the key.
        url: Requests to this URL, or below it, get the key.
        url_from: A variable that overrides `url`, or a dotted path into its JSON. In a path, `{field}` stands for the
            value of a top-level field.
        headers: Where the agent may send the key: as a bearer token in `authorization`, and bare in any other.
        method: The only HTTP method that gets the key, if there is one.
    """

    variable: str
    url: str = Field(pattern=r"^https://")
    url_from: str | None = None
    headers: list[str] = Field(default=["authorization"], min_length=1)
    method: str | None = None

    def rules(self, env: Environment, sandbox_env: Environment) -> list[RequestTransformation]:
        """One rule for each header, or none if the key is not set.

        Args:
            env: The agent's variables with the real key.
            sandbox_env: The same with its placeholder.

        Raises:
            SettingsError: `url_from` leads to a faulty URL, or into a variable that holds no JSON.
            NotSwappableError: It leads to a plain HTTP URL.
        """
        if not env.get(self.variable):
            return []
        given = url_in(env, self.url_from) if self.url_from else None
        url = given or self.url
        methods = [self.method] if self.method else None
        rules = []
        for header in self.headers:
            scheme = "Bearer " if header.lower() == "authorization" else ""
            rule = credential_transformation(
                match_url=url,
                match_headers={header: scheme + sandbox_env[self.variable]},
                transform_headers={header: scheme + env[self.variable]},
            )
            match = rule.match.model_copy(update={"method": methods})
            rules.append(rule.model_copy(update={"match": match}))
        return rules


def brokering_for(credentials: Sequence[Credential]) -> Brokering:
    """The `credential_brokering` that gives the rules of all these credentials."""

    def brokering(*, env: Environment, sandbox_env: Environment, **_: object) -> list[RequestTransformation]:
        rules = []
        for credential in credentials:
            rules += credential.rules(env, sandbox_env)
        return rules

    return brokering
