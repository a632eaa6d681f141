"""The chat model for Anthropic's API."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import anthropic
import httpx2
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, BaseMessage
from pydantic import Field
from typing_extensions import override

from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge import _compat
from harness.adapters.deepagents.bridge.frames import DeepAgentsStart
from harness.adapters.deepagents.bridge.model.access import ModelAccess
from harness.adapters.deepagents.bridge.model.anthropic import thinking
from harness.adapters.deepagents.bridge.model.anthropic.reply import ReplyBuilder
from harness.adapters.deepagents.bridge.model.chat_model import RETRIES, StreamedModel, with_retries
from harness.adapters.deepagents.bridge.model.failures import (
    BadRequestError,
    connection_failure,
    status_failure,
    stream_failure,
)
from harness.adapters.deepagents.bridge.model.listener import SHOWN, ReplyListener
from harness.adapters.deepagents.bridge.model.messages import message_of
from harness.adapters.deepagents.bridge.model.reply import LateRefusalError
from harness.errors import TurnError

_API_VERSION = "2023-06-01"  # what LangChain writes its requests for
_UNKNOWN_MODEL_OUTPUT_TOKENS = 16_384


class AnthropicModel(StreamedModel, ChatAnthropic):
    """LangChain writes the request, and we read the reply."""

    async_client: anthropic.AsyncAnthropic = Field(exclude=True)

    @property
    @override
    def can_force_tool_call(self) -> bool:
        thinks = self.thinking is not None and self.thinking.get("type") != "disabled"
        return not thinks and _compat.supports_forced_tool_choice(_anthropic_name(self.model))

    @override
    async def generate_reply(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        shown = options.pop(SHOWN, False)
        binding = thinking.binding_of(messages, options.get("tools"))
        metadata: JsonObject = {thinking.BINDING: binding}
        messages = thinking.without_stale_blocks(messages, binding)
        try:
            reply = await self._ask(messages, options, shown)
        except (BadRequestError, LateRefusalError) as error:
            if not _compat.is_about_thinking(error):
                raise
            without_thinking = thinking.without_blocks(messages)
            if without_thinking == messages:
                raise
            reply = await self._ask(without_thinking, options, shown)
            metadata[thinking.STARTS_AFRESH] = True
        self.get_listener().count(reply.tokens)
        return message_of(reply, "anthropic", self.asked_name, metadata)

    async def _ask(self, messages: list[BaseMessage], options: JsonObject, shown: bool) -> ReplyBuilder:
        body = self.request_body(messages, stream=True, **options)
        body |= body.pop("extra_body", {})  # where LangChain puts the temperature, for the client to merge
        return await with_retries(ReplyBuilder, partial(self._fill, body, shown), shown=shown)

    async def _fill(self, body: JsonObject, shown: bool, reply: ReplyBuilder) -> None:
        response = await self._send(body)
        listener = self.get_listener()
        try:
            async for event in anthropic.AsyncStream.raw_events(response):
                if not event.data:
                    continue
                piece = reply.take(codec.loads(event.data))
                if piece and shown:
                    await listener.show(*piece)
        except anthropic.APIConnectionError as error:
            timed_out = isinstance(error, anthropic.APITimeoutError)
            raise stream_failure(error.__cause__ or error, timed_out=timed_out) from None
        finally:
            await response.aclose()

    async def _send(self, body: JsonObject) -> httpx2.Response:
        try:
            # Encoding the body here spares the client's walk over the whole history.
            return await self.async_client.post(
                "/v1/messages", cast_to=httpx2.Response, content=codec.dumps(body), stream=True
            )
        except anthropic.APIStatusError as error:
            raise status_failure(error.status_code, error.body) from None
        except anthropic.APIError as error:
            raise connection_failure(error.request, error.__cause__ or error) from None


def new_http_client() -> httpx2.AsyncClient:
    """See `ClientModule`."""
    return anthropic.DefaultAsyncHttpxClient()


def build_model(
    name: str,
    start: DeepAgentsStart,
    access: ModelAccess,
    http: httpx2.AsyncClient,
    get_listener: Callable[[], ReplyListener],
) -> StreamedModel:
    """See `ClientModule`."""
    client = _api_client(access, start.get("headers") or {}, http)
    profile = (ChatAnthropic(model=_anthropic_name(name)).profile or {}).copy()
    # Given this, Deep Agents refuses by a rough count much that fits. The API is the judge of what does.
    known_window = profile.pop("max_input_tokens", None)
    if not access.through_gateway:
        name = _without_creator(name)
    return AnthropicModel(
        model=name,
        asked_name=name,
        max_tokens=start.get("maxTokens") or profile.get("max_output_tokens") or _guessed_max_tokens(start),
        temperature=start.get("temperature"),
        profile=profile,
        context_window=start.get("contextWindow") or known_window,
        reserved_tokens=start.get("maxTokens", 0),
        thinking=start.get("thinking"),
        output_config={"effort": start["effort"]} if start.get("effort") else None,
        async_client=client,
        get_listener=get_listener,
        disable_streaming=True,
    )


def _guessed_max_tokens(start: DeepAgentsStart) -> int:
    """The API wants a limit, also for a model that LangChain does not know. It must fit beside a full history."""
    answer = _UNKNOWN_MODEL_OUTPUT_TOKENS
    if window := start.get("contextWindow"):
        answer = min(answer, window // 8 + 1)
    thinking_budget: int = (start.get("thinking") or {}).get("budget_tokens", 0)
    return answer + thinking_budget


def _api_client(
    access: ModelAccess, extra_headers: dict[str, str], http: httpx2.AsyncClient
) -> anthropic.AsyncAnthropic:
    credentials = access.credential_headers("anthropic")
    if not credentials:
        raise TurnError(
            "Deep Agents has no model credential. "
            "Set ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN or AI_GATEWAY_API_KEY on the host, or pass it in `auth`. "
            "For a server with OpenAI's API, name the model 'openai:NAME'."
        )
    # The client would send an API key as a bearer token. It goes in x-api-key, where brokering rules expect it.
    headers: dict[str, Any] = {
        "Authorization": anthropic.omit,
        "anthropic-version": _API_VERSION,
        **extra_headers,
        **access.client_headers(),
        **credentials,
    }
    return anthropic.AsyncAnthropic(
        api_key="unused",
        base_url=access.base_url("anthropic"),
        default_headers=headers,
        max_retries=RETRIES,
        http_client=http,
    )


def _without_creator(name: str) -> str:
    return re.sub("^anthropic[/:]", "", name)


def _anthropic_name(name: str) -> str:
    """The name under which a model's limits are known. The gateway writes versions with a dot."""
    return _without_creator(name).replace(".", "-")
