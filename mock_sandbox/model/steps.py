"""The steps of a script. Each answers one request, except that `think` joins the step after it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType, UnionType
from typing import Any, Literal

from harness.errors import SettingsError
from mock_sandbox.model.request import ModelRequest
from mock_sandbox.model.tools import Action

StopReason = Literal["end_turn", "max_tokens", "refusal"]


@dataclass(frozen=True)
class Text:
    kind: Literal["text", "thinking"]
    chunks: Sequence[str]


@dataclass(frozen=True)
class UseAction:
    """A call of whichever tool the agent offers for `action`. `extra` goes into its input as it is."""

    action: Action
    values: Mapping[str, str]
    extra: Mapping[str, Any]


@dataclass(frozen=True)
class UseTool:
    name: str
    input: Mapping[str, Any]
    server: str | None = None


@dataclass(eq=False)
class Hold:
    """Keeps a response open until `release()`, or until the client goes away."""

    text: str = ""
    _reached: asyncio.Event = field(default_factory=asyncio.Event, repr=False)
    _released: asyncio.Event = field(default_factory=asyncio.Event, repr=False)

    async def reached(self) -> ModelRequest:
        """Wait until a response is being held here, and return its request."""
        await self._reached.wait()
        return self._request

    def release(self) -> None:
        self._released.set()

    async def keep(self, request: ModelRequest) -> None:
        self._request = request
        self._reached.set()
        await self._released.wait()


@dataclass(frozen=True)
class Drop:
    pass


Part = Text | UseAction | UseTool | Hold | Drop


@dataclass(frozen=True)
class Reply:
    parts: Sequence[Part]
    stop: StopReason = "end_turn"
    input_tokens: int = 100
    output_tokens: int = 10


@dataclass(frozen=True)
class Fail:
    status: int
    message: str
    body: Any


@dataclass(frozen=True)
class Replay:
    events: Sequence[Mapping[str, Any]]
    hold: Hold | None


Answer = Part | Reply | Fail | Replay
Step = Answer | Callable[[ModelRequest], Answer | Awaitable[Answer]]


def say(*chunks: str) -> Text:
    """Answer with text. Each argument is streamed as one delta."""
    _expect(str, "say takes strings", *chunks)
    return Text("text", chunks)


def think(*chunks: str) -> Text:
    """Send reasoning, in the same reply as the next step."""
    _expect(str, "think takes strings", *chunks)
    return Text("thinking", chunks)


def shell(command: str, **extra: Any) -> UseAction:
    return _action("shell", extra, command=command)


def read_file(path: str, **extra: Any) -> UseAction:
    return _action("read_file", extra, path=path)


def write_file(path: str, content: str, **extra: Any) -> UseAction:
    return _action("write_file", extra, path=path, content=content)


def edit_file(path: str, old: str, new: str, **extra: Any) -> UseAction:
    return _action("edit_file", extra, path=path, old=old, new=new)


def call_tool(name: str, /, **input: Any) -> UseTool:
    """Call a tool, under the prefix that the agent gave it. A name that the agent does not offer is sent as it is."""
    _expect(str, "call_tool takes the tool's name", name)
    return UseTool(name, input)


def call_mcp_tool(server: str, name: str, /, **input: Any) -> UseTool:
    """Call a tool of an MCP server. It is a script error if the agent does not offer it."""
    return UseTool(name, input, server)


def hold(text: str = "") -> Hold:
    """Stream `text`, then keep the response open."""
    _expect(str, "hold takes a string", text)
    return Hold(text)


def drop() -> Drop:
    """Cut the connection in the middle of the response."""
    return Drop()


def fail(status: int = 400, message: str = "The script made this request fail.", *, body: Any = None) -> Fail:
    """Answer with an HTTP error, in the API's own shape unless `body` is given. Clients retry 429 and 5xx."""
    _expect(int, "fail takes an HTTP status, and then a message", status)
    return Fail(status, message, body)


def reply(*parts: Part, stop: StopReason = "end_turn", input_tokens: int = 100, output_tokens: int = 10) -> Reply:
    """Send several parts in one response, such as text and then two tool calls."""
    _expect(Part, "reply takes parts such as say(...)", *parts)
    return Reply(parts, stop, input_tokens, output_tokens)


def replay(events: Sequence[Mapping[str, Any]], *, hold: Hold | None = None) -> Replay:
    """Send recorded `{"event", "data"}` server-sent events as they are, then wait at `hold` if there is one."""
    return Replay(events, hold)


def check_step(step: object) -> None:
    if isinstance(step, FunctionType) and step.__module__ == __name__:  # it would pass for a function of the request
        raise SettingsError(f"The step {step.__name__} must be called: {step.__name__}(...)")
    if not callable(step):
        _expect(Answer, "A script is made of steps such as say(...)", step)


def _action(action: Action, extra: Mapping[str, Any], **values: str) -> UseAction:
    _expect(str, f"{action} takes strings", *values.values())
    return UseAction(action, values, extra)


def _expect(kind: type | UnionType, rule: str, *values: object) -> None:
    """A wrong value would otherwise show only as a broken response, inside the agent."""
    for value in values:
        if not isinstance(value, kind):
            raise SettingsError(f"{rule}, not {type(value).__name__}.")
