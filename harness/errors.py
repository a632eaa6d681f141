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
├── GitError                       git failed on this machine, as when a repository cannot be fetched
├── BridgeError                    the bridge would not start, died or cannot be reached
├── OutputError                    the turn's text is not the structured output that was asked for
└── TurnError                      the runtime ended the turn with an error
    ├── TurnLostError              the turn died with its bridge and cannot be replayed
    └── TurnAbortedError           the caller gave up the turn
        └── TurnTimeoutError
"""


class HarnessError(Exception):
    """The base of every error that the library raises.

    Attributes:
        wire_name: The error's `name` when a bridge sends it, which is the AI SDK's.
    """

    wire_name = "AI_HarnessError"


class SettingsError(HarnessError, ValueError):
    """A setting or an argument cannot be used. The message names it."""


class CapabilityUnsupportedError(HarnessError):
    """The adapter or the sandbox cannot do what was asked.

    Attributes:
        harness_id: The adapter's id, if it is known.
    """

    wire_name = "AI_HarnessBridgeCapabilityUnsupportedError"

    def __init__(self, message: str, *, harness_id: str | None = None) -> None:
        super().__init__(message)
        self.harness_id = harness_id


class SessionStateError(HarnessError):
    """A call or a saved state does not fit the session, as with a prompt while a turn is unfinished."""


class LimitError(HarnessError):
    """Input is past one of the limits in `harness.limits`. The message names the limit."""


class ProtocolError(HarnessError):
    """A bridge or an agent broke the wire protocol."""


class SandboxError(HarnessError):
    """The sandbox failed, cannot be made, or is gone."""


class SandboxAuthenticationError(SandboxError):
    """The sandbox provider has no credentials, or refused them.

    Attributes:
        provider_id: The provider's id.
    """

    def __init__(self, message: str, *, provider_id: str) -> None:
        super().__init__(message)
        self.provider_id = provider_id


class BootstrapError(SandboxError):
    """What an adapter needs could not be installed in the sandbox."""


class GitError(HarnessError):
    """Git could not do what it was asked on this machine."""


class BridgeError(HarnessError):
    """The bridge in the sandbox would not start, has died or cannot be reached."""


class TurnError(HarnessError):
    """The runtime ended the turn with an error.

    Attributes:
        details: The error as the runtime sent it, such as `{"name", "message", "code", "data"}`, or None.
    """

    def __init__(self, message: str, *, details: object = None) -> None:
        super().__init__(message)
        self.details = details


class TurnLostError(TurnError):
    """A saved turn has died with its bridge. Resume with `rerun=True` to run it again, or send a new prompt."""

    wire_name = "AI_HarnessTurnLostError"


class TurnAbortedError(TurnError):
    """The turn was given up: by `abort`, by cancelling its call, or by leaving its stream.

    Attributes:
        reason: Why, if that was said.
    """

    def __init__(self, reason: str | None = None) -> None:
        super().__init__(f"The turn was aborted: {reason}" if reason else "The turn was aborted")
        self.reason = reason


class TurnTimeoutError(TurnAbortedError, TimeoutError):
    """The turn was aborted because a call took longer than its `timeout`."""


class OutputError(HarnessError):
    """The agent's text is not the structured output that was asked for.

    Attributes:
        text: The text that could not be used.
    """

    def __init__(self, message: str, *, text: str) -> None:
        super().__init__(message)
        self.text = text


def harness_error_message(error: object) -> str:
    """Return what a client may be shown of an error.

    Most errors can hold paths, output or a model's reply, and become "An error occurred.".

    Args:
        error: An exception, or a tool's error value.
    """
    shown = (CapabilityUnsupportedError, SandboxAuthenticationError, SessionStateError)
    return str(error) if isinstance(error, shown) or type(error) is HarnessError else "An error occurred."
