"""Keeps messages whole until the model's context is nearly full, and summarises the older ones then.

Each middleware here replaces the default one of Deep Agents that has the same name.
"""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from deepagents.backends.protocol import BackendProtocol
from deepagents.middleware import FilesystemMiddleware, SummarizationMiddleware
from deepagents.middleware.filesystem import NUM_CHARS_PER_TOKEN, TOOLS_EXCLUDED_FROM_EVICTION
from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain.agents.middleware.summarization import ContextSize
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from langgraph.types import Command
from typing_extensions import override

from harness.adapters.deepagents.bridge.builtins import FILE_CHANGES
from harness.adapters.deepagents.bridge.model.access import api_of
from harness.adapters.deepagents.bridge.model.chat_model import StreamedModel
from harness.adapters.deepagents.bridge.policy import ToolOrigin
from harness.adapters.deepagents.bridge.prompts import has_media
from harness.adapters.deepagents.bridge.roles import AgentRole
from harness.adapters.deepagents.bridge.run import current_run
from harness.adapters.deepagents.bridge.tools.search import DESCRIPTIONS

_Result = ToolMessage | Command[Any]

# The shares of the context window at which a summary is made, and that stay as they are beside it.
_FULL_SHARE = 0.85
_KEPT_SHARE = 0.1
_UNKNOWN_MODEL_FULL_TOKENS = 170_000
_UNKNOWN_MODEL_KEPT_MESSAGES = 6
# A page of a file, or a command's output, may have this many tokens, or this share of a small context.
_RESULT_TOKENS = 20_000
_RESULT_SHARE = 0.25
_CHARS_PER_TOKEN = {"anthropic": 3.3, "openai": 4.0}  # as LangChain has them


class _WholeMessagesMiddleware(FilesystemMiddleware):
    """Moves less into files than its base, which does that to any long message, even if the model cannot read files."""

    def __init__(self, backend: BackendProtocol, full_tokens: int, role: AgentRole) -> None:
        # The option that keeps all results whole would also stop `read_file` from paging.
        super().__init__(
            backend=backend,
            tool_token_limit_before_evict=min(_RESULT_TOKENS, int(full_tokens * _RESULT_SHARE)),
            human_message_token_limit_before_evict=None,
            custom_tool_descriptions=DESCRIPTIONS,
        )
        self._full_tokens = full_tokens
        self._role = role

    @property
    @override
    def name(self) -> str:
        return FilesystemMiddleware.__name__

    @override
    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        if request.tool_call["name"] in FILE_CHANGES:
            # The base refuses a second change under a like name, even of another file. `CallDispatcher` orders them.
            return await handler(request)
        if request.tool_call["name"] in TOOLS_EXCLUDED_FROM_EVICTION:
            return await super().awrap_tool_call(request, handler)
        result = await handler(request)
        if not self._may_move_to_file(result):
            return result

        async def give_result(_: ToolCallRequest) -> _Result:
            return result

        return await super().awrap_tool_call(request, give_result)

    def _may_move_to_file(self, result: _Result) -> bool:
        """Whether it is a command's output or would fill the context alone, and the model can read files."""
        policy = current_run.get().policy
        if not isinstance(result, ToolMessage) or policy.origin("read_file", self._role) is not ToolOrigin.BUILTIN:
            return False
        from_command = result.name == "execute" and policy.origin("execute", self._role) is ToolOrigin.BUILTIN
        return from_command or len(result.text) > self._full_tokens * NUM_CHARS_PER_TOKEN


def context_middleware(
    model: StreamedModel, backend: BackendProtocol, role: AgentRole
) -> list[AgentMiddleware[Any, Any, Any]]:
    """The file tools and the summariser. Unlike the default one, that cuts no arguments out of earlier calls."""
    keep: ContextSize
    if window := model.context_window:
        reserved = min(model.reserved_tokens, window // 2)
        full_tokens = min(int(window * _FULL_SHARE), window - reserved)
        keep = ("tokens", int(window * _KEPT_SHARE))
    else:
        full_tokens = _UNKNOWN_MODEL_FULL_TOKENS
        keep = ("messages", _UNKNOWN_MODEL_KEPT_MESSAGES)
    summariser = SummarizationMiddleware(
        model,
        backend=backend,
        trigger=("tokens", full_tokens),
        keep=keep,
        token_counter=partial(_count_tokens, _CHARS_PER_TOKEN[api_of(model.asked_name)]),
        trim_tokens_to_summarize=None,
    )
    return [_WholeMessagesMiddleware(backend, full_tokens, role), summariser]


def _count_tokens(chars_per_token: float, messages: Iterable[Any], *, tools: list[Any] | None = None) -> int:
    """LangChain's estimate, but with a document counted as an image. Taken for text, one PDF would fill the context."""
    return count_tokens_approximately(
        map(_with_documents_as_images, messages),
        chars_per_token=chars_per_token,
        tools=tools,
        use_usage_metadata_scaling=tools is not None,  # a reply's usage says nothing about a part of its request
    )


def _with_documents_as_images(message: BaseMessage) -> BaseMessage:
    if message.type not in ("human", "tool") or not has_media(message):
        return message
    blocks = [{"type": "image"} if block["type"] == "file" else block for block in message.content_blocks]
    return message.model_copy(update={"content": blocks})
