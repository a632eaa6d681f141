"""`ScriptedModel`: answers each request with the next step of a script."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from aiohttp import web
from typing_extensions import override

from harness._util.user_functions import call_back
from mock_sandbox.model.apis.base import Api
from mock_sandbox.model.base import APIS, ModelServer
from mock_sandbox.model.calls import ToolMapping
from mock_sandbox.model.history import StoredHistory
from mock_sandbox.model.ids import call_id, reply_id
from mock_sandbox.model.request import ModelConversation, ModelRequest
from mock_sandbox.model.responding import send_failure, send_replay, send_reply
from mock_sandbox.model.rules.refusal import RefusedRequestError
from mock_sandbox.model.side_calls import side_call_answer
from mock_sandbox.model.steps import Answer, Drop, Fail, Replay, Reply, Step, Text, UseAction, UseTool, check_step, fail
from mock_sandbox.model.tools import ModelToolCall, ScriptError

if TYPE_CHECKING:
    from harness.adapters.acp.profile import ToolOverride


class ScriptedModel(ModelServer):
    """An HTTP server on loopback that answers each model request with the next step of a script.

    It speaks the Anthropic, OpenAI and Gemini APIs, with any key. Aim clients at `url`, within `with` or `async with`.

    Args:
        steps: The script. A step may be a function of the request, sync or async, that returns a step.
        otherwise: The step that answers whenever none is left. Without it, such a request gets an HTTP 400.
        side_calls: Whether to answer an agent's housekeeping requests, such as for a title, without using up a step.
        strict: Whether to refuse the requests that the real API refuses, such as one with a call that has no result.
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

    _name = "scripted model"

    def __init__(
        self,
        steps: Iterable[Step] = (),
        *,
        otherwise: Step | None = None,
        side_calls: bool = True,
        strict: bool = True,
        tools: Mapping[str, "ToolOverride"] | None = None,
        work_dir: str | None = None,
        port: int = 0,
    ) -> None:
        super().__init__(side_calls=side_calls, port=port)
        self.steps: deque[Step] = deque()
        self.otherwise = otherwise
        self.work_dir = work_dir
        self._tools = tools or {}
        self._strict = strict
        self._history = StoredHistory()
        self._taken: set[ModelRequest] = set()
        self.add(*steps)

    @property
    @override
    def errors(self) -> list[Exception]:
        """Why requests were refused or could not be answered, less those that `take_errors` has returned."""
        return [request.error for request in self.requests if request.error and request not in self._taken]

    def take_errors(self) -> list[Exception]:
        """Return `errors` and empty it. A test that expects errors calls this, or else the fixture fails it."""
        errors = self.errors
        self._taken.update(request for request in self.requests if request.error)
        return errors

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
        return self._call(step, request, call_id(reply_id(request, [step]), 0))

    def unpaired_calls(self, request: ModelRequest) -> str:
        """Check that each tool call in a request's history has its result, even if the model is not `strict`.

        Args:
            request: A request that this model got.

        Returns:
            The message with which the real API would refuse those calls and results, or "" if it would take them.
        """
        api = next(api for api in APIS if api.name == request.api)
        try:
            api.check_calls(self._history.whole_body(request))
        except RefusedRequestError as error:
            return str(error)
        except (LookupError, TypeError, AttributeError) as error:
            return f"A call or a result cannot be read: {error!r}."
        return ""

    def _call(self, step: UseAction | UseTool, request: ModelRequest, id: str) -> ModelToolCall:
        return ToolMapping(self._tools, self.work_dir).call_for(step, request, id)

    @override
    def _read(self, api: type[Api], request: ModelRequest) -> ModelConversation:
        body = self._history.whole_body(request)
        if self._strict:
            self._history.check(request)
            api.check(body)
        return api.read(request.path, body)

    @override
    async def _respond(self, http: web.BaseRequest, api: type[Api], request: ModelRequest) -> web.StreamResponse:
        try:
            answer = await self._next_answer(request)
            planned = answer.parts if isinstance(answer, Reply) else ()
            id = reply_id(request, planned)
            parts = [
                self._call(part, request, call_id(id, index)) if isinstance(part, UseAction | UseTool) else part
                for index, part in enumerate(planned)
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
                id = self._history.store(api, request, id, parts)
                response = await send_reply(http, request, api(request, answer, id), parts)
                if Drop() not in parts:
                    self._history.note_answered(request)
                return response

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
        answer = await call_back(step, request) if callable(step) else step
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
