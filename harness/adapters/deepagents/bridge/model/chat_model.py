"""The Anthropic chat model, with its reply streamed straight to a listener."""

import asyncio
import random
import re
from collections.abc import Callable
from typing import Any

import anthropic
import httpx2
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.chat_models import AnthropicInvalidRequestError
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from pydantic import Field
from typing_extensions import override

from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge import _compat
from harness.adapters.deepagents.bridge.frames import DeepAgentsStart
from harness.adapters.deepagents.bridge.model import thinking
from harness.adapters.deepagents.bridge.model.access import ModelAccess
from harness.adapters.deepagents.bridge.model.listener import SHOWN, ReplyListener
from harness.adapters.deepagents.bridge.model.messages import message_of
from harness.adapters.deepagents.bridge.model.reply import BrokenReplyError, RefusedRequestError, ReplyBuilder
from harness.errors import TurnError

DEFAULT_MODEL = "claude-sonnet-4-6"
_RETRIES = 4
_FIRST_RETRY_SECONDS = 0.5
_API_VERSION = "2023-06-01"  # what LangChain writes its requests for
_UNKNOWN_MODEL_OUTPUT_TOKENS = 16_384


class StreamedModel(_compat.ChatAnthropicBase):
    """Builds one message for a whole reply, where `ChatAnthropic` builds and merges one for each delta."""

    async_client: anthropic.AsyncAnthropic = Field(exclude=True)
    get_listener: Callable[[], ReplyListener] = Field(exclude=True)
    """Called for each reply, because a model outlives the turn that it was built for."""
    context_window: int | None = None

    @override
    async def generate_reply(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        shown = options.pop(SHOWN, False)
        binding = thinking.binding_of(messages, options.get("tools"))
        metadata: JsonObject = {thinking.BINDING: binding}
        messages = thinking.without_stale_blocks(messages, binding)
        try:
            reply = await self._ask(messages, options, shown)
        except (anthropic.BadRequestError, RefusedRequestError) as error:
            if not _compat.is_about_thinking(error):
                raise
            without_thinking = thinking.without_blocks(messages)
            if without_thinking == messages:
                raise
            reply = await self._ask(without_thinking, options, shown)
            metadata[thinking.STARTS_AFRESH] = True
        self.get_listener().count(reply.tokens)
        return message_of(reply, self.model, metadata)

    async def _ask(self, messages: list[BaseMessage], options: JsonObject, shown: bool) -> ReplyBuilder:
        """The client retries by status. This retries what fails later, as long as the host has seen none of it."""
        body = self.request_body(messages, stream=True, **options)
        retries = 0
        while True:
            reply = ReplyBuilder()
            try:
                response = await self._send(body)
                await self._read(response, reply, shown)
                return reply
            except (BrokenReplyError, RefusedRequestError) as error:
                if shown and reply.has_text:
                    raise TurnError(str(error)) from None
                if isinstance(error, RefusedRequestError) or retries == _RETRIES:
                    raise
            await asyncio.sleep(_FIRST_RETRY_SECONDS * 2**retries * random.uniform(0.75, 1))
            retries += 1

    async def _send(self, body: JsonObject) -> httpx2.Response:
        try:
            # Encoding the body here spares the client's walk over the whole history.
            return await self.async_client.post(
                "/v1/messages", cast_to=httpx2.Response, content=codec.dumps(body), stream=True
            )
        except anthropic.APIStatusError as error:
            # Deep Agents shortens a history or drops a refused file, if it is told in LangChain's terms.
            if error.status_code == 413 or _compat.is_about_length(error):
                raise ContextOverflowError(error.message) from error
            if error.status_code == 400:
                raise AnthropicInvalidRequestError(error.message, response=error.response, body=error.body) from error
            raise

    async def _read(self, response: httpx2.Response, reply: ReplyBuilder, shown: bool) -> None:
        listener = self.get_listener()
        try:
            async for event in anthropic.AsyncStream.raw_events(response):
                if not event.data:
                    continue
                piece = reply.take(codec.loads(event.data))
                if piece and shown:
                    await listener.show(*piece)
        except anthropic.APIConnectionError as error:
            message = f"The model's reply broke off before its end: {error.__cause__ or error!r}"
            if isinstance(error, anthropic.APITimeoutError):
                raise TurnError(message) from None
            raise BrokenReplyError(message) from None
        finally:
            await response.aclose()
        reply.check_whole()


def new_http_client() -> httpx2.AsyncClient:
    """A connection pool with the timeouts that the API needs. Models that are built in turn can share it."""
    return anthropic.DefaultAsyncHttpxClient()


def build_model(
    name: str,
    start: DeepAgentsStart,
    access: ModelAccess,
    http: httpx2.AsyncClient,
    get_listener: Callable[[], ReplyListener],
) -> StreamedModel:
    """The model `name`, with the thinking, effort and headers of `start`. Raises `TurnError` with no credential."""
    client = _api_client(access, start.get("headers") or {}, http)
    profile = (ChatAnthropic(model=_anthropic_name(name)).profile or {}).copy()
    # Given this, Deep Agents refuses by a rough count much that fits. The API is the judge of what does.
    context_window = profile.pop("max_input_tokens", None)
    max_tokens = profile.get("max_output_tokens")
    if not max_tokens:
        thinking_budget = (start.get("thinking") or {}).get("budget_tokens", 0)
        max_tokens = _UNKNOWN_MODEL_OUTPUT_TOKENS + thinking_budget
    return StreamedModel(
        model=name if access.through_gateway else _without_creator(name),
        max_tokens=max_tokens,
        profile=profile,
        context_window=context_window,
        thinking=start.get("thinking"),
        output_config={"effort": start["effort"]} if start.get("effort") else None,
        async_client=client,
        get_listener=get_listener,
        disable_streaming=True,
    )


def can_force_tool_call(model: BaseChatModel) -> bool:
    """Whether the API lets a request to this model demand a tool call."""
    assert isinstance(model, ChatAnthropic)
    thinks = model.thinking is not None and model.thinking.get("type") != "disabled"
    return not thinks and _compat.supports_forced_tool_choice(_anthropic_name(model.model))


def _api_client(
    access: ModelAccess, extra_headers: dict[str, str], http: httpx2.AsyncClient
) -> anthropic.AsyncAnthropic:
    credentials = access.credential_headers("anthropic")
    if not credentials:
        raise TurnError(
            "Deep Agents has no model credential. "
            "Set ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN or AI_GATEWAY_API_KEY on the host, or pass it in `auth`."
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
        max_retries=_RETRIES,
        http_client=http,
    )


def _without_creator(name: str) -> str:
    return re.sub("^anthropic[/:]", "", name)


def _anthropic_name(name: str) -> str:
    """The name under which a model's limits are known. The gateway writes versions with a dot."""
    return _without_creator(name).replace(".", "-")
