"""The SDK's errors as ours."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from vercel import sandbox as sdk

from harness.errors import SandboxAuthenticationError, SandboxError
from harness.terminal import printable

PROVIDER_ID = "vercel-sandbox"


def status_of(error: BaseException) -> int | None:
    """The HTTP status that Vercel answered with, if the error is such an answer."""
    return error.status_code if isinstance(error, sdk.SandboxApiError) else None


@contextmanager
def translating(subject: str) -> Iterator[None]:
    """Turn the SDK's errors into a `SandboxError` that starts with `subject`, or a `SandboxAuthenticationError`."""
    try:
        yield
    except (sdk.SandboxError, httpx2.HTTPError) as error:
        cause = getattr(error, "cause", error)
        message = printable(f"{subject}: {str(cause) or type(cause).__name__}")
        if isinstance(cause, sdk.SandboxCredentialsError) or status_of(cause) in (401, 403):
            advice = "Set VERCEL_OIDC_TOKEN, or give VercelSandbox a token, a team_id and a project_id."
            raise SandboxAuthenticationError(f"{message}\n{advice}", provider_id=PROVIDER_ID) from error
        raise SandboxError(message) from error


@contextmanager
def unless_gone() -> Iterator[None]:
    """A sandbox that does not exist ends the block, and is no error."""
    try:
        yield
    except sdk.SandboxApiError as error:
        if status_of(error) != 404:
            raise
