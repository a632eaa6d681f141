"""Has the model call an MCP tool, by whichever way the agent offers it, and judges the call."""

import json
import re
from typing import Any

from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.stopping import not_provoked
from conformance.acp.live.turn import ScenarioSession, ScenarioTurn
from conformance.acp.scenarios.tools import REFUSED_REMEDY
from conformance.core.json_text import quote
from harness._util.codec import dumps_text
from mock_sandbox import ModelRequest, call_mcp_tool, say
from mock_sandbox.model.schemas import example, type_of
from mock_sandbox.model.steps import Answer, UseTool
from mock_sandbox.model.tools import OfferedTool, words

_INPUT = {"key": "capital"}
_REFUSAL = re.compile("denied|permission|not allowed|policy|approv", re.IGNORECASE)
_PROFILE_REMEDY = "Say how the model calls an MCP tool, as `mcp` under [scripted.tools] in a profile."
# Matched against whole argument names, in lower case and without punctuation.
_ARGUMENTS = {
    "server": "(mcp)?server(name|id)?",
    "tool": "(mcp)?tool(name|id)?|name",
    "input": "(tool)?(arguments|args|input|param(eter)?s)",
    "query": "query|search|keywords?|pattern",
}


class McpCall:
    """One turn in which the model looks for a server's tool and calls it.

    An agent may offer the tool itself, keep it behind a tool that calls any MCP tool, or offer it after a search.
    """

    def __init__(self, context: ScenarioContext, server: str, tool: str) -> None:
        self._context = context
        self._server = server
        self._tool = tool
        self._has_searched = False
        self._call: UseTool | None = None
        self._is_offered = False
        """Whether the call was of a tool in the model's list, and so involved no guess."""

    async def judge(self, id: str, session: ScenarioSession, log: str) -> None:
        """Judge that the server, whose log is at that path, got the call, and that the model got its result."""
        context = self._context
        turn = await context.turn(session, self._step, self._step, say("I have looked it up."))
        calls = re.findall(r"(?m)^called (.*)", await context.sandbox.read_text(log) or "")
        if not calls:
            context.judge(id, False, self._why_not_called(turn), *turn.reports[-1:] or turn.ending)
            return
        is_right = [json.loads(call) for call in calls] == [[self._tool, _INPUT]]
        detail = f"The model called {self._tool} once, with {quote(_INPUT)}. The server got {', '.join(calls)[:300]}."
        context.judge(id, is_right, detail, turn.prompt)
        context.judge(id, turn.model_saw("capital is Ulaanbaatar"), "The model did not get the result.", turn.prompt)

    def _step(self, request: ModelRequest) -> Answer:
        if self._call:
            return say("I have looked it up.")
        direct = call_mcp_tool(self._server, self._tool, **_INPUT)
        if self._context.can_call(direct, request):
            self._call = direct
            self._is_offered = any(tool.name.endswith(self._tool) for tool in request.tools)
            return direct
        for tool in filter(_is_about_tools, request.tools):
            if _argument(tool, "query") and not self._has_searched:
                self._has_searched = True
                return _call_with(tool, {"query": self._tool})
        for tool in filter(_is_about_tools, request.tools):
            if _argument(tool, "tool") and _argument(tool, "input"):
                # A tool that takes no server wants the name that the agent gave, prefix and all.
                shown = [] if _argument(tool, "server") else re.findall(rf"[\w.:-]*{self._tool}", request.text)
                name = max(shown, key=len, default=self._tool)
                self._call = _call_with(tool, {"server": self._server, "tool": name, "input": _INPUT})
                return self._call
        return say("I have no such tool.")

    def _why_not_called(self, turn: ScenarioTurn) -> str:
        """Say how the agent is at fault, or end the scenario if it may not be."""
        requests = turn.model_requests
        if self._is_offered:
            results = requests[-1].tool_results
            told = results[-1].text if results else ""
            if not turn.permissions and _REFUSAL.search(told):
                raise not_provoked(f"The agent refused the call of the MCP tool: {quote(told)}", REFUSED_REMEDY)
            return f"The model called the tool, but the server got no tools/call. The model was told {quote(told)}."
        first = requests[0] if requests else self._context.sample_request
        speaks_of_mcp = any("mcp" in words(f"{tool.name} {tool.description}") for tool in first.tools)
        has_way = speaks_of_mcp or self._server in dumps_text(first.body)
        if self._call or self._has_searched or has_way:
            detail = "The agent listed the server's tools, but the kit found no way for the model to call one."
            raise not_provoked(detail, _PROFILE_REMEDY)
        return "The agent listed the server's tools, but hid them from the model."


def _is_about_tools(tool: OfferedTool) -> bool:
    return bool({"mcp", "tool", "tools"} & set(words(tool.name)))


def _argument(tool: OfferedTool, role: str) -> str | None:
    return next((name for name in tool.properties if re.fullmatch(_ARGUMENTS[role], "".join(words(name)))), None)


def _call_with(tool: OfferedTool, values: dict[str, Any]) -> UseTool:
    input = example(tool.schema)
    for role, value in values.items():
        if name := _argument(tool, role):
            as_text = isinstance(value, dict) and type_of(tool.properties[name]) == "string"
            input[name] = dumps_text(value) if as_text else value
    return UseTool(tool.name, input)
