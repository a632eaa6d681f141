"""Puts each model call and tool call of the graph through the current run.

This sees all that the host must be told, at a fraction of the cost of LangGraph's event stream.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp, GraphRecursionError
from langgraph.types import Command
from typing_extensions import override

from harness.adapters.deepagents.bridge._compat import is_about_media
from harness.adapters.deepagents.bridge.calls import PendingCall
from harness.adapters.deepagents.bridge.model.chat_model import StreamedModel
from harness.adapters.deepagents.bridge.model.failures import ModelStatusError
from harness.adapters.deepagents.bridge.model.listener import SHOWN
from harness.adapters.deepagents.bridge.model.messages import summary_of
from harness.adapters.deepagents.bridge.outcome import CallOutcome
from harness.adapters.deepagents.bridge.output import OutputTool
from harness.adapters.deepagents.bridge.policy import BuiltinToolPolicy, ToolOrigin
from harness.adapters.deepagents.bridge.prompts import has_media
from harness.adapters.deepagents.bridge.roles import MAIN_AGENT, AgentRole
from harness.adapters.deepagents.bridge.run import GraphRun, current_run
from harness.adapters.deepagents.bridge.tools.paths import WorkDir, escape
from harness.bridge.server import TurnAborted

_ToolResult = ToolMessage | Command[Any]
_ModelHandler = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]

_DEFAULT_ARGUMENTS = {"ls": {"path": "."}, "glob": {"path": "."}, "grep": {"path": ".", "output_mode": "content"}}


class HarnessMiddleware(AgentMiddleware[Any, Any, Any]):
    """Offers the turn's tools to the model, and reports its replies and calls. A subagent's replies stay hidden."""

    def __init__(self, role: AgentRole) -> None:
        self._role = role

    @override
    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: _ModelHandler
    ) -> ExtendedModelResponse[Any] | ModelResponse[Any] | AIMessage:
        run = current_run.get()
        request = _with_tools_of(run, self._role, request)
        steering = []
        if self._role.is_subagent:
            _check_recursion_limit(run.recursion_limit)
        else:
            run.steering.forget(request.state["messages"])
            steering = run.steering.waiting
            if run.output:
                answer = _accepted_answer(request.messages, run.output)
                if answer and not steering:
                    run.frames.structured_output(answer.text)
                    return AIMessage(f"Returning structured response: {answer.text}")
                request = _with_output_tool(request, run.output)
            run.frames.finish_step()
            request = request.override(model_settings=request.model_settings | {SHOWN: True})

        response, changed = await _call_model(request, handler, run.policy, steering)
        reply, *rest = response.result
        assert isinstance(reply, AIMessage)
        summary = summary_of(reply)
        if not self._role.is_subagent:
            run.frames.end_reply(summary)
        run.calls.expect(reply.tool_calls, self._role)
        if reply.invalid_tool_calls and summary.reason["unified"] == "tool-calls":
            reply, errors = _fail_unreadable_calls(reply)
            response = replace(response, result=[reply, *rest, *errors])
        if steering:
            # Saved in one step with the reply. If there is none, they go on waiting.
            response = replace(response, result=[*steering, *response.result])
        if changed:
            return ExtendedModelResponse(response, Command(update={"messages": changed}))
        return response

    @override
    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_ToolResult]]
    ) -> _ToolResult:
        run = current_run.get()
        calls = run.calls
        call, outcome = await calls.begin(request.tool_call, self._role)
        if outcome is None:
            try:
                async with calls.after_earlier_changes(call):
                    result = await handler(_with_full_arguments(request, call, run.work_dir))
            except (TurnAborted, GraphBubbleUp, GraphRecursionError):
                raise
            except Exception as error:
                outcome = CallOutcome(f"Error: {str(error) or type(error).__name__}", failed=True)
            else:
                message = _message_in(result)
                calls.end(call, CallOutcome(message.content, failed=message.status == "error"))
                return result
        calls.end(call, outcome)
        message = ToolMessage(outcome.content, name=call.name, tool_call_id=call.model_id)
        return _as_error(message) if outcome.failed else message


def _check_recursion_limit(limit: int | None) -> None:
    """Deep Agents gives a subagent a limit of its own, so the turn's limit is applied here."""
    if limit and get_config()["metadata"]["langgraph_step"] > limit:
        raise GraphRecursionError(f"Recursion limit of {limit} reached in a subagent")


