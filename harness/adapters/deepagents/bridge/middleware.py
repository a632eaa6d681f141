"""Puts each model call and tool call of the graph through the current run.

This sees all that the host must be told, at a fraction of the cost of LangGraph's event stream.
"""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.exceptions import ModelInvalidRequestError
from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp, GraphRecursionError
from langgraph.types import Command

from harness.adapters.deepagents.bridge.model.chat_model import can_be_forced
from harness.adapters.deepagents.bridge.policy import Origin
from harness.adapters.deepagents.bridge.run import PendingCall, current_run
from harness.adapters.deepagents.bridge.tools.paths import WorkDir, escape
from harness.bridge.server import TurnAborted

ToolResult = ToolMessage | Command[Any]

_ABOUT_MEDIA = re.compile("image|pdf|document|base64", re.IGNORECASE)
_DEFAULTS = {"ls": {"path": "."}, "glob": {"path": "."}, "grep": {"path": ".", "output_mode": "content"}}


class HarnessMiddleware(AgentMiddleware[Any, Any, Any]):
    def __init__(self, *, nested: bool) -> None:
        self._nested = nested

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ExtendedModelResponse[Any] | ModelResponse[Any] | AIMessage:
        run = current_run.get()
        # The runtime gives a subagent a limit of its own, whatever the run's is.
        if self._nested and run.recursion_limit and get_config()["metadata"]["langgraph_step"] > run.recursion_limit:
            raise GraphRecursionError(f"Recursion limit of {run.recursion_limit} reached in a subagent")
        results = _last_results(request.messages)
        builtins = [t for t in request.tools if isinstance(t, dict) or run.policy.origin(t.name) is Origin.BUILTIN]
        request = request.override(tools=[*run.tools, *builtins])
        if not self._nested:
            if output := run.output:
                if answer := next((r for r in results if r.name == output.name and r.status != "error"), None):
                    run.events.answer(answer.text, "structured-output")
                    return AIMessage(f"Returning structured response: {answer.text}")
                choice = "any" if can_be_forced(request.model) else None
                request = request.override(tools=[*request.tools, output.tool], tool_choice=choice)
            run.events.finish_step()
            request = request.override(model_settings=request.model_settings | {"shown": True})
        replaced: list[ToolMessage] = []
        try:
            response = await handler(request)
        except ModelInvalidRequestError as error:
            # An image or document that the API refuses would otherwise fail every later request too.
            replaced = [_without_media(result) if _has_mcp_media(result) else result for result in results]
            if replaced == results or not _ABOUT_MEDIA.search(str(error)):
                raise
            response = await handler(request.override(messages=[*request.messages[: -len(results)], *replaced]))
        reply = response.result[0]
        assert isinstance(reply, AIMessage)
        metadata = reply.response_metadata
        if not self._nested:
            run.events.replied(metadata["stop_reason"], Counter(metadata["tokens"]), metadata["details"])
        run.expect(reply.tool_calls, nested=self._nested)
        if metadata["stop_reason"] == "tool_use":
            response.result += _answer_unreadable_calls(reply)
        return ExtendedModelResponse(response, Command(update={"messages": replaced})) if replaced else response

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        run = current_run.get()
        call, outcome = await run.begin(request.tool_call, nested=self._nested)
        if outcome is None:
            try:
                async with run.after_earlier_changes(call):
                    result = await handler(_for_runtime(request, call, run.work_dir))
            except (TurnAborted, GraphBubbleUp, GraphRecursionError):
                raise
            except Exception as error:
                outcome = f"Error: {str(error) or type(error).__name__}", True
            else:
                message = _message_of(result)
                run.end(call, message.content, message.status == "error")
                return result
        content, failed = outcome
        run.end(call, content, failed)
        message = ToolMessage(content, name=call.name, tool_call_id=call.model_id)
        return _as_error(message) if failed else message


def _as_error(message: ToolMessage) -> ToolMessage:
    """The API refuses an error with no text, and so every later request of the conversation."""
    content = message.content if message.text.strip() else "Error: The call failed and gave no reason."
    return message.model_copy(update={"content": content, "status": "error"})


def _for_runtime(request: ToolCallRequest, call: PendingCall, work_dir: WorkDir) -> ToolCallRequest:
    """The call with our defaults, and with its path in the one form that the runtime's tools pass on unchanged."""
    arguments = _DEFAULTS.get(call.name, {}) | {k: v for k, v in call.arguments.items() if v is not None}
    if call.target:
        arguments["file_path"] = escape(str(call.target))
    else:
        for key in arguments.keys() & {"path", "file_path"}:
            if isinstance(path := arguments[key], str):
                arguments[key] = escape(work_dir.absolute(path))
    return request.override(tool_call={**request.tool_call, "args": arguments})


def _last_results(messages: Sequence[AnyMessage]) -> list[ToolMessage]:
    latest = list(takewhile(lambda message: isinstance(message, ToolMessage), reversed(messages)))
    return [message for message in reversed(latest) if isinstance(message, ToolMessage)]


def _answer_unreadable_calls(reply: AIMessage) -> list[ToolMessage]:
    """As calls that have failed already, they let the model try again. The runtime would end the turn."""
    calls = [ToolCall(name=call["name"] or "", id=call["id"], args={}) for call in reply.invalid_tool_calls]
    reply.tool_calls += calls
    reply.invalid_tool_calls = []
    error = "Error: The input is not a JSON object, or has a number that is too large."
    return [ToolMessage(error, name=call["name"], tool_call_id=call["id"], status="error") for call in calls]


def _has_mcp_media(result: ToolMessage) -> bool:
    from_mcp = current_run.get().policy.origin(result.name or "") is Origin.MCP
    return from_mcp and any(block["type"] != "text" for block in result.content_blocks)


def _without_media(result: ToolMessage) -> ToolMessage:
    note = {"type": "text", "text": "[An image or document that the model's API refused]"}
    blocks = [block if block["type"] == "text" else note for block in result.content_blocks]
    return result.model_copy(update={"content": blocks})


def _message_of(result: ToolResult) -> ToolMessage:
    """A tool that also changes the graph's state returns its message inside a command."""
    message = result.update["messages"][-1] if isinstance(result, Command) and result.update else result
    assert isinstance(message, ToolMessage)
    return message
