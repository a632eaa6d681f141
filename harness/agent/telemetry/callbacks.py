"""Callbacks, and the telemetry that listens at the same points."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, TypedDict

from harness._util.user_functions import call_back
from harness.agent.parts import ToolCallPart, ToolOutcome
from harness.agent.results import Result, Step
from harness.agent.telemetry.diagnostics import Diagnostic

logger = logging.getLogger("harness.agent")


@dataclass(frozen=True, kw_only=True)
class CallInfo:
    """One call of `generate`, `stream` or a continuation, as `on_start` gets it.

    Attributes:
        session_id: The id of the session.
        harness_id: The id of its adapter.
        agent_id: The agent's `id`, if it has one.
        model: The model that was asked for, if any.
        instructions: The turn's instructions, if any.
        prompt: The texts that were sent. Empty for a continuation.
    """

    session_id: str
    harness_id: str
    agent_id: str | None
    model: str | None
    instructions: str | None = field(repr=False)
    prompt: Sequence[str] = field(repr=False)


@dataclass(frozen=True)
class StepInfo:
    """A step that is starting.

    Attributes:
        step_number: Its place in this call, from 0.
        model_id: The model that the runtime reported, or else the one that was asked for.
    """

    step_number: int
    model_id: str | None


class CallCallbacks(TypedDict, total=False):
    """The callbacks that one call may have. Each may be sync or async. If one raises, that is logged and ignored.

    Attributes:
        on_start: The turn has been started or continued.
        on_step_start: A step starts.
        on_tool_execution_start: A host tool is about to run, or the runtime has called a tool of its own.
        on_tool_execution_end: That tool has its result or error.
        on_step_end: A step has ended.
        on_end: The call has its result. It is not called if the turn fails or is aborted.
    """

    on_start: Callable[[CallInfo], object]
    on_step_start: Callable[[StepInfo], object]
    on_tool_execution_start: Callable[[ToolCallPart], object]
    on_tool_execution_end: Callable[[ToolOutcome], object]
    on_step_end: Callable[[Step], object]
    on_end: Callable[[Result], object]


class Callbacks(CallCallbacks, total=False):
    """The callbacks that an agent may have: those of a call, and two more.

    Attributes:
        on_language_model_call_start: Follows `on_step_start`.
        on_language_model_call_end: Comes just before `on_step_end`.
    """

    on_language_model_call_start: Callable[[StepInfo], object]
    on_language_model_call_end: Callable[[Step], object]


class Listener:
    """Follows one call for a `Telemetry`, up to `on_end` or `on_error`.

    Override the methods that you need. They are not async. If one raises, that is logged and ignored.
    """

    def on_step_start(self, step: StepInfo) -> None:
        """Hear that `step` starts."""

    def on_tool_execution_start(self, call: ToolCallPart) -> None:
        """Hear that `call` starts. For a host tool, this is called in the task that runs it."""

    def on_tool_execution_end(self, outcome: ToolOutcome) -> None:
        """Hear a tool's `outcome`: its result or error. It may have started in an earlier call."""

    def on_step_end(self, step: Step) -> None:
        """Hear that `step` has ended. It may have started in an earlier call."""

    def on_end(self, result: Result) -> None:
        """Hear the call's `result`, once the turn finished, paused or was saved."""

    def on_error(self, error: BaseException) -> None:
        """Hear the `error` with which the turn failed or was aborted."""


class Telemetry:
    """The base of what an agent takes as `telemetry`. One object hears of all the agent's sessions."""

    def listen(self, call: CallInfo) -> Listener:
        """Return the listener for a `call` that is starting. The default one does nothing."""
        return Listener()

    def on_diagnostic(self, diagnostic: Diagnostic) -> None:
        """Hear a `diagnostic`: a log line or debug event. They come only if the agent has `debug` or `on_log`."""


class Observers:
    """The callbacks and listeners of one call. It is false if there are none."""

    def __init__(self, callbacks: Iterable[Mapping[str, Any]] = (), telemetry: Sequence[Telemetry] = ()) -> None:
        self._callbacks = [each for each in callbacks if each]
        self._telemetry = telemetry
        self._listeners: list[Listener] = []

    def __bool__(self) -> bool:
        return bool(self._callbacks or self._telemetry)

    @property
    def wants_steps(self) -> bool:
        """Whether any of them is given a step, a step's number or the result."""
        names = {name for callbacks in self._callbacks for name in callbacks}
        return bool(self._telemetry) or any(
            "step" in name or "model_call" in name or name == "on_end" for name in names
        )

    async def start(self, call: CallInfo) -> None:
        """Get a listener from each telemetry, and call `on_start`."""
        self._listeners = [each.listen(call) for each in self._telemetry]
        await self.notify("on_start", call)

    async def notify(self, name: str, subject: object) -> None:
        """Call the listeners' method and the callbacks of this name, in turn. Their errors are logged."""
        self.notify_listeners(name, subject)
        for callbacks in self._callbacks:
            if callback := callbacks.get(name):
                try:
                    await call_back(callback, _own_copy(subject))
                except Exception:
                    logger.exception("The %s callback failed", name)

    def notify_listeners(self, name: str, subject: object) -> None:
        """Call only the listeners, which need no `await`. After `on_end` or `on_error` they hear no more."""
        for listener in self._listeners:
            if method := getattr(listener, name, None):
                try:
                    method(_own_copy(subject))
                except Exception:
                    logger.exception("The telemetry's %s failed", name)
        if name in ("on_end", "on_error"):
            self._listeners = []


def _own_copy(subject: object) -> object:
    """A hook that changes what it is given, say to redact it, changes neither what runs nor the record of it."""
    if isinstance(subject, Result):
        return deepcopy(subject, {id(subject.read_output): subject.read_output})
    return deepcopy(subject) if isinstance(subject, ToolCallPart | ToolOutcome | Step) else subject
