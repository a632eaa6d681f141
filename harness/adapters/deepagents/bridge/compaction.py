"""A summary on request. Deep Agents makes it and keeps it as it does those for a full context."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from deepagents.backends.protocol import BackendProtocol
from deepagents.middleware import SummarizationMiddleware
from deepagents.middleware.patch_tool_calls import PatchToolCallsMiddleware
from deepagents.middleware.summarization import DEEPAGENTS_DEFAULT_SUMMARY_PROMPT, SUMMARIZATION_EVENT_KEY
from langchain.agents.middleware import AgentState, ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import AnyMessage, HumanMessage, RemoveMessage, get_buffer_string
from langchain_core.runnables import RunnableLambda
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.runtime import Runtime

from harness._util import codec
from harness.adapters.deepagents.bridge.model.chat_model import StreamedModel
from harness.adapters.deepagents.bridge.model.messages import finish_reason_of
from harness.errors import TurnError


class Compacted(NamedTuple):
    """A summary, and the update of the graph's state that puts it in place of the history."""

    summary: str
    update: dict[str, Any]


async def compact(
    state: dict[str, Any], model: StreamedModel, backend: BackendProtocol, instructions: str | None
) -> Compacted | None:
    """Summarise the whole conversation in `state`, unless nothing was said since the last summary.

    Raises `TurnError` or `ContextOverflowError` if the model gives no whole summary.
    """
    messages = _with_every_result(state.get("messages", []))
    last_event = state.get(SUMMARIZATION_EVENT_KEY)
    if len(messages) <= (last_event["cutoff_index"] if last_event else 0):
        return None
    summary = ""

    async def summarise(history: list[AnyMessage]) -> str:
        nonlocal summary
        summary = await _ask_for_summary(model, history, instructions)
        return summary

    async def skip_reply(_: ModelRequest[Any]) -> ModelResponse[Any]:
        return ModelResponse([])

    # The middleware summarises on the way to a reply, and keeps the last message. That stands for the next prompt.
    summariser = SummarizationMiddleware(
        model,
        backend=backend,
        trigger=("messages", 1),
        keep=("messages", 1),
        trim_tokens_to_summarize=None,
        summarizer=RunnableLambda(summarise),
    )
    request: ModelRequest[Any] = ModelRequest(
        model=model, messages=[*messages, HumanMessage("")], state=cast(AgentState[Any], state)
    )
    response = await summariser.awrap_model_call(request, skip_reply)
    assert isinstance(response, ExtendedModelResponse) and response.command and response.command.update
    return Compacted(summary, {**response.command.update, "messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *messages]})


def _with_every_result(messages: list[AnyMessage]) -> list[AnyMessage]:
    """Answer the calls of an aborted turn now. The next turn would, and its results would follow no call."""
    patch = PatchToolCallsMiddleware().before_agent({"messages": messages}, Runtime())
    if not patch:
        return messages
    return [message for message in patch["messages"] if not isinstance(message, RemoveMessage)]


async def _ask_for_summary(model: StreamedModel, history: Sequence[AnyMessage], instructions: str | None) -> str:
    """Deep Agents would take an empty summary, or half of one."""
    prompt = DEEPAGENTS_DEFAULT_SUMMARY_PROMPT.format(messages=get_buffer_string(history, format="xml"))
    if instructions and instructions.strip():
        prompt += f"\n\nThe user has given these instructions for what you extract:\n{codec.mend(instructions)}"
    reply = await model.ainvoke(prompt)
    reason = finish_reason_of(reply)
    if reason["unified"] in ("length", "content-filter"):
        raise TurnError(f"The model did not finish its summary ({reason['raw']}), so the conversation stays as it was")
    if not reply.text.strip():
        raise TurnError("The model gave an empty summary, so the conversation stays as it was")
    return reply.text.strip()
