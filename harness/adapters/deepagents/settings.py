"""Checks the keywords of `DeepAgents` at run time."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from numbers import Real
from typing import Annotated, Literal, Self, get_args, get_origin, get_type_hints

from pydantic import AfterValidator, Field, field_validator, model_validator

from harness._util.json_values import JsonObject
from harness._util.models import Settings
from harness.adapters.deepagents.keywords import AuthMode, Display, Effort, StdioServerDict, UrlServerDict
from harness.bridge.host.settings import BridgeSettings


class AdaptiveThinking(Settings):
    """An `AdaptiveThinkingDict` that has been checked."""

    type: Literal["adaptive"]
    display: Display | None = None


class EnabledThinking(Settings):
    """An `EnabledThinkingDict` that has been checked."""

    type: Literal["enabled"]
    budget_tokens: int = Field(alias="budget_tokens", gt=0)
    display: Display | None = None


class DisabledThinking(Settings):
    """A `DisabledThinkingDict` that has been checked."""

    type: Literal["disabled"]


class SubagentSettings(Settings):
    """A `SubagentDict` that has been checked."""

    name: str
    description: str
    system_prompt: str
    tools: list[str] | None = None
    model: str | None = None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        # OpenAI's API is sent the name with each of the subagent's replies.
        if not re.fullmatch("[A-Za-z0-9_-]{1,64}", name):
            raise ValueError(f"{name!r} must be 1 to 64 letters, digits, underscores and hyphens")
        return name

    @field_validator("description", "system_prompt", "model")
    @classmethod
    def _refuse_blank(cls, text: str | None) -> str | None:
        if text is not None and not text.strip():
            raise ValueError("must not be blank")
        return text

    @field_validator("tools")
    @classmethod
    def _refuse_task(cls, tools: list[str] | None) -> list[str] | None:
        if tools and "task" in tools:
            raise ValueError("a subagent cannot have 'task', because only the main agent hands out tasks")
        return tools


def _check_mcp_server(server: JsonObject) -> JsonObject:
    """Check a definition against its TypedDict. An unknown key may be meant to restrict or to authenticate."""
    if ("command" in server) == ("url" in server):
        raise ValueError("an MCP server needs either a command or a url")
    hints = get_type_hints(StdioServerDict if "command" in server else UrlServerDict)
    transports = get_args(hints["transport"])
    for key in ("transport", "type"):
        if key in server and server[key] not in transports:
            raise ValueError(f"{key} must be {' or '.join(map(repr, transports))} for this server")
    for key, value in server.items():
        if key not in hints:
            raise ValueError(f"{key} cannot be applied to this MCP server, whose keys are {', '.join(hints)}")
        expected = _class_of(hints[key])
        if not isinstance(value, expected):
            raise ValueError(f"{key} must be a {expected.__name__}")
    if server.get("defaultToolTimeout", 1) <= 0:
        raise ValueError("defaultToolTimeout must be greater than 0")
    return server


def _class_of(hint: type) -> type:
    """The class of the values that have the type `hint`."""
    if hint is float:
        return Real
    origin = get_origin(hint)
    if origin is Literal:
        return str
    return origin or hint


_Thinking = Annotated[AdaptiveThinking | EnabledThinking | DisabledThinking, Field(discriminator="type")]
_McpServer = Annotated[JsonObject, AfterValidator(_check_mcp_server)]


class DeepAgentsSettings(BridgeSettings):
    """The keywords of `DeepAgents` after checking, with the defaults filled in. That class explains each."""

    auth: AuthMode | dict[str, str] = Field(default="auto", repr=False)
    credential_forwarding: Callable[..., str | Awaitable[str]] | None = None
    thinking: _Thinking | None = None
    effort: Effort | None = None
    max_tokens: int | None = Field(default=None, gt=0)
    temperature: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    context_window: int | None = Field(default=None, gt=0)
    recursion_limit: int | None = Field(default=None, gt=0)
    mcp_servers: dict[str, _McpServer] | None = Field(default=None, repr=False)
    subagents: list[SubagentSettings] | None = None
    memory: Sequence[str] | None = None

    @field_validator("subagents")
    @classmethod
    def _refuse_repeated_names(cls, subagents: list[SubagentSettings] | None) -> list[SubagentSettings] | None:
        for name, count in Counter(subagent.name for subagent in subagents or ()).items():
            if count > 1:
                raise ValueError(f"{count} subagents are named {name!r}")
        return subagents

    @field_validator("memory")
    @classmethod
    def _check_paths(cls, paths: Sequence[str] | None) -> Sequence[str] | None:
        for path in paths or ():
            if not path.strip() or "\0" in path or path.endswith("/"):
                raise ValueError(f"{path!r} is not the path of a file")
        return paths

    @model_validator(mode="after")
    def _check_room_for_input(self) -> Self:
        if self.max_tokens and self.context_window and self.max_tokens >= self.context_window:
            raise ValueError("max_tokens must be less than context_window, which holds the input too")
        return self
