"""Errors in the API's own shape. The SDKs act on the status and the code."""

from harness.errors import HarnessError


class ApiError(HarnessError):
    """A failure that is sent to the client as `status` and the JSON `body`."""

    def __init__(self, status: int, code: str, message: str, **details: object) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.body = {"error": {"code": code, "message": message, **details}}


def bad_request(message: str) -> ApiError:
    """A 400 with the general code."""
    return ApiError(400, "bad_request", message)


def not_found(what: str) -> ApiError:
    """A 404. `what` begins the message, as in "The file 'a'"."""
    return ApiError(404, "not_found", f"{what} was not found")


def not_supported(what: str) -> ApiError:
    """A 400, since an SDK would retry a 5xx, and would take a 404 for a missing sandbox."""
    return ApiError(400, "not_supported", f"{what}: not supported by this local server")


def stopped(reason: str = "The session has stopped") -> ApiError:
    """The 410 that makes an SDK resume the sandbox."""
    return ApiError(410, "sandbox_stopped", reason)


def snapshot_gone(message: str) -> ApiError:
    """The 410 for a snapshot that cannot be started from."""
    return ApiError(410, "snapshot_not_found", message)


def held_elsewhere(name: str) -> ApiError:
    """The 400 for a sandbox that another server has locked."""
    return bad_request(f"The sandbox {name!r} is running under another `harness sandbox serve`")


def name_taken(name: str) -> ApiError:
    """The 400 for a new sandbox that has the name of an existing one."""
    return bad_request(f"A sandbox with the name {name!r} already exists")
