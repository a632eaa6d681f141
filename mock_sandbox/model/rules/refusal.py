"""The error that every rule raises."""

from typing import Any

from mock_sandbox.model.tools import ScriptError


class RefusedRequestError(ScriptError):
    """A client sent a request that the real API would refuse.

    Attributes:
        status: The HTTP status of the answer.
        fields: What the API's error object has beside its message and type, such as `param` or `code`.
    """

    def __init__(self, message: str, *, status: int = 400, **fields: Any) -> None:
        super().__init__(message)
        self.status = status
        self.fields = fields
