"""A finished reply as a LangChain message, and what can be read back from that message."""

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call

from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge.model.access import ModelApi
from harness.adapters.deepagents.bridge.model.listener import ReplySummary
from harness.adapters.deepagents.bridge.model.reply import GatheredReply
from harness.adapters.deepagents.bridge.model.usage import Tokens, total_input
from harness.protocol.frames import FinishReasonDict, UnifiedReason

_FINISH_REASONS: dict[str, UnifiedReason] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool-calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content-filter",
    # OpenAI's
    "stop": "stop",
    "tool_calls": "tool-calls",
    "length": "length",
    "content_filter": "content-filter",
}


def message_of(reply: GatheredReply, api: ModelApi, model_name: str, metadata: JsonObject) -> AIMessage:
    """The reply as a message, with `metadata` added to its own. Raises `TurnError` if the reply is not whole."""
    blocks = reply.blocks()
    calls = []
    unreadable_calls = []
    for block in blocks:
        if block["type"] != "tool_use":
            continue
        if "partial_json" in block:
            text = block.pop("partial_json")
            unreadable_calls.append(invalid_tool_call(name=block["name"], id=block["id"], args=text))
        else:
            calls.append(tool_call(name=block["name"], id=block["id"], args=block["input"]))
    read = total_input(reply.tokens)
    written = reply.tokens["output"]
    return AIMessage(
        content=list(blocks),
        tool_calls=calls,
        invalid_tool_calls=unreadable_calls,
        usage_metadata={"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
        response_metadata={
            "model_provider": api,
            "model_name": model_name,
            "stop_reason": reply.stop_reason,
            "tokens": dict(reply.tokens),
            "details": reply.details,
            **metadata,
        },
    )


def finish_reason_of(message: BaseMessage) -> FinishReasonDict:
    """Why the model stopped. A message that no model wrote counts as the end of a turn."""
    stop_reason = message.response_metadata.get("stop_reason", "end_turn")
    if stop_reason == "stop" and isinstance(message, AIMessage) and (message.tool_calls or message.invalid_tool_calls):
        return {"unified": "tool-calls", "raw": stop_reason}  # as Ollama, and any server that was told to call a tool
    return {"unified": _FINISH_REASONS.get(stop_reason, "other"), "raw": stop_reason}


def summary_of(message: AIMessage) -> ReplySummary:
    """The summary of a message that `message_of` has just made."""
    details = message.response_metadata["details"]
    return ReplySummary(
        reason=finish_reason_of(message),
        tokens=Tokens(message.response_metadata["tokens"]),
        metadata={message.response_metadata["model_provider"]: details} if details else {},
    )
