"""What the runtime may take out of the model's context before that is nearly full.

Each middleware here takes the place of the runtime's own of the same name.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from deepagents.backends.protocol import BackendProtocol
from deepagents.middleware import FilesystemMiddleware, SummarizationMiddleware
from deepagents.middleware.filesystem import NUM_CHARS_PER_TOKEN, TOOLS_EXCLUDED_FROM_EVICTION
from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from harness.adapters.deepagents.bridge.builtins import FILE_CHANGES
from harness.adapters.deepagents.bridge.model.chat_model import StreamedModel
from harness.adapters.deepagents.bridge.policy import Origin
from harness.adapters.deepagents.bridge.run import current_run
from harness.adapters.deepagents.bridge.tools.search import DESCRIPTIONS

_Result = ToolMessage | Command[Any]

_FULL = 0.85
_KEPT = 0.1
_UNKNOWN_MODEL_FULL_TOKENS = 170_000
_UNKNOWN_MODEL_KEPT_MESSAGES = 6


class _WholeMessages(FilesystemMiddleware):
    """The runtime's own moves any long prompt or result into a file, which the model may have no tool to read."""

    def __init__(self, backend: BackendProtocol, full_tokens: int) -> None:
        # The option that keeps all results whole would also stop `read_file` from paging.
        super().__init__(
            backend=backend, human_message_token_limit_before_evict=None, custom_tool_descriptions=DESCRIPTIONS
        )
        self._full_tokens = full_tokens

    @property
    def name(self) -> str:
        return FilesystemMiddleware.__name__

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        if request.tool_call["name"] in FILE_CHANGES:
            # The runtime would refuse a second change under a like name, even of another file. The run orders them.
            return await handler(request)
        if request.tool_call["name"] in TOOLS_EXCLUDED_FROM_EVICTION:
            return await super().awrap_tool_call(request, handler)
        result = await handler(request)

        async def answered(_: ToolCallRequest) -> _Result:
            return result

        return await super().awrap_tool_call(request, answered) if self._may_set_aside(result) else result

    def _may_set_aside(self, result: _Result) -> bool:
        """A command's output, or a result that would fill the context alone, if the model can read the file."""
        policy = current_run.get().policy
        if not isinstance(result, ToolMessage) or policy.origin("read_file") is not Origin.BUILTIN:
            return False
        from_command = result.name == "execute" and policy.origin("execute") is Origin.BUILTIN
        return from_command or len(result.text) > self._full_tokens * NUM_CHARS_PER_TOKEN


def context_middleware(model: StreamedModel, backend: BackendProtocol) -> list[AgentMiddleware[Any, Any, Any]]:
    """Unlike the runtime's own, this summariser cuts no arguments out of earlier calls."""
    window = model.context_window
    full_tokens = int(window * _FULL) if window else _UNKNOWN_MODEL_FULL_TOKENS
    summariser = SummarizationMiddleware(
        model,
        backend=backend,
        trigger=("tokens", full_tokens),
        keep=("tokens", int(window * _KEPT)) if window else ("messages", _UNKNOWN_MODEL_KEPT_MESSAGES),
        trim_tokens_to_summarize=None,
    )
    return [_WholeMessages(backend, full_tokens), summariser]
