"""What the runtime may take out of the model's context before that is nearly full.

Each middleware here takes the place of the runtime's own of the same name.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from deepagents.backends.protocol import BackendProtocol
from deepagents.middleware import FilesystemMiddleware, SummarizationMiddleware
from deepagents.middleware.filesystem import TOOLS_EXCLUDED_FROM_EVICTION
from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from harness.adapters.deepagents.bridge.model import StreamedModel
from harness.adapters.deepagents.bridge.policy import Origin
from harness.adapters.deepagents.bridge.run import current_run

_FULL = 0.85
_KEPT = 0.1
_UNKNOWN_MODEL_FULL_TOKENS = 170_000
_UNKNOWN_MODEL_KEPT_MESSAGES = 6


class _WholeMessages(FilesystemMiddleware):
    """The runtime's own moves any long prompt or result into a file, which the model may have no tool to read."""

    def __init__(self, backend: BackendProtocol) -> None:
        super().__init__(backend=backend, human_message_token_limit_before_evict=None)

    @property
    def name(self) -> str:
        return FilesystemMiddleware.__name__

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]]
    ) -> ToolMessage | Command[Any]:
        name, policy = request.tool_call["name"], current_run.get().policy
        # A command's long output is still set aside, if the model can read it there.
        set_aside = name == "execute" and policy.origin(name) is policy.origin("read_file") is Origin.BUILTIN
        # The option that keeps all results whole would also stop `read_file` from paging.
        if set_aside or name in TOOLS_EXCLUDED_FROM_EVICTION:
            return await super().awrap_tool_call(request, handler)
        return await handler(request)


def context_middleware(model: StreamedModel, backend: BackendProtocol) -> list[AgentMiddleware[Any, Any, Any]]:
    """Unlike the runtime's own, this summariser cuts no arguments out of earlier calls."""
    window = model.context_window
    summariser = SummarizationMiddleware(
        model,
        backend=backend,
        trigger=("tokens", int(window * _FULL) if window else _UNKNOWN_MODEL_FULL_TOKENS),
        keep=("tokens", int(window * _KEPT)) if window else ("messages", _UNKNOWN_MODEL_KEPT_MESSAGES),
        trim_tokens_to_summarize=None,
    )
    return [_WholeMessages(backend), summariser]
