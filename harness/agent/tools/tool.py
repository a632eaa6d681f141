"""Host tools: functions of yours that the agent may call."""

import asyncio
import inspect
import threading
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from types import UnionType
from typing import Annotated, Any, Generic, Self, Union, get_args, get_origin

from typing_extensions import TypeVar

from harness._util.models import Settings, validating
from harness._util.user_functions import argument_for, in_thread
from harness.agent.schemas import Schema
from harness.errors import SettingsError
from harness.protocol.settings import ToolSpec
from harness.sandbox.contract import Sandbox

ContextT = TypeVar("ContextT", default=Any)


@dataclass(frozen=True, repr=False)
class ToolContext(Generic[ContextT]):
    """What a host tool gets in a parameter that is annotated with this class. The model does not see that parameter.

    Attributes:
        tool_call_id: The id of the call that is being run.
        sandbox: The session's sandbox, with commands and files only.
        work_dir: The agent's working directory in the sandbox.
        context: This tool's entry in `tools_context`, or None. It is validated if the tool has a `context_schema`.
        aborted: Set when the turn is aborted or fails. An async tool is also cancelled; a thread cannot be.
    """

    tool_call_id: str
    sandbox: Sandbox
    work_dir: str
    context: ContextT
    aborted: threading.Event


class Tool:
    """A host tool: a function that runs in your process when the model calls it.

    A plain function in `tools=` is made into one of these, so this class is needed only to say more than it does.

    Args:
        execute: The function. It may be sync, async or a generator of either kind, whose last value is the result.
            A sync one runs in a thread. Without it, a call pauses the turn until you answer it.
        name: What the model calls it. By default the function's name. A key in a dict of tools overrides it.
        description: What the model is told. By default the function's docstring.
        input_schema: A type or JSON Schema. The function then gets the whole input as its first argument. By default
            the function's parameters describe the input.
        context_schema: A type or JSON Schema for this tool's entry in `tools_context`.

    Attributes:
        execute: The function, or None.
        name: The tool's name, which is empty if none is known yet.
        description: The description, or None.
        input: Validates a call's input.
        context: Validates the context, or is None.

    Raises:
        SettingsError: The function's parameters or a schema cannot describe an input.
    """

    def __init__(
        self,
        execute: Callable[..., Any] | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
        input_schema: object = None,
        context_schema: object = None,
    ) -> None:
        if execute is not None and not callable(execute):
            raise SettingsError(f"A tool is a function or a Tool, not a {type(execute).__name__}")
        function = getattr(execute, "func", execute)  # a partial has no name or docstring of its own
        self.execute = execute
        self.name: str = name or getattr(function, "__name__", "")
        docstring = inspect.getdoc(function) if function else None
        self.description = description or docstring
        subject = f"tool {self.name!r}" if self.name else "a tool"
        # What a partial has bound, such as a key or a user's id, is not the model's to see or change.
        self._bound = execute.keywords if isinstance(execute, partial) else {}
        declared = _parameters(execute, subject) if execute else []
        parameters = [p for p in declared if p.name not in self._bound]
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
        """What the runtime is told of this tool: its name, description and input's JSON Schema."""
        return ToolSpec(name=self.name, description=self.description, input_schema=self.input.json)

    def with_name(self, name: str) -> Self:
        """Return a copy of this tool that is called `name`."""
        renamed = copy(self)
        renamed.name = name
        return renamed

    async def run(self, value: Any, context: ToolContext[Any], on_yield: Callable[[Any], None]) -> Any:
        """Call the function, as the agent does. It raises whatever the function raises.

        Args:
            value: The input, as `input` has validated it.
            context: For the parameters that are annotated `ToolContext`.
            on_yield: Gets each value of a generator.

        Returns:
            The function's return value, or a generator's last value.
        """
        assert self.execute is not None
        hidden = self._bound | dict.fromkeys(self._context_parameters, argument_for(self.execute, context))
        if self._spreads_input:
            call = partial(self.execute, **(value | hidden))
        else:
            call = partial(self.execute, value, **hidden)
        if inspect.iscoroutinefunction(self.execute) or inspect.isasyncgenfunction(self.execute):
            returned = call()
        else:
            returned = await in_thread(call, "the tool")
        if inspect.isawaitable(returned):
            return await returned
        if inspect.isgenerator(returned):
            returned = _each_in_thread(returned)
        if not inspect.isasyncgen(returned):
            return returned
        last = None
        async with aclosing(returned) as values:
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
    """Read a `tools` setting into copies of its tools. Raises `SettingsError` for a missing or repeated name."""
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        raise SettingsError(f"tools must be a list of tools or a dict of them by name, not a {type(tools).__name__}")
    entries: Iterable[tuple[str | None, ToolLike]]
    entries = tools.items() if isinstance(tools, Mapping) else zip(repeat(None), tools)
    named: dict[str, Tool] = {}
    for name, given in entries:
        tool = _read_tool(given, name)
        tool = tool.with_name(name or tool.name)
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
    return given if isinstance(given, Tool) else Tool(given, name=name)


async def _each_in_thread(values: Iterator[Any]) -> AsyncGenerator[Any, None]:
    end = object()
    while True:
        value = await in_thread(partial(next, values, end))
        if value is end:
            return
        yield value


def _parameters(function: Callable[..., Any], subject: str) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function, eval_str=True).parameters.values())
    except (NameError, ValueError) as error:
        raise SettingsError(f"The signature of {subject} cannot be read: {error}") from None


def _is_context(annotation: Any) -> bool:
    origin = get_origin(annotation)
    if origin in (Annotated, Union, UnionType):
        return any(map(_is_context, get_args(annotation)))
    kind = origin or annotation
    return isinstance(kind, type) and issubclass(kind, ToolContext)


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
