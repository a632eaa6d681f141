"""`ModelServer`: the loopback server and the journal that the scripted and the recorded model share."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from dataclasses import replace
from types import TracebackType
from typing import ClassVar, Self

from aiohttp import web

from harness import limits
from harness._util.background import background_loop
from harness._util.codec import loads
from harness.errors import LimitError
from mock_sandbox.loopback import serving
from mock_sandbox.model.apis.anthropic import Anthropic
from mock_sandbox.model.apis.base import Api
from mock_sandbox.model.apis.gemini import Gemini
from mock_sandbox.model.apis.openai_chat import OpenAIChat
from mock_sandbox.model.apis.openai_responses import OpenAIResponses
from mock_sandbox.model.request import ModelConversation, ModelRequest
from mock_sandbox.model.responding import json_response
from mock_sandbox.model.rules.refusal import RefusedRequestError
from mock_sandbox.model.shared_event import SharedEvent
from mock_sandbox.model.side_calls import side_call_purpose
from mock_sandbox.model.tools import ScriptError

APIS: list[type[Api]] = [Anthropic, OpenAIResponses, OpenAIChat, Gemini]
_UNREAD = ModelConversation("", False, (), ())


class ModelServer(ABC):
    """An HTTP server on loopback that reads the requests of each model API and lists them. A subclass answers them.

    Attributes:
        requests: Every request so far, without the side calls.
        side_requests: The side calls.
    """

    _name: ClassVar[str]  # what messages call it

    def __init__(self, *, side_calls: bool, port: int) -> None:
        self.requests: list[ModelRequest] = []
        self.side_requests: list[ModelRequest] = []
        self._side_calls = side_calls
        self._port = port
        self._url: str | None = None
        self._resources = AsyncExitStack()
        self._last_with_tools: ModelRequest | None = None
        self._arrival = SharedEvent()  # set by the next request, and then replaced
        self._handlers: set[asyncio.Task[object]] = set()

    @property
    def url(self) -> str:
        """The server's base URL. Raises `ScriptError` unless it is running."""
        if self._url is None:
            raise ScriptError(f"The {self._name} is not running. Use it with `with` or `async with`.")
        return self._url

    @property
    def errors(self) -> list[Exception]:
        """Why requests could not be answered, such as that the script ran out, no tool fitted, or a function raised."""
        return [request.error for request in self.requests if request.error]

    async def wait_for_request(
        self, matches: Callable[[ModelRequest], object] = lambda _: True, *, start: int = 0
    ) -> ModelRequest:
        """Return the first request that matches, waiting for it if need be. There is no deadline.

        Args:
            matches: A function of the request. By default any request will do.
            start: The index in `requests` from which to look.
        """
        while True:
            arrival = self._arrival
            while start < len(self.requests):
                if matches(self.requests[start]):
                    return self.requests[start]
                start += 1
            await arrival.wait()

    def __enter__(self) -> Self:
        self._background = background_loop()
        return self._background.run(self.__aenter__)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not self._background.is_gone:  # a forked child leaves the server to its parent
            self._background.run(lambda: self.__aexit__(kind, error, traceback))

    async def __aenter__(self) -> Self:
        runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True, access_log=None))
        async with AsyncExitStack() as resources:
            await resources.enter_async_context(self._around_serving())
            self._url = await resources.enter_async_context(serving(runner, f"The {self._name}", self._port))
            self._resources = resources.pop_all()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._url = None
        for handler in self._handlers:
            handler.cancel()
        await self._resources.__aexit__(kind, error, traceback)

    def _around_serving(self) -> AbstractAsyncContextManager[None]:
        """What a subclass does before the server starts and after it has stopped. It sees the block's exception."""
        return nullcontext()

    def _read(self, api: type[Api], request: ModelRequest) -> ModelConversation:
        """Read the conversation in a request's body, or raise `RefusedRequestError`."""
        return api.read(request.path, request.body)

    @abstractmethod
    async def _respond(self, http: web.BaseRequest, api: type[Api], request: ModelRequest) -> web.StreamResponse:
        """Answer a request for a model's reply."""

    async def _respond_to_other(self, http: web.BaseRequest) -> web.StreamResponse:
        """Answer any other request."""
        if http.path.endswith(("/count_tokens", ":countTokens")):
            return json_response({"input_tokens": 100, "totalTokens": 100})
        return json_response(Anthropic.error(404, f"The {self._name} has no {http.method} {http.path}."), 404)

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        if "upgrade" in http.headers.get("connection", "").lower() and http.method == "GET":
            # This status makes Codex fall back from WebSocket to HTTP at once.
            return json_response(Anthropic.error(426, f"The {self._name} has no WebSocket API."), 426)
        api = next((api for api in APIS if re.search(api.path, http.path)), None)
        if api is None or http.method != "POST":
            return await self._respond_to_other(http)
        headers = {name.lower(): value for name, value in http.headers.items()}
        request = ModelRequest(api.name, http.path, headers, {}, _UNREAD)
        try:
            body = loads(await http.clone(client_max_size=limits.FRAME_BYTES).read())
            request = replace(request, body=body)
            request = replace(request, conversation=self._read(api, request))
        except RefusedRequestError as error:
            return self._refuse(api, request, error)
        except (ValueError, LookupError, TypeError, AttributeError, LimitError) as error:
            return self._refuse(api, request, RefusedRequestError(f"The body cannot be read: {error!r}."))
        self._record(request)
        if task := asyncio.current_task():
            self._handlers.add(task)
            task.add_done_callback(self._handlers.discard)
        try:
            return await self._respond(http, api, request)
        except (asyncio.CancelledError, ConnectionError):
            request.closed_by_client = self._url is not None
            raise asyncio.CancelledError from None
        finally:
            request.finished.set()

    def _refuse(self, api: type[Api], request: ModelRequest, error: RefusedRequestError) -> web.Response:
        request.error = error
        request.finished.set()
        self._record(request)
        body = api.error(error.status, f"{error} (The {self._name}: this is not a valid {api.name} request.)")
        body["error"] |= error.fields
        return json_response(body, error.status)

    def _record(self, request: ModelRequest) -> None:
        request.side_call = side_call_purpose(request, self._last_with_tools) if self._side_calls else None
        if request.side_call:
            self.side_requests.append(request)
            return
        if request.tools:
            self._last_with_tools = request
        self.requests.append(request)
        arrival = self._arrival
        self._arrival = SharedEvent()
        arrival.set()
