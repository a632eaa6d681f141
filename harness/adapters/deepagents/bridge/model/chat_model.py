"""The Anthropic chat model, with its reply streamed straight to the host."""

import asyncio
import random
import re
from typing import Any

import anthropic
import httpx2
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.chat_models import AnthropicInvalidRequestError, _supports_forced_tool_choice
from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call
from langchain_core.outputs import ChatGeneration, ChatResult

from harness._util import codec
from harness.adapters.deepagents.bridge.model import thinking
from harness.adapters.deepagents.bridge.model.access import ModelAccess
from harness.adapters.deepagents.bridge.model.reply import (
    BrokenReplyError,
    RefusedRequestError,
    ReplyBuilder,
    wire_usage,
)
from harness.adapters.deepagents.bridge.run import current_run
from harness.errors import TurnError
from harness.protocol.frames import Frame

DEFAULT_MODEL = "claude-sonnet-4-6"
RETRIES = 4
API_VERSION = "2023-06-01"  # what LangChain writes its requests for
UNKNOWN_MODEL_OUTPUT_TOKENS = 16_384
_FIRST_RETRY_SECONDS = 0.5
_TOO_LONG = re.compile("prompt is too long|exceed context limit")
_BAD_THINKING = re.compile(r"messages\.\d+.*thinking|thinking.*signature|signature.*thinking")


