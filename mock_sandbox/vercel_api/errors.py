"""Errors in the API's own shape. The SDKs act on the status and the code."""

from harness.errors import HarnessError


class ApiError(HarnessError):
    def __init__(self, status: int, code: str, message: str, **details: object) -> None:
        super().__init__(message)
        self.status = status
        self.body = {"error": {"code": code, "message": message, **details}}


def bad_request(message: str) -> ApiError:
    return ApiError(400, "bad_request", message)


def not_found(what: str) -> ApiError:
    return ApiError(404, "not_found", f"{what} was not found")


def not_supported(what: str) -> ApiError:
    """A 5xx would be retried, and a 404 would pass for a missing sandbox."""
    return ApiError(400, "not_supported", f"{what}: not supported by this local server")


def stopped(reason: str = "The session has stopped") -> ApiError:
    return ApiError(410, "sandbox_stopped", reason)


def snapshot_gone(message: str) -> ApiError:
    return ApiError(410, "snapshot_not_found", message)


def held_elsewhere(name: str) -> ApiError:
    return bad_request(f"The sandbox {name!r} is running under another `harness sandbox serve`")
