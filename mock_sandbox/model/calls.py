"""Turns a script's tool steps into calls of the tools that an agent offers."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from mock_sandbox.model.request import ModelRequest
from mock_sandbox.model.steps import UseAction, UseTool
from mock_sandbox.model.tools import NoSuchToolError, OfferedTool, ToolCall, input_for, words


def call_for(step: UseAction | UseTool, request: ModelRequest) -> ToolCall:
    tool, input = _for_action(step, request) if isinstance(step, UseAction) else (_named(step, request), step.input)
    # Unique across servers too, because a resumed conversation holds the ids that an earlier server gave out.
    return ToolCall(f"call_{uuid4().hex[:20]}", tool.name, input, tool.namespace)


def _for_action(step: UseAction, request: ModelRequest) -> tuple[OfferedTool, Mapping[str, Any] | str]:
    if tool := request.tool_for(step.action):
        return tool, {**input_for(tool, step.values), **step.extra}
    raise _no_tool(step.action, request)


def _named(step: UseTool, request: ModelRequest) -> OfferedTool:
    exact = [tool for tool in request.tools if tool.name == step.name]
    prefixed = [tool for tool in request.tools if re.search(rf"[\W_]{re.escape(step.name)}$", tool.name)]
    if found := exact or prefixed:
        return found[0]
    if step.server is None:
        return OfferedTool(step.name)
    raise _no_tool(f"{step.name!r} of the MCP server {step.server!r}", request)


def _no_tool(purpose: str, request: ModelRequest) -> NoSuchToolError:
    offered = ", ".join(tool.name for tool in request.tools) or "none"
    return NoSuchToolError(f"The agent offers no tool for {purpose}. Its tools: {offered}.")