class StreamedModel(ChatAnthropic):
    """LangChain builds and merges a message object for each delta. This builds one for the whole reply."""

    context_window: int | None = None

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        shown = kwargs.pop("shown", False)

        async def ask(history: list[BaseMessage]) -> ReplyBuilder:
            return await self._ask(self._get_request_payload(history, stop=stop, stream=True, **kwargs), shown)

        binding = thinking.binding_of(messages, kwargs.get("tools"))
        metadata: Frame = {thinking.BINDING: binding}
        messages = thinking.without_stale_blocks(messages, binding)
        try:
            reply = await ask(messages)
        except (anthropic.BadRequestError, RefusedRequestError) as error:
            if not _BAD_THINKING.search(str(error)) or (bare := thinking.without_blocks(messages)) == messages:
                raise
            reply = await ask(bare)
            metadata[thinking.STARTS_AFRESH] = True
        current_run.get().events.count(reply.tokens)
        return ChatResult(generations=[ChatGeneration(message=self._message(reply, metadata))])

    async def _ask(self, payload: Frame, shown: bool) -> ReplyBuilder:
        """The client retries by status. This retries what fails later, as long as the host has seen none of it."""
        retries = 0
        while True:
            reply = ReplyBuilder()
            try:
                await self._read(await self._send(payload), reply, shown)
                return reply
            except (BrokenReplyError, RefusedRequestError) as error:
                if shown and reply.has_text:
                    raise TurnError(str(error)) from None
                if isinstance(error, RefusedRequestError) or retries == RETRIES:
                    raise
            await asyncio.sleep(_FIRST_RETRY_SECONDS * 2**retries * random.uniform(0.75, 1))
            retries += 1

    async def _send(self, payload: Frame) -> httpx2.Response:
        """Encoding the body here spares the client's walk over the whole history."""
        try:
            return await self._async_client.post(
                "/v1/messages", cast_to=httpx2.Response, content=codec.dumps(payload), stream=True
            )
        except anthropic.APIStatusError as error:
            # The runtime shortens a history or drops a refused file, if it is told in LangChain's terms.
            if error.status_code == 413 or _TOO_LONG.search(error.message):
                raise ContextOverflowError(error.message) from error
            if error.status_code == 400:
                raise AnthropicInvalidRequestError(error.message, response=error.response, body=error.body) from error
            raise

    async def _read(self, response: httpx2.Response, reply: ReplyBuilder, shown: bool) -> None:
        run = current_run.get()
        try:
            async for event in anthropic.AsyncStream.raw_events(response):
                if event.data and (piece := reply.take(codec.loads(event.data))) and shown:
                    run.events.delta(*piece)
                    await run.turn.drain()
        except anthropic.APIConnectionError as error:
            kind = TurnError if isinstance(error, anthropic.APITimeoutError) else BrokenReplyError
            raise kind(f"The model's reply broke off before its end: {error.__cause__ or error!r}") from None
        finally:
            await response.aclose()
        reply.check_whole()

    def _message(self, reply: ReplyBuilder, metadata: Frame) -> AIMessage:
        blocks = reply.blocks()
        calls, broken = [], []
        for block in blocks:
            if block["type"] == "tool_use" and "partial_json" in block:
                broken.append(invalid_tool_call(name=block["name"], id=block["id"], args=block.pop("partial_json")))
            elif block["type"] == "tool_use":
                calls.append(tool_call(name=block["name"], id=block["id"], args=block["input"]))
        read, written = (counts["total"] for counts in wire_usage(reply.tokens).values())
        return AIMessage(
            content=list(blocks),
            tool_calls=calls,
            invalid_tool_calls=broken,
            usage_metadata={"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
            response_metadata={
                "model_provider": "anthropic",
                "model_name": self.model,
                "stop_reason": reply.stop_reason,
                "tokens": dict(reply.tokens),
                "details": reply.details,
                **metadata,
            },
        )


def build_model(name: str | None, start: Frame, access: ModelAccess, http: httpx2.AsyncClient) -> StreamedModel:
    if not (credentials := access.credential_headers()):
        raise TurnError(
            "Deep Agents has no model credential. "
            "Set ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN or AI_GATEWAY_API_KEY on the host, or pass it in `auth`."
        )
    name = name or DEFAULT_MODEL
    # The client would send an API key as a bearer token. It goes in x-api-key, where brokering rules expect it.
    headers = {
        "Authorization": anthropic.omit,
        "anthropic-version": API_VERSION,
        **(start.get("headers") or {}),
        **access.client_headers(),
        **credentials,
    }
    client = anthropic.AsyncAnthropic(
        api_key="unused", base_url=access.base_url, default_headers=headers, max_retries=RETRIES, http_client=http
    )
    profile = (ChatAnthropic(model=_anthropic_name(name)).profile or {}).copy()
    # Given this, the runtime refuses by a rough count much that fits. The API is the judge of what does.
    context_window = profile.pop("max_input_tokens", None)
    thinking_budget = (start.get("thinking") or {}).get("budget_tokens", 0)
    return StreamedModel(
        model=name if access.through_gateway else _without_creator(name),
        max_tokens=profile.get("max_output_tokens") or UNKNOWN_MODEL_OUTPUT_TOKENS + thinking_budget,
        profile=profile,
        context_window=context_window,
        thinking=start.get("thinking"),
        output_config={"effort": start["effort"]} if start.get("effort") else None,
        async_client=client,
        disable_streaming=True,
    )


def can_be_forced(model: BaseChatModel) -> bool:
    """Whether the API lets a request demand a tool call."""
    assert isinstance(model, ChatAnthropic)
    thinks = model.thinking is not None and model.thinking.get("type") != "disabled"
    return not thinks and _supports_forced_tool_choice(_anthropic_name(model.model))


def overflow_failure(error: BaseException) -> TurnError:
    """The runtime wraps the API's refusal, which says by how much the input is too long."""
    while error.__cause__ and not isinstance(error, anthropic.APIError):
        error = error.__cause__
    return TurnError(f"The input does not fit the model's context window: {error}")


def model_failure(error: anthropic.APIError) -> TurnError:
    if isinstance(error, anthropic.APIStatusError):
        body = error.body if isinstance(error.body, str) else codec.dumps_text(error.body)
        return TurnError(f"{error.status_code} {body}", details={"name": "Error", "code": error.status_code})
    return TurnError(f"The model at {error.request.url.host} cannot be reached: {error.__cause__ or error!r}")


def _without_creator(name: str) -> str:
    return re.sub("^anthropic[/:]", "", name)


def _anthropic_name(name: str) -> str:
    """The name under which a model's limits are known. The gateway writes versions with a dot."""
    return _without_creator(name).replace(".", "-")
