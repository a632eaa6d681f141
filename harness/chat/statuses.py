"""Our errors as HTTP responses."""

import logging

from harness.errors import (
    CapabilityUnsupportedError,
    HarnessError,
    LimitError,
    SessionStateError,
    SettingsError,
    TurnLostError,
    harness_error_message,
)

logger = logging.getLogger("harness.chat")

_STATUSES = {
    SettingsError: 400,
    CapabilityUnsupportedError: 400,
    SessionStateError: 409,
    TurnLostError: 409,
    LimitError: 413,
}


def http_error(error: HarnessError) -> tuple[int, str]:
    """The status and the plain text with which to answer a request that raised `error`.

    A fault of the request is named. Any other error may hold paths or output, so it is logged and becomes a 502.
    """
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, str(error)
    logger.error("A chat request failed: %s", error)
    return 502, harness_error_message(error)