def _with_tools_of(run: GraphRun, role: AgentRole, request: ModelRequest[Any]) -> ModelRequest[Any]:
    """Add the host's and the MCP servers' tools, and take out the built-in ones that are turned off or displaced."""
    origin = run.policy.origin
    kept = [tool for tool in request.tools if isinstance(tool, dict) or origin(tool.name, role) is ToolOrigin.BUILTIN]
    added = [definition for definition in run.tool_definitions if role.has_tool(definition["name"])]
    return request.override(tools=[*added, *kept])


def _with_output_tool(request: ModelRequest[Any], output: OutputTool) -> ModelRequest[Any]:
    assert isinstance(request.model, StreamedModel)
    choice = "any" if request.model.can_force_tool_call else None
    return request.override(tools=[*request.tools, output.definition], tool_choice=choice)


def _accepted_answer(messages: Sequence[AnyMessage], output: OutputTool) -> ToolMessage | None:
    for result in _last_results(messages):
        if result.name == output.name and result.status != "error":
            return result
    return None


async def _call_model(
    request: ModelRequest[Any], handler: _ModelHandler, policy: BuiltinToolPolicy, steering: Sequence[AnyMessage]
) -> tuple[ModelResponse[Any], list[AnyMessage]]:
    """The response to the request with `steering` added, and the messages that had to be changed to get it.

    An image or document that the API refuses is taken out, or it would fail every later request too. Those of the last
    MCP results are tried first, then those of earlier prompts, which another model may have taken.
    """
    history = request.messages
    try:
        return await handler(request.override(messages=[*history, *steering])), []
    except ModelStatusError as error:
        if not (error.blames_the_input and is_about_media(error)):
            raise
        results = _last_results(history)
        suspects: list[AnyMessage] = [
            result
            for result in results
            if has_media(result) and policy.origin(result.name or "", MAIN_AGENT) is ToolOrigin.MCP
        ]
        if not suspects and not any(map(has_media, results)):
            suspects = [message for message in history[:-1] if message.type == "human" and has_media(message)]
        if not suspects:
            raise
    changed = {id(message): _without_media(message) for message in suspects}
    history = [changed.get(id(message), message) for message in history]
    return await handler(request.override(messages=[*history, *steering])), list(changed.values())


def _last_results(messages: Sequence[AnyMessage]) -> list[ToolMessage]:
    """The tool results at the end of the conversation."""
    results = []
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            break
        results.append(message)
    return results[::-1]


def _without_media(message: AnyMessage) -> AnyMessage:
    note = {"type": "text", "text": "[An image or document that the model's API refused]"}
    blocks = [block if block["type"] == "text" else note for block in message.content_blocks]
    return message.model_copy(update={"content": blocks})


def _fail_unreadable_calls(reply: AIMessage) -> tuple[AIMessage, list[ToolMessage]]:
    """Make them calls that have failed already, so that the model tries again. Deep Agents would end the turn."""
    calls = [ToolCall(name=call["name"] or "", id=call["id"], args={}) for call in reply.invalid_tool_calls]
    text = "Error: The input is not a JSON object, or has a number that is too large."
    errors = [ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error") for call in calls]
    return reply.model_copy(update={"tool_calls": reply.tool_calls + calls, "invalid_tool_calls": []}), errors


def _with_full_arguments(request: ToolCallRequest, call: PendingCall, work_dir: WorkDir) -> ToolCallRequest:
    """The call with our defaults, and with its path in the one form that the built-in tools pass on unchanged."""
    given = {name: value for name, value in call.arguments.items() if value is not None}
    arguments = _DEFAULT_ARGUMENTS.get(call.name, {}) | given
    if call.target:
        arguments["file_path"] = escape(str(call.target))
    else:
        for name in ("path", "file_path"):
            path = arguments.get(name)
            if isinstance(path, str):
                arguments[name] = escape(work_dir.absolute(path))
    return request.override(tool_call={**request.tool_call, "args": arguments})


def _message_in(result: _ToolResult) -> ToolMessage:
    """A tool that also changes the graph's state returns its message inside a command."""
    message = result
    if isinstance(result, Command) and result.update:
        message = result.update["messages"][-1]
    assert isinstance(message, ToolMessage)
    return message


def _as_error(message: ToolMessage) -> ToolMessage:
    """Mark a result as an error. It must have text, or the API would refuse every later request."""
    content = message.content if message.text.strip() else "Error: The call failed and gave no reason."
    return message.model_copy(update={"content": content, "status": "error"})
