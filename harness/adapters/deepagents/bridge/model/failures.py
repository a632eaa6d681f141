"""The failures of a call to either API, in words for the user and in LangChain's terms."""

import httpx2
from langchain_core.exceptions import ContextOverflowError, ModelInvalidRequestError

from harness._util import codec
from harness._util.redaction import keep_start
from harness.adapters.deepagents.bridge import _compat
from harness.adapters.deepagents.bridge.model.reply import BrokenReplyError
from harness.errors import TurnError

_MOST_TEXT = 1000  # a web server or a proxy may answer with a whole page


class ModelStatusError(TurnError):
    """The API answered with the status of an error."""

    def __init__(self, status_code: int, body: object, advice: str) -> None:
        text = keep_start(body, _MOST_TEXT) if isinstance(body, str) else codec.dumps_text(body)
        if advice:
            text = f"{text} ({advice})".lstrip()
        super().__init__(f"{status_code} {text}", details={"name": "Error", "code": status_code})
        self.status_code = status_code

    @property
    def blames_the_input(self) -> bool:
        """Whether the same request would fail again. Servers for local models refuse an image with a 404 or a 500."""
        return self.status_code in (400, 415, 422) or (self.status_code in (404, 500) and _compat.is_about_media(self))


class BadRequestError(ModelStatusError, ModelInvalidRequestError):
    """A status of 400. Deep Agents then tries again without a file that the API may have refused."""


def status_failure(status_code: int, body: object, advice: str = "") -> Exception:
    """What to raise for an error's status and body. Deep Agents shortens the history after a `ContextOverflowError`."""
    error = (BadRequestError if status_code == 400 else ModelStatusError)(status_code, body, advice)
    if status_code == 413 or _compat.is_about_length(error):
        return ContextOverflowError(str(error))
    return error


def connection_failure(request: httpx2.Request, cause: BaseException) -> TurnError:
    """Why the API cannot be reached."""
    return TurnError(f"The model at {request.url.netloc.decode()} cannot be reached: {cause!r}")


def stream_failure(cause: BaseException, *, timed_out: bool) -> TurnError:
    """Why a reply stopped arriving. One that was silent for the whole timeout is not tried again."""
    kind = TurnError if timed_out else BrokenReplyError
    return kind(f"The model's reply broke off before its end: {cause!r}")


def overflow_failure(error: ContextOverflowError, *, dropped: int = 0) -> TurnError:
    """The API's own refusal, which Deep Agents has wrapped, because it says by how much the input is too long.

    `dropped` counts the steering messages that were given up with it.
    """
    while isinstance(error.__cause__, ContextOverflowError):
        error = error.__cause__
    note = f" (steering messages that were dropped: {dropped})" if dropped else ""
    return TurnError(f"The input does not fit the model's context window: {error}{note}")
