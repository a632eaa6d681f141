"""The signatures of the functions that the settings of `ACP` take."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, Protocol, TypedDict

from harness._util.json_values import JsonObject
from harness.sandbox.contract import Transformations
from harness.sandbox.credentials import Environment


class BrokeringWithHeaders(Protocol):
    """A `credential_brokering` that also takes the `headers` of the `HarnessAgent`."""

    def __call__(
        self, *, env: Environment, sandbox_env: Environment, headers: Mapping[str, str]
    ) -> Transformations | Awaitable[Transformations]:
        """Give the rules that swap the placeholders in `sandbox_env` for the real values in `env`."""


class HomeFileDict(TypedDict):
    """A file to write before the agent starts. `path` is relative to the agent's home."""

    path: str
    content: str


HomeFiles = Sequence[HomeFileDict | Mapping[str, str]]


class AuthenticationFiles(Protocol):
    """Gives the files that an agent reads its login from."""

    def __call__(
        self, *, env: Environment, sandbox_env: Environment, credential_brokering_available: bool
    ) -> HomeFiles | Awaitable[HomeFiles]:
        """`env` has the real credentials, and `sandbox_env` what the sandbox gets in their place."""


class FromNativeRequest(Protocol):
    """Turns an agent's own question to the user into a call of `askUserQuestions`."""

    def __call__(self, *, native_request: Any, native_tool_call: JsonObject | None) -> JsonObject | None:
        """Give `toolCallId`, `toolName` and `input`, or None to refuse the request."""


class ToNativeResponse(Protocol):
    """Turns the user's answer into the reply to the agent's request."""

    def __call__(self, *, native_request: Any, tool_result: JsonObject) -> Any:
        """The answer is `tool_result["output"]["value"]`."""


class IsNativeToolCall(Protocol):
    """Recognises the agent's own tool call for a question."""

    def __call__(self, *, native_tool_call: JsonObject) -> bool:
        """True hides the call."""


class MatchesNativeRequest(Protocol):
    """Recognises a question that is asked again when a lost turn is rerun."""

    def __call__(self, *, previous_native_request: Any, native_request: Any) -> bool:
        """True gives the new question the answer to the earlier one."""
