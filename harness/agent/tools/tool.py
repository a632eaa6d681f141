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
from types import UnionType
from typing import Annotated, Any, Generic, TypeVar, Union, get_args, get_origin

from harness._util.models import Settings, validating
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
        # What a partial has bound, such as a key or a user's id, is not the model's to see or change.
        self._bound = execute.keywords if isinstance(execute, partial) else {}
        parameters = [p for p in _parameters(execute, subject) if p.name not in self._bound] if execute else []
        self._context_parameters = [p.name for p in parameters if _is_context(p.annotation)]
        self._spreads_input = input_schema is None
        if input_schema is None:
            input_schema = _keywords_of([p for p in parameters if p.name not in self._context_parameters], subject)
        elif execute and not _takes_whole_input(parameters, self._context_parameters):
            raise SettingsError(
                f"With input_schema, the function of {subject} gets the whole input as its first argument. "
                "Change its parameters, or leave input_schema out to have them describe the input."
            )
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
        kwargs = kwargs | self._bound | dict.fromkeys(self._context_parameters, context)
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


class _ToolShape(Settings):
    """A tool as the AI SDK writes one."""

    execute: Callable[..., Any] | None = None
    name: str | None = None
    description: str | None = None
    input_schema: Any = None
    context_schema: Any = None


ToolLike = Tool | Callable[..., Any] | Mapping[str, Any]
Tools = Iterable[ToolLike] | Mapping[str, ToolLike]


def tools_by_name(tools: Tools) -> dict[str, Tool]:
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        raise SettingsError(f"tools must be a list of tools or a dict of them by name, not a {type(tools).__name__}")
    named: dict[str, Tool] = {}
    for name, given in tools.items() if isinstance(tools, Mapping) else ((None, tool) for tool in tools):
        tool = _read_tool(given, name)
        tool.name = name or tool.name
        if tool.name in ("", "<lambda>"):
            raise SettingsError("A tool has no name; use Tool(..., name=...), or give the tools as a dict")
        if tool.name in named:
            raise SettingsError(f"Two tools are named {tool.name!r}")
        named[tool.name] = tool
    return named


def _read_tool(given: ToolLike, name: str | None) -> Tool:
    if isinstance(given, Mapping):
        with validating(f"The tool {name!r}" if name else "A tool"):
            return Tool(**dict(_ToolShape.model_validate(given)))
    return copy(given) if isinstance(given, Tool) else Tool(given, name=name)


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


def _is_context(annotation: Any) -> bool:
    if (origin := get_origin(annotation)) in (Annotated, Union, UnionType):
        return any(map(_is_context, get_args(annotation)))
    return (origin or annotation) is ToolContext


def _takes_whole_input(parameters: list[inspect.Parameter], contexts: list[str]) -> bool:
    try:
        inspect.Signature(parameters).bind(None, **dict.fromkeys(contexts))
    except TypeError:
        return False
    # An input is an object, so a parameter of such a type was meant for one of its fields.
    return parameters[0].annotation not in (str, int, float, bool)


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
