"""The chat model for OpenAI's Chat Completions API."""

from collections.abc import Callable
from functools import partial
from typing import Any

import httpx2
import openai
from langchain_core.messages import AIMessage, BaseMessage
from langchain_openai.chat_models.base import BaseChatOpenAI
from typing_extensions import override

from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge.frames import DeepAgentsStart
from harness.adapters.deepagents.bridge.model.access import OPENAI_PREFIX, ModelAccess
from harness.adapters.deepagents.bridge.model.chat_model import RETRIES, StreamedModel, with_retries
from harness.adapters.deepagents.bridge.model.failures import connection_failure, status_failure, stream_failure
from harness.adapters.deepagents.bridge.model.listener import SHOWN, ReplyListener
from harness.adapters.deepagents.bridge.model.messages import message_of
from harness.adapters.deepagents.bridge.model.openai import history
from harness.adapters.deepagents.bridge.model.openai.reply import ChunkReader
from harness.errors import TurnError

_MOST_EVENT_BYTES = 64 * 1024 * 1024  # Ollama sends a whole tool call in one event
_URL_ADVICE = "Check the model's name and OPENAI_BASE_URL, which usually ends in /v1."


class OpenAIModel(StreamedModel, BaseChatOpenAI):
    """LangChain writes the request, and we read the reply: its own reader drops the reasoning of local servers."""

    @property
    @override
    def can_force_tool_call(self) -> bool:
        return True

    @override
    async def generate_reply(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        shown = options.pop(SHOWN, False)
        body = self.request_body(history.as_text(messages), stream=True, **options)
        body["messages"] = history.for_any_server(body["messages"], messages, self.asked_name)
        body["stream_options"] = {"include_usage": True}
        if "max_tokens" in body and self.root_async_client.base_url.host == "api.openai.com":
            # OpenAI's reasoning models refuse the old name, and Ollama knows no other.
            body["max_completion_tokens"] = body.pop("max_tokens")
        reply = await with_retries(ChunkReader, partial(self._fill, body, shown), shown=shown)
        self.used_call_ids.update(history.call_ids(messages))
        self.used_call_ids.update(reply.make_ids_unique(self.used_call_ids))
        self.get_listener().count(reply.tokens)
        return message_of(reply, "openai", self.asked_name, {history.REASONING: reply.reasoning()})

    async def _fill(self, body: JsonObject, shown: bool, reply: ChunkReader) -> None:
        response = await self._send(body)
        listener = self.get_listener()
        try:
            async for event in httpx2.EventSource(response, _MOST_EVENT_BYTES):
                pieces = reply.take(event.data)
                if shown:
                    for piece in pieces:
                        await listener.show(*piece)
        except httpx2.SSEError as error:
            raise TurnError(f"{response.url.path} did not stream a reply: {error} {_URL_ADVICE}") from None
        except httpx2.RequestError as error:
            raise stream_failure(error, timed_out=isinstance(error, httpx2.TimeoutException)) from None
        finally:
            await response.aclose()

    async def _send(self, body: JsonObject) -> httpx2.Response:
        client: openai.AsyncOpenAI = self.root_async_client
        try:
            return await client.post(
                "/chat/completions",
                cast_to=httpx2.Response,
                content=codec.dumps(body),
                stream=True,
            )
        except openai.APIStatusError as error:
            raise status_failure(error.status_code, error.body, _advice_for(error.response)) from None
        except openai.APIError as error:
            raise connection_failure(error.request, error.__cause__ or error) from None


def _advice_for(response: httpx2.Response) -> str:
    if response.is_redirect:
        return "A redirect is not followed. Give the server's own URL as OPENAI_BASE_URL."
    return _URL_ADVICE if response.status_code in (404, 405) else ""


def new_http_client() -> httpx2.AsyncClient:
    """See `ClientModule`. It follows no redirect, so a conversation goes only where the user said."""
    return openai.DefaultAsyncHttpxClient(follow_redirects=False)


def build_model(
    name: str,
    start: DeepAgentsStart,
    access: ModelAccess,
    http: httpx2.AsyncClient,
    get_listener: Callable[[], ReplyListener],
) -> StreamedModel:
    """See `ClientModule`."""
    if name == OPENAI_PREFIX:
        raise TurnError("The model has no name after 'openai:'")
    client = _api_client(access, start.get("headers") or {}, http)
    model = OpenAIModel(
        model=name.removeprefix(OPENAI_PREFIX),
        asked_name=name,
        max_tokens=start.get("maxTokens"),
        temperature=start.get("temperature"),
        reasoning_effort=start.get("effort"),
        reserved_tokens=start.get("maxTokens", 0),
        use_responses_api=False,
        # With these, LangChain builds no clients of its own.
        root_async_client=client,
        async_client=client,
        client=client,
        get_listener=get_listener,
        disable_streaming=True,
    )
    profile = (model.profile or {}).copy()
    # Given this, Deep Agents refuses by a rough count much that fits. The API is the judge of what does.
    known_window = profile.pop("max_input_tokens", None)
    return model.model_copy(update={"profile": profile, "context_window": start.get("contextWindow") or known_window})


def _api_client(access: ModelAccess, extra_headers: dict[str, str], http: httpx2.AsyncClient) -> openai.AsyncOpenAI:
    if not access.has_openai:
        raise TurnError(
            "An 'openai:' model needs OPENAI_BASE_URL or OPENAI_API_KEY. Pass it in `auth`, or set it on the host and "
            "give the agent that model or auth='openai'."
        )
    return openai.AsyncOpenAI(
        api_key="none",  # the client wants one, and a server with no key ignores it
        base_url=access.base_url("openai"),
        default_headers=extra_headers | access.credential_headers("openai"),
        max_retries=RETRIES,
        http_client=http,
    )
