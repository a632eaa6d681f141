"""Finds the secrets that must stay out of a cassette."""

import os
from collections.abc import Iterable, Mapping

from harness._util.json_values import JsonObject, objects
from harness._util.redaction import Secrets
from harness._util.secret_values import LONG, parts_of, secrets_in


class Keys:
    """The secrets of the environment and of the requests so far.

    Args:
        public: The text of the cassette that is replayed. What stands there is no secret, even if it is used as a key.

    Attributes:
        in_text: Those to hide everywhere. A key such as `ollama` is left out: it is an ordinary word in a prompt too,
            and a replay with another key would not hide it there.
    """

    def __init__(self, public: str = "") -> None:
        self.in_text = Secrets()
        self._public = public
        self._seen: set[str] = set()
        self._seen_fields: set[tuple[str, str]] = set()
        self._add(secrets_in(dict(os.environ)))

    def learn(self, headers: Mapping[str, str], query: Mapping[str, str], body: JsonObject) -> None:
        """Add the secrets of a request: in its headers, its URL and the MCP servers that the provider is to call."""
        for field in (*headers.items(), *query.items()):
            # An idempotency key is no secret, and there is a new one for each request.
            if field not in self._seen_fields and "idempotency" not in field[0]:
                self._seen_fields.add(field)
                self._add(secrets_in(dict([field])))
        remote_tools = [tool for tool in objects(body, "tools") if tool.get("type") == "mcp"]
        self._add(secrets_in([body.get("mcp_servers"), remote_tools]))

    def in_error(self, headers: Mapping[str, str], query: Mapping[str, str]) -> Secrets:
        """Those to hide in the error for a request: all of them, and its fields, as a proxy's key has any name."""
        secrets = Secrets({"headers": {**headers, **query}})
        secrets.add(self._seen)
        return secrets

    def _add(self, values: Iterable[str]) -> None:
        for value in set(values) - self._seen:
            self._seen.add(value)
            self.in_text.add(part for part in parts_of(value) if is_unlike_a_word(part) and part not in self._public)


def is_unlike_a_word(text: str) -> bool:
    """Whether a secret can be hidden wherever it stands, without harm to ordinary text."""
    return len(text) >= (2 * LONG if text.replace("-", "").isalpha() else LONG)
