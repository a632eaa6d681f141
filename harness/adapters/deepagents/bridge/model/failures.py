"""Turns the errors of the model's client into errors of the turn, in words for the user."""

import anthropic

from harness._util import codec
from harness.errors import TurnError

ModelApiError = anthropic.APIError
"""What a call raises if the API refuses it or cannot be reached."""


def api_failure(error: ModelApiError) -> TurnError:
    """The API's status and answer, or else why it cannot be reached."""
    if isinstance(error, anthropic.APIStatusError):
        body = error.body if isinstance(error.body, str) else codec.dumps_text(error.body)
        return TurnError(f"{error.status_code} {body}", details={"name": "Error", "code": error.status_code})
    return TurnError(f"The model at {error.request.url.host} cannot be reached: {error.__cause__ or error!r}")


def overflow_failure(error: BaseException) -> TurnError:
    """The API's own refusal, which Deep Agents has wrapped, because it says by how much the input is too long."""
    while error.__cause__ and not isinstance(error, ModelApiError):
        error = error.__cause__
    return TurnError(f"The input does not fit the model's context window: {error}")
