"""Reading requests and writing responses."""

from collections.abc import Mapping
from typing import TypeVar

from aiohttp import web
from pydantic import BaseModel

from harness._util.codec import dumps, loads
from harness._util.models import validating
from harness.errors import LimitError
from mock_sandbox.vercel_api.errors import bad_request
from mock_sandbox.vercel_api.inputs import ListQuery
from mock_sandbox.vercel_api.registry import SandboxRegistry
from mock_sandbox.vercel_api.sandboxes import Sandboxes

M = TypeVar("M", bound=BaseModel)

REGISTRY = web.AppKey("registry", SandboxRegistry)
SANDBOXES = web.AppKey("sandboxes", Sandboxes)


async def body_of(request: web.Request, model: type[M]) -> M:
    """The validated JSON body. None counts as `{}`: the JavaScript SDK sends none where it has nothing to say."""
    return parse(await request.read() or b"{}", model)


def parse(body: bytes | str, model: type[M]) -> M:
    """Validated JSON. Raises `ApiError` or `SettingsError` with what is wrong."""
    try:
        data = loads(body)
    except (ValueError, LimitError) as error:
        raise bad_request(f"The body is not valid JSON: {error}") from None
    with validating("Invalid request"):
        return model.model_validate(data)


def listing_of(request: web.Request) -> ListQuery:
    """The validated query of a request for a list."""
    with validating("Invalid query"):
        return ListQuery.model_validate(dict(request.query))


def flag(request: web.Request, name: str) -> bool:
    """Whether the query has `name=true`."""
    return request.query.get(name) == "true"


def reply(body: Mapping[str, object], status: int = 200) -> web.Response:
    """A JSON response."""
    return web.Response(body=dumps(body), status=status, content_type="application/json")
