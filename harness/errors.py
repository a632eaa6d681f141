"""Every error that the library raises.

HarnessError
├── SettingsError                  the caller's settings or input cannot be used
├── CapabilityUnsupportedError     the adapter or sandbox cannot do what was asked
├── SessionStateError              the call or saved state does not fit the session
├── LimitError                     input is past a stated limit
├── ProtocolError                  a peer broke the wire protocol
├── SandboxError                   the sandbox failed or is gone
│   ├── SandboxAuthenticationError
│   └── BootstrapError
├── BridgeError                    the bridge would not start, died or cannot be reached
├── OutputError                    the turn's text is not the structured output that was asked for
└── TurnError                      the runtime ended the turn with an error
    ├── TurnLostError              the turn died with its bridge and cannot be replayed
    └── TurnAbortedError           the caller gave up the turn
        └── TurnTimeoutError
"""


class HarnessError(Exception):
    wire_name = "AI_HarnessError"


class SettingsError(HarnessError, ValueError):
    pass


class CapabilityUnsupportedError(HarnessError):
    wire_name = "AI_HarnessBridgeCapabilityUnsupportedError"

    def __init__(self, message: str, *, harness_id: str | None = None) -> None:
        super().__init__(message)
        self.harness_id = harness_id


class SessionStateError(HarnessError):
    pass


class LimitError(HarnessError):
    pass


class ProtocolError(HarnessError):
    pass


class SandboxError(HarnessError):
    pass


class SandboxAuthenticationError(SandboxError):
    def __init__(self, message: str, *, provider_id: str) -> None:
        super().__init__(message)
        self.provider_id = provider_id


class BootstrapError(SandboxError):
    pass


class BridgeError(HarnessError):
    pass


class TurnError(HarnessError):
    """`details` is the error value on the wire, such as `{"name", "message", "code", "data"}`."""

    def __init__(self, message: str, *, details: object = None) -> None:
        super().__init__(message)
        self.details = details


class TurnLostError(TurnError):
    pass


class TurnAbortedError(TurnError):
    def __init__(self, reason: str | None = None) -> None:
        super().__init__(f"The turn was aborted: {reason}" if reason else "The turn was aborted")
        self.reason = reason


class TurnTimeoutError(TurnAbortedError, TimeoutError):
    pass


class OutputError(HarnessError):
    def __init__(self, message: str, *, text: str) -> None:
        super().__init__(message)
        self.text = text


def harness_error_message(error: object) -> str:
    """What a client may be shown of an error. Other errors can hold paths, output or a model's reply."""
    shown = (CapabilityUnsupportedError, SandboxAuthenticationError, SessionStateError)
    return str(error) if isinstance(error, shown) or type(error) is HarnessError else "An error occurred."
