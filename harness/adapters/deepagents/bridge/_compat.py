"""All that the bridge needs of LangChain, LangGraph and the model's API for which they have no public way.

Each item says why it is here. `test_compat.py` fails when one of them changes shape, or when a pinned version moves:
then look again for a public way.
"""

import re
from abc import abstractmethod
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from typing_extensions import override

from harness._util.json_values import JsonObject


class ChatModelBase(BaseChatModel):
    """Gives public names to two private methods. It stands before `ChatAnthropic` or `BaseChatOpenAI` as a base."""

    @abstractmethod
    async def generate_reply(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        """Ask the model. `options` holds what was bound to the call, such as its tools."""

    def request_body(self, messages: list[BaseMessage], **options: Any) -> JsonObject:
        """The body of a request to the API. LangChain has no public way to get it without sending it."""
        body: JsonObject = self._get_request_payload(messages, **options)  # type: ignore[attr-defined]
        return body

    @override
    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        # LangChain asks a custom model to override this. Overriding `ainvoke` would skip its callbacks and tracing.
        reply = await self.generate_reply(messages, stop=stop, **kwargs)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def supports_forced_tool_choice(model_name: str) -> bool:
    """Whether a request may demand a tool call. The public `profile` omits this for some models that refuse it."""
    from langchain_anthropic.chat_models import _supports_forced_tool_choice  # only with that API in use

    return _supports_forced_tool_choice(model_name)


def delete_checkpoints_before(saver: SqliteSaver, checkpoint_id: str) -> None:
    """Delete the earlier checkpoints and their writes, in one transaction.

    `SqliteSaver` does not implement `prune`. `delete_thread` and then `put` would be two transactions, and a bridge
    that died between them would lose the conversation.
    """
    with saver.cursor() as cursor:
        cursor.execute("DELETE FROM checkpoints WHERE checkpoint_id < ?", [checkpoint_id])
        cursor.execute("DELETE FROM writes WHERE checkpoint_id < ?", [checkpoint_id])


# These faults have one status, and mostly one type. Only the message tells them apart.
_TOO_LONG = re.compile(
    "prompt is too long|exceed context limit"  # Anthropic
    "|context_length_exceeded|maximum context length"  # OpenAI and vLLM
    "|exceed_context_size_error|exceeds the available context size"  # llama.cpp
)
_ABOUT_THINKING = re.compile(r"messages\.\d+.*thinking|thinking.*signature|signature.*thinking")
_ABOUT_MEDIA = re.compile("image|pdf|document|base64", re.IGNORECASE)


def is_about_length(error: Exception) -> bool:
    """Whether the API refused a request that does not fit the context window."""
    return bool(_TOO_LONG.search(str(error)))


def is_about_thinking(error: Exception) -> bool:
    """Whether the API refused a thinking block that was sent back to it."""
    return bool(_ABOUT_THINKING.search(str(error)))


def is_about_media(error: Exception) -> bool:
    """Whether the API refused an image or a document."""
    return bool(_ABOUT_MEDIA.search(str(error)))
