"""The keywords of `DeepAgents` as a type checker sees them. `settings.py` checks the same at run time."""

from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, Required, TypedDict

from harness._util.json_values import JsonObject
from harness.bridge.host.settings import BridgeKeywords
from harness.sandbox.credentials import CredentialForwarding

AuthMode = Literal["auto", "anthropic", "openai", "ai-gateway"]
Display = Literal["summarized", "omitted"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]


class AdaptiveThinkingDict(TypedDict):
    """The model decides how much to think. `display` says whether it gives a summary of that."""

    type: Literal["adaptive"]
    display: NotRequired[Display | None]


class EnabledThinkingDict(TypedDict):
    """The model may think for up to `budget_tokens`. `display` says whether it gives a summary of that."""

    type: Literal["enabled"]
    budget_tokens: int
    display: NotRequired[Display | None]


class DisabledThinkingDict(TypedDict):
    """The model does not think."""

    type: Literal["disabled"]


class StdioServerDict(TypedDict, total=False):
    """An MCP server that runs in the sandbox.

    Attributes:
        command: The program.
        args: Its arguments.
        env: Variables to add to the sandbox's.
        cwd: Where it runs. By default, and if relative, from the work directory.
        encoding: That of its input and output. The default is UTF-8.
        defaultToolTimeout: The milliseconds that a call may take. The default is 600,000.
        transport: Only `stdio`.
        type: Another name for `transport`.
        stderr: Has no effect.
        restart: Has no effect.
        description: Has no effect.
    """

    command: Required[str]
    args: list[str]
    env: dict[str, str]
    cwd: str
    encoding: str
    stderr: str
    restart: JsonObject
    transport: Literal["stdio"]
    type: Literal["stdio"]
    defaultToolTimeout: float
    description: str


class UrlServerDict(TypedDict, total=False):
    """An MCP server that the sandbox reaches over HTTP.

    Attributes:
        url: Its address.
        headers: Sent with each request.
        automaticSSEFallback: Whether to try SSE if the server answers 400, 404 or 405. The default is true.
        defaultToolTimeout: The milliseconds that a call may take. The default is 600,000.
        transport: `http`, the default, or `sse`.
        type: Another name for `transport`.
        reconnect: Has no effect.
        description: Has no effect.
    """

    url: Required[str]
    headers: dict[str, str]
    automaticSSEFallback: bool
    reconnect: JsonObject
    transport: Literal["http", "sse"]
    type: Literal["http", "sse"]
    defaultToolTimeout: float
    description: str


class SubagentDict(TypedDict):
    """An agent to which the main one can hand a task. The session's permission mode, approvals and filter bind it.

    Attributes:
        name: What the main agent calls it: up to 64 letters, digits, `_` and `-`. `general-purpose` replaces the
            subagent that comes with Deep Agents.
        description: Tells the main agent when to use it.
        system_prompt: Its instructions. It does not get the main agent's instructions, memory or skills.
        tools: The only tools that it gets: built-in ones such as `read`, host tools, and `mcp__<server>__<tool>`. By
            default, all that the main agent has but `task`.
        model: Its model, which runs with its own defaults. By default, the main agent's model and settings.
    """

    name: str
    description: str
    system_prompt: str
    tools: NotRequired[Sequence[str] | None]
    model: NotRequired[str | None]


ThinkingDict = AdaptiveThinkingDict | EnabledThinkingDict | DisabledThinkingDict
McpServerDict = StdioServerDict | UrlServerDict


class DeepAgentsKeywords(BridgeKeywords, total=False):
    """The keywords of `DeepAgents`, which explains each."""

    auth: AuthMode | Mapping[str, str]
    credential_forwarding: CredentialForwarding | None
    thinking: ThinkingDict | None
    effort: Effort | None
    max_tokens: int | None
    temperature: float | None
    context_window: int | None
    recursion_limit: int | None
    mcp_servers: Mapping[str, McpServerDict] | None
    subagents: Sequence[SubagentDict] | None
    memory: Sequence[str] | None
