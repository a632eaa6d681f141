"""`ScriptedModel`: the loopback server, its script and its journal."""

import asyncio
import inspect
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from aiohttp import web

from harness import limits
from harness._util.codec import loads
from harness.errors import LimitError
from mock_sandbox.loopback import serving
from mock_sandbox.model.apis.anthropic import Anthropic
from mock_sandbox.model.apis.base import Api
from mock_sandbox.model.apis.gemini import Gemini
from mock_sandbox.model.apis.openai_chat import OpenAIChat
from mock_sandbox.model.apis.openai_responses import OpenAIResponses
from mock_sandbox.model.calls import ToolMapping
from mock_sandbox.model.request import ModelRequest
from mock_sandbox.model.responding import json_response, send_failure, send_replay, send_reply
from mock_sandbox.model.side_calls import side_call_answer, side_call_purpose
from mock_sandbox.model.steps import Answer, Fail, Replay, Reply, Step, Text, UseAction, UseTool, check_step, fail
from mock_sandbox.model.tools import ModelToolCall, ScriptError

if TYPE_CHECKING:
    from harness.adapters.acp.profile import ToolOverride

_APIS: list[type[Api]] = [Anthropic, OpenAIResponses, OpenAIChat, Gemini]


class ScriptedModel:
    """An HTTP server on loopback that answers each model request with the next step of a script.

    It speaks the Anthropic, OpenAI and Gemini APIs, with any key. Use it with `async with`, and aim clients at `url`.

    Args:
        steps: The script. A step may be a function of the request, sync or async, that returns a step.
        otherwise: The step that answers whenever none is left. Without it, such a request gets an HTTP 400.
        side_calls: Whether to answer an agent's housekeeping requests, such as for a title, without using up a step.
        tools: The tool to call for each kind of step, in place of the one that is found. It is a profile's
            `scripted.tools`.
        work_dir: The folder that the relative paths of file steps are joined to.
        port: The port to listen on. With 0 the system picks one.

    Attributes:
        steps: The steps that are left.
        otherwise: As given. It may be changed at any time.
        work_dir: As given. It may be changed at any time.
        requests: Every request so far, without the side calls.
        side_requests: The side calls.

    Raises:
        SettingsError: One of `steps` is not a step, or, on entering, the port cannot be had.
    """

    def __init__(
        self,
        steps: Iterable[Step] = (),
        *,
        otherwise: Step | None = None,
        side_calls: bool = True,
        tools: Mapping[str, "ToolOverride"] | None = None,
        work_dir: str | None = None,
        port: int = 0,
    ) -> None:
        self.steps: deque[Step] = deque()
        self.otherwise = otherwise
        self.requests: list[ModelRequest] = []
        self.side_requests: list[ModelRequest] = []
        self.work_dir = work_dir
        self._tools = tools or {}
        self._side_calls = side_calls
        self._port = port
        self._url: str | None = None
        self._resources = AsyncExitStack()
        self._last_with_tools: ModelRequest | None = None
        self._arrival = asyncio.Event()
        self._handlers: set[asyncio.Task[object]] = set()
        self.add(*steps)

    @property
    def url(self) -> str:
        """The server's base URL. Raises `ScriptError` unless it is running."""
        if self._url is None:
            raise ScriptError("The scripted model is not running. Use it with `async with`.")
        return self._url

    @property
    def errors(self) -> list[Exception]:
        """Why requests could not be answered: the script ran out, no tool fitted, or a function raised."""
        return [request.error for request in self.requests if request.error]

    def add(self, *steps: Step) -> None:
        """Add steps to the end of the script, even while it runs.

        Args:
            *steps: Steps, or functions of the request that return one.

        Raises:
            SettingsError: One of them is not a step. Then none is added.
        """
        for step in steps:
            check_step(step)
        self.steps.extend(steps)

    def call_for(self, step: UseAction | UseTool, request: ModelRequest) -> ModelToolCall:
        """Work out the call that a tool step would send, without sending it.

        Args:
            step: A step such as `shell(...)` or `call_tool(...)`.
            request: The request whose tools it is matched to.

        Raises:
            NoSuchToolError: None of the tools fits.
        """
        return ToolMapping(self._tools, self.work_dir).call_for(step, request)

    async def wait_for_request(
        self, matches: Callable[[ModelRequest], object] = lambda _: True, *, start: int = 0
    ) -> ModelRequest:
        """Return the first request that matches, waiting for it if need be. There is no deadline.

        Args:
            matches: A function of the request. By default any request will do.
            start: The index in `requests` from which to look.
        """
        while True:
            while start >= len(self.requests):
                self._arrival.clear()
                await self._arrival.wait()
            if matches(self.requests[start]):
                return self.requests[start]
            start += 1

    async def __aenter__(self) -> Self:
        runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True, access_log=None))
        self._url = await self._resources.enter_async_context(serving(runner, "The scripted model", self._port))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._url = None
        for handler in self._handlers:
            handler.cancel()
        await self._resources.aclose()

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        if "upgrade" in http.headers.get("connection", "").lower() and http.method == "GET":
            # This status makes Codex fall back from WebSocket to HTTP at once.
            return json_response(Anthropic.error(426, "The scripted model has no WebSocket API."), 426)
        if http.path.endswith(("/count_tokens", ":countTokens")):
            return json_response({"input_tokens": 100, "totalTokens": 100})
        api = next((api for api in _APIS if re.search(api.path, http.path)), None)
        if api is None or http.method != "POST":
            return json_response(Anthropic.error(404, f"The scripted model has no {http.method} {http.path}."), 404)
        try:
            body = loads(await http.clone(client_max_size=limits.FRAME_BYTES).read())
            conversation = api.read(http.path, body)
        except (ValueError, LookupError, TypeError, AttributeError, LimitError) as error:
            return send_failure(api, fail(400, f"This is not a valid {api.name} request: {error!r}"))
        headers = {name.lower(): value for name, value in http.headers.items()}
        request = ModelRequest(api.name, http.path, headers, body, conversation)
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

    def _record(self, request: ModelRequest) -> None:
        request.side_call = side_call_purpose(request, self._last_with_tools) if self._side_calls else None
        if request.side_call:
            self.side_requests.append(request)
            return
        if request.tools:
            self._last_with_tools = request
        self.requests.append(request)
        self._arrival.set()

    async def _respond(self, http: web.BaseRequest, api: type[Api], request: ModelRequest) -> web.StreamResponse:
        try:
            answer = await self._next_answer(request)
            planned = answer.parts if isinstance(answer, Reply) else ()
            parts = [
                self.call_for(part, request) if isinstance(part, UseAction | UseTool) else part for part in planned
            ]
        except Exception as error:  # a step that is a function may raise anything
            request.error = error
            return send_failure(api, fail(400, f"Scripted model: {error}"))
        match answer:
            case Fail():
                return send_failure(api, answer)
            case Replay():
                return await send_replay(http, request, answer)
            case Reply():
                return await send_reply(http, request, api(request, answer), parts)

    async def _next_answer(self, request: ModelRequest) -> Reply | Fail | Replay:
        if request.side_call:
            return Reply([side_call_answer(request)])
        thoughts = self._take_thoughts()
        if self.steps:
            step = self.steps.popleft()
        elif thoughts:
            step = Reply([])
        elif self.otherwise is not None:
            step = self.otherwise
        else:
            raise ScriptError(f"The script ran out: it has no step for request {len(self.requests)}.")
        result = step(request) if callable(step) else step
        answer = await result if inspect.isawaitable(result) else result
        if not isinstance(answer, Answer):
            raise ScriptError(f"A function in the script returned {type(answer).__name__}, not a step.")
        if isinstance(answer, Fail | Replay):
            return answer
        reply = answer if isinstance(answer, Reply) else Reply([answer])
        return replace(reply, parts=[*thoughts, *reply.parts])

    def _take_thoughts(self) -> list[Text]:
        """Take the `think` steps from the front of the script."""
        thoughts = []
        while self.steps:
            first = self.steps[0]
            if not isinstance(first, Text) or first.kind != "thinking":
                break
            thoughts.append(first)
            self.steps.popleft()
        return thoughts
