"""Host tools: functions of yours that the agent may call."""

import asyncio
import inspect
import threading
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from contextvars import copy_context
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar, get_origin

from harness.agent.schemas import Schema
from harness.errors import SettingsError
from harness.protocol.settings import ToolSpec
from harness.sandbox.contract import Sandbox

C = TypeVar("C")

# asyncio's own pool has a handful of threads, and blocked tools would leave none for name lookups.
_threads = ThreadPoolExecutor(256, "harness-tool")


@dataclass(frozen=True, repr=False)
class ToolContext(Generic[C]):
    """Given to a parameter that is annotated with this class. The model does not see that parameter."""

    tool_call_id: str
    sandbox: Sandbox
    work_dir: str
    context: C
    """This tool's entry in `tools_context`."""
    aborted: threading.Event
    """Set when the turn is given up. An async tool is also cancelled; one in a thread has only this."""


class Tool:
    """A host tool.

    Its input is the function's parameters. With `input_schema` (a type or JSON Schema), the function gets the whole
    input as one argument. Without a function, a call pauses the turn until the caller answers it.
    """

    def __init__(
        self,
        execute: Callable[..., Any] | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
        input_schema: Any = None,
        context_schema: Any = None,
    ) -> None:
        if execute is not None and not callable(execute):
            raise SettingsError(f"A tool is a function or a Tool, not a {type(execute).__name__}")
        function = getattr(execute, "func", execute)  # a partial has no name or docstring of its own
        self.execute = execute
        self.name: str = name or getattr(function, "__name__", "")
        self.description = description or (inspect.getdoc(function) if function else None)
        subject = f"tool {self.name!r}" if self.name else "a tool"
        parameters = _parameters(execute, subject) if execute else []
        self._context_parameters = [p.name for p in parameters if _is_context(p)]
        self._spreads_input = input_schema is None
        if input_schema is None:
            input_schema = _keywords_of([p for p in parameters if not _is_context(p)], subject)
        self.input = Schema(input_schema, subject)
        self.context = None if context_schema is None else Schema(context_schema, f"the context of {subject}")

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(name=self.name, description=self.description, input_schema=self.input.json)

    async def run(self, value: Any, context: ToolContext[Any], on_yield: Callable[[Any], None]) -> Any:
        """Run on validated input. A generator's last value is its result. Blocking code runs in a thread."""
        assert self.execute is not None
        args, kwargs = ((), value) if self._spreads_input else ((value,), {})
        kwargs = kwargs | dict.fromkeys(self._context_parameters, context)
        if inspect.iscoroutinefunction(self.execute) or inspect.isasyncgenfunction(self.execute):
            made = self.execute(*args, **kwargs)
        else:
            made = await _in_thread(partial(self.execute, *args, **kwargs))
        if inspect.isawaitable(made):
            return await made
        if not (inspect.isasyncgen(made) or inspect.isgenerator(made)):
            return made
        last = None
        async with aclosing(made if inspect.isasyncgen(made) else _each_in_thread(made)) as values:
            async for last in values:
                on_yield(last)
                await asyncio.sleep(0)  # a generator that never waits must not starve the stream's reader
        return last


ToolLike = Tool | Callable[..., Any]
Tools = Iterable[ToolLike] | Mapping[str, ToolLike]


def tools_by_name(tools: Tools) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for name, given in tools.items() if isinstance(tools, Mapping) else ((None, tool) for tool in tools):
        tool = copy(given) if isinstance(given, Tool) else Tool(given, name=name)
        tool.name = name or tool.name
        if tool.name in ("", "<lambda>"):
            raise SettingsError("A tool has no name; use Tool(..., name=...), or give the tools as a dict")
        if tool.name in named:
            raise SettingsError(f"Two tools are named {tool.name!r}")
        named[tool.name] = tool
    return named


def _in_thread(function: Callable[[], Any]) -> asyncio.Future[Any]:
    def call() -> Any:
        try:
            return function()
        except StopIteration as error:  # no future can carry this one, so its waiter would hang
            raise RuntimeError("the tool raised StopIteration") from error

    return asyncio.get_running_loop().run_in_executor(_threads, copy_context().run, call)


async def _each_in_thread(values: Iterator[Any]) -> AsyncGenerator[Any, None]:
    end = object()
    while (value := await _in_thread(partial(next, values, end))) is not end:
        yield value


def _parameters(function: Callable[..., Any], subject: str) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function, eval_str=True).parameters.values())
    except (NameError, ValueError) as error:
        raise SettingsError(f"The signature of {subject} cannot be read: {error}") from None


def _is_context(parameter: inspect.Parameter) -> bool:
    return (get_origin(parameter.annotation) or parameter.annotation) is ToolContext


def _keywords_of(parameters: list[inspect.Parameter], subject: str) -> Callable[..., dict[str, Any]]:
    """A stand-in with the same parameters, which pydantic can describe and call without running the tool."""
    for parameter in parameters:
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise SettingsError(f"The parameter {parameter.name!r} of {subject} cannot be passed by name")

    def keywords(**values: Any) -> dict[str, Any]:
        return values

    by_name = [p if p.kind is p.VAR_KEYWORD else p.replace(kind=p.KEYWORD_ONLY) for p in parameters]
    keywords.__signature__ = inspect.Signature(by_name)  # type: ignore[attr-defined]
    keywords.__annotations__ = {p.name: p.annotation for p in by_name if p.annotation is not p.empty}
    return keywords
