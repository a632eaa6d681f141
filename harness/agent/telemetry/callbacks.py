"""Callbacks, and the telemetry that listens at the same points."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, TypedDict

from harness._util.asyncs import resolved
from harness.agent.parts import ToolCallPart, ToolOutcome
from harness.agent.results import Result, Step
from harness.agent.telemetry.diagnostics import Diagnostic

logger = logging.getLogger("harness.agent")


@dataclass(frozen=True, kw_only=True)
class CallInfo:
    """One call of `generate`, `stream` or a continuation."""

    session_id: str
    harness_id: str
    agent_id: str | None
    model: str | None
    instructions: str | None = field(repr=False)
    prompt: Sequence[str] = field(repr=False)
    """Empty for a continuation."""


@dataclass(frozen=True)
class StepInfo:
    step_number: int
    model_id: str | None


class CallCallbacks(TypedDict, total=False):
    """Each may be sync or async. An exception in one is logged, and the turn goes on."""

    on_start: Callable[[CallInfo], object]
    on_step_start: Callable[[StepInfo], object]
    on_tool_execution_start: Callable[[ToolCallPart], object]
    on_tool_execution_end: Callable[[ToolOutcome], object]
    on_step_end: Callable[[Step], object]
    on_end: Callable[[Result], object]


class Callbacks(CallCallbacks, total=False):
    on_language_model_call_start: Callable[[StepInfo], object]
    on_language_model_call_end: Callable[[Step], object]


class Listener:
    """Follows one call for a `Telemetry`. It ends with `on_end` or `on_error`."""

    def on_step_start(self, step: StepInfo) -> None: ...
    def on_tool_execution_start(self, call: ToolCallPart) -> None: ...
    def on_tool_execution_end(self, outcome: ToolOutcome) -> None: ...
    def on_step_end(self, step: Step) -> None: ...
    def on_end(self, result: Result) -> None: ...
    def on_error(self, error: BaseException) -> None: ...


class Telemetry:
    def listen(self, call: CallInfo) -> Listener:
        return Listener()

    def on_diagnostic(self, diagnostic: Diagnostic) -> None: ...


class Observers:
    """Everyone who follows one call."""

    def __init__(self, callbacks: Iterable[Mapping[str, Any]] = (), telemetry: Sequence[Telemetry] = ()) -> None:
        self._callbacks = [each for each in callbacks if each]
        self._telemetry = telemetry
        self._listeners: list[Listener] = []

    def __bool__(self) -> bool:
        return bool(self._callbacks or self._telemetry)

    async def start(self, call: CallInfo) -> None:
        self._listeners = [each.listen(call) for each in self._telemetry]
        await self.tell("on_start", call)

    async def tell(self, name: str, subject: object) -> None:
        self.tell_listeners(name, subject)
        for callbacks in self._callbacks:
            if callback := callbacks.get(name):
                try:
                    await resolved(callback(_own_copy(subject)))
                except Exception:
                    logger.exception("The %s callback failed", name)

    def tell_listeners(self, name: str, subject: object) -> None:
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
