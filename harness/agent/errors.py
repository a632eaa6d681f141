"""The errors that only the agent raises."""

from harness.errors import (
    CapabilityUnsupportedError,
    HarnessError,
    SandboxAuthenticationError,
    SessionStateError,
    TurnError,
)


class TurnAbortedError(TurnError):
    """The caller gave up the turn."""

    def __init__(self, reason: str | None = None) -> None:
        super().__init__(f"The turn was aborted: {reason}" if reason else "The turn was aborted")
        self.reason = reason


class TurnTimeoutError(TurnAbortedError, TimeoutError):
    pass


class OutputError(HarnessError):
    """The turn's text is not the structured output that was asked for."""

    def __init__(self, message: str, *, text: str) -> None:
        super().__init__(message)
        self.text = text


def harness_error_message(error: object) -> str:
    """What a client may be shown of an error. Other errors can hold paths, output or a model's reply."""
    shown = (CapabilityUnsupportedError, SandboxAuthenticationError, SessionStateError)
    return str(error) if isinstance(error, shown) or type(error) is HarnessError else "An error occurred."
