"""Reads from an agent's answers to `initialize` which versions of ACP it speaks."""

from dataclasses import dataclass, replace

from conformance.acp.findings import Finding, failed
from conformance.acp.traffic import UNSUPPORTED_VERSION, Traffic, TrafficEntry, has_v1_form
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, dig

TOO_OLD, TOO_NEW = 0, 65535
"""Versions that no agent speaks."""


@dataclass(frozen=True)
class Negotiation:
    """An `initialize` request, and what the agent made of it."""

    request: TrafficEntry
    traffic: Traffic

    @property
    def asked(self) -> int:
        """The version that the client asked for."""
        return int(self.request.params["protocolVersion"])

    @property
    def result(self) -> JsonObject:
        """The agent's result, or an empty object."""
        return self.request.response.result if self.request.response else {}

    @property
    def chosen(self) -> int | None:
        """The version that the agent named, if it named one."""
        version = self.result.get("protocolVersion")
        return version if type(version) is int else None

    @property
    def error_code(self) -> object:
        """The code of the agent's error, or None."""
        return dig(self.request.response_error, "code")

    @property
    def only_echoes(self) -> bool:
        """Whether the agent named version 2 in a result of v1, as one does that repeats any number."""
        is_bare = not self.result.keys() & {"info", "capabilities"}
        return self.chosen == 2 and (is_bare or has_v1_form(self.result))

    @property
    def refusal(self) -> str:
        """How the agent showed that it does not speak the version that was asked for, or "" if it did not."""
        if self.error_code == UNSUPPORTED_VERSION:
            supported = dig(self.request.response_error, "data", "supported")
            return f"Asked for version {self.asked}, it answered that it supports {quote(supported or 'others')}."
        if self.only_echoes:
            return f"Asked for version {self.asked}, it chose 2, but its result is one of v1, with no `info`."
        if self.chosen not in (None, self.asked):
            return f"Asked for version {self.asked}, it chose version {self.chosen}."
        return ""

    def breaches(self) -> list[Finding]:
        """Return the breach of an agent that only echoes the version, or nothing."""
        if not self.only_echoes:
            return []
        detail = f"The agent claims a version that it does not speak. {self.refusal}"
        return [
            replace(failed("initialize.version", detail, self.request, self.request.response), traffic=self.traffic)
        ]
