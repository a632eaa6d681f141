"""The steps of a script. Each answers one request, except that `think` joins the step after it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType, UnionType
from typing import Any, Literal

from harness.errors import SettingsError
from mock_sandbox.model.request import ModelRequest
from mock_sandbox.model.shared_event import SharedEvent
from mock_sandbox.model.tools import Action, ModelToolCall

StopReason = Literal["end_turn", "max_tokens", "refusal"]


@dataclass(frozen=True)
class Text:
    """Text or reasoning in a response. Made by `say` and `think`.

    Attributes:
        kind: Whether it is the answer or reasoning.
        chunks: The pieces, each of which is streamed as one delta.
    """

    kind: Literal["text", "thinking"]
    chunks: Sequence[str]


@dataclass(frozen=True)
class UseAction:
    """A call of whichever tool the agent has for an action. Made by `shell` and the file steps.

    Attributes:
        action: What the tool must do.
        values: Its arguments by role (`command`, `path`, `content`, `old`, `new`), which get the tool's own names.
        extra: More input, which is sent as it is.
    """

    action: Action
    values: Mapping[str, str]
    extra: Mapping[str, Any]


@dataclass(frozen=True)
class UseTool:
    """A call of a tool by its name. Made by `call_tool` and `call_mcp_tool`.

    Attributes:
        name: The tool's name, without any prefix that the agent adds.
        input: Its arguments.
        server: The MCP server that must have it, if any.
    """

    name: str
    input: Mapping[str, Any]
    server: str | None = None


@dataclass(eq=False)
class Hold:
    """Keeps a response open until `release()`, or until the client goes away. Made by `hold`.

    Attributes:
        text: What is streamed before the pause.
    """

    text: str = ""
    _reached: SharedEvent = field(default_factory=SharedEvent, repr=False)
    _released: SharedEvent = field(default_factory=SharedEvent, repr=False)

    async def reached(self) -> ModelRequest:
        """Wait until a response has come to this point.

        Returns:
            The request that the response answers.
        """
        await self._reached.wait()
        return self._request

    def release(self) -> None:
        """Let the response go on. It may be called early, and then nothing is held."""
        self._released.set()

    async def keep(self, request: ModelRequest) -> None:
        """Pause a response until it is released. The server calls this.

        Args:
            request: What `reached` returns.
        """
        self._request = request
        self._reached.set()
        await self._released.wait()


@dataclass(frozen=True)
class Drop:
    """Cuts the connection. Made by `drop`."""


Part = Text | UseAction | UseTool | Hold | Drop
SentPart = Text | ModelToolCall | Hold | Drop  # a part once its tool has been chosen


@dataclass(frozen=True)
class Reply:
    """A response of several parts. Made by `reply`.

    Attributes:
        parts: What is sent, in order.
        stop: Why the model stops.
        input_tokens: The input tokens that the response reports.
        output_tokens: The output tokens that it reports.
    """

    parts: Sequence[Part]
    stop: StopReason = "end_turn"
    input_tokens: int = 100
    output_tokens: int = 10


@dataclass(frozen=True)
class Fail:
    """An HTTP error. Made by `fail`.

    Attributes:
        status: The HTTP status.
        message: The message in the API's own shape of error.
        body: JSON to send instead of that, or None.
    """

    status: int
    message: str
    body: Any


@dataclass(frozen=True)
class Replay:
    """Recorded server-sent events. Made by `replay`.

    Attributes:
        events: Each has `data`, and may have a name under `event`.
        hold: Where the response waits after the last event, if anywhere.
    """

    events: Sequence[Mapping[str, Any]]
    hold: Hold | None


Answer = Part | Reply | Fail | Replay
Step = Answer | Callable[[ModelRequest], Answer | Awaitable[Answer]]


def say(*chunks: str) -> Text:
    """Answer with text.

    Args:
        *chunks: The text. Each argument is streamed as one delta.

    Raises:
        SettingsError: A chunk is not a string.
    """
    _expect(str, "say takes strings", *chunks)
    return Text("text", chunks)


def think(*chunks: str) -> Text:
    """Send reasoning, in the same response as the next step.

    Args:
        *chunks: The reasoning. Each argument is streamed as one delta.

    Raises:
        SettingsError: A chunk is not a string.
    """
    _expect(str, "think takes strings", *chunks)
    return Text("thinking", chunks)


def shell(command: str, **extra: Any) -> UseAction:
    """Run a command, with whichever tool the agent has for that.

    Args:
        command: A line for the shell.
        **extra: More input for the tool, under its own names.

    Raises:
        SettingsError: The command is not a string.
    """
    return _action("shell", extra, command=command)


def read_file(path: str, **extra: Any) -> UseAction:
    """Read a file with the agent's tool for that, or else with `cat`.

    Args:
        path: The file. A relative path is joined to the model's `work_dir`, if that is set.
        **extra: More input for the tool, under its own names.

    Raises:
        SettingsError: The path is not a string.
    """
    return _action("read_file", extra, path=path)


def write_file(path: str, content: str, **extra: Any) -> UseAction:
    """Write a file with the agent's tool for that, or else with `apply_patch`.

    Args:
        path: The file. A relative path is joined to the model's `work_dir`, if that is set.
        content: Its new text.
        **extra: More input for the tool, under its own names.

    Raises:
        SettingsError: The path or the content is not a string.
    """
    return _action("write_file", extra, path=path, content=content)


def edit_file(path: str, old: str, new: str, **extra: Any) -> UseAction:
    """Replace text in a file with the agent's tool for that, or else with `apply_patch`.

    Args:
        path: The file. A relative path is joined to the model's `work_dir`, if that is set.
        old: The text to replace. For `apply_patch` it must be whole lines.
        new: The text to put there.
        **extra: More input for the tool, under its own names.

    Raises:
        SettingsError: The path or one of the texts is not a string.
    """
    return _action("edit_file", extra, path=path, old=old, new=new)


def call_tool(name: str, /, **input: Any) -> UseTool:
    """Call a host, MCP or built-in tool, under the prefix that the agent gave it.

    Args:
        name: The tool's name. One that the agent does not offer is sent as it is.
        **input: The tool's arguments.

    Raises:
        SettingsError: The name is not a string.
    """
    _expect(str, "call_tool takes the tool's name", name)
    return UseTool(name, input)


def call_mcp_tool(server: str, name: str, /, **input: Any) -> UseTool:
    """Call a tool of an MCP server. If the agent does not offer it, the request fails with `NoSuchToolError`.

    Args:
        server: The server's name.
        name: The tool's name on that server.
        **input: The tool's arguments.
    """
    return UseTool(name, input, server)


def hold(text: str = "") -> Hold:
    """Keep the response open, until the step's `release()` is called or the client goes away.

    Args:
        text: Text to stream first.

    Returns:
        The step. Await its `reached()` to act while the response is open.

    Raises:
        SettingsError: The text is not a string.
    """
    _expect(str, "hold takes a string", text)
    return Hold(text)


def drop() -> Drop:
    """Cut the connection in the middle of the response."""
    return Drop()


def fail(status: int = 400, message: str = "The script made this request fail.", *, body: Any = None) -> Fail:
    """Answer with an HTTP error.

    Args:
        status: The HTTP status. Most clients retry 429 and 5xx, and each retry takes a step.
        message: The message, which is sent in the API's own shape of error.
        body: JSON to send instead of that.

    Raises:
        SettingsError: The status is not an integer.
    """
    _expect(int, "fail takes an HTTP status, and then a message", status)
    return Fail(status, message, body)


def reply(*parts: Part, stop: StopReason = "end_turn", input_tokens: int = 100, output_tokens: int = 10) -> Reply:
    """Send several parts in one response, such as text and then two tool calls.

    Args:
        *parts: Any steps but `reply`, `fail`, `replay` and functions.
        stop: Why the model stops. With a tool call, `end_turn` is sent as the API's reason for tool use.
        input_tokens: The input tokens to report.
        output_tokens: The output tokens to report.

    Raises:
        SettingsError: One of the parts cannot be part of a response.
    """
    _expect(Part, "reply takes parts such as say(...)", *parts)
    return Reply(parts, stop, input_tokens, output_tokens)


def replay(events: Sequence[Mapping[str, Any]], *, hold: Hold | None = None) -> Replay:
    """Send recorded server-sent events as they are.

    Args:
        events: Each has its JSON under `data`, and may have a name under `event`.
        hold: A `hold()` at which to wait after the last event. Its text is not sent.
    """
    return Replay(events, hold)


def check_step(step: object) -> None:
    """Raise `SettingsError` unless `step` is a step, or a function that may return one."""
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
