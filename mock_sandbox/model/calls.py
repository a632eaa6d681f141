"""Turns a script's tool steps into calls of the tools that an agent offers."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from harness._util.codec import dumps_text
from harness._util.placeholders import fill
from harness.adapters.acp.bridge.correlation import SERVER_NAME
from mock_sandbox.model.request import ModelRequest
from mock_sandbox.model.steps import UseAction, UseTool, shell
from mock_sandbox.model.tools import ModelToolCall, NoSuchToolError, OfferedTool, input_for, words

if TYPE_CHECKING:
    from harness.adapters.acp.profile import ToolOverride

_ToolInput = Mapping[str, Any] | str


@dataclass
class ToolMapping:
    """A profile's own choice of tools for steps, and the folder that relative paths are joined to."""

    overrides: Mapping[str, "ToolOverride"]
    work_dir: str | None

    def call_for(self, step: UseAction | UseTool, request: ModelRequest, id: str) -> ModelToolCall:
        """Return the call that carries out `step` with the tools in `request`.

        Raises `NoSuchToolError` if none fits.
        """
        tool, input = self._action(step, request) if isinstance(step, UseAction) else self._named(step, request)
        if tool.runner:
            input = f"text(await tools.{tool.name}({dumps_text(input)}))"
            tool = tool.runner
        return ModelToolCall(id, tool.name, input, tool.namespace)

    def _action(self, step: UseAction, request: ModelRequest) -> tuple[OfferedTool, _ToolInput]:
        values = dict(step.values)
        if self.work_dir and "path" in values:
            values["path"] = posixpath.join(self.work_dir, values["path"])
        if override := self.overrides.get(step.action):
            input = fill(values if override.input is None else override.input, values)
            tool = OfferedTool(override.name, namespace=override.namespace)
            return tool, input if isinstance(input, str) else {**input, **step.extra}
        if found := request.tool_for(step.action):
            return found, {**input_for(found, step.action, values), **_escalation(found, request), **step.extra}
        if step.action == "read_file" and ("shell" in self.overrides or request.tool_for("shell")):
            return self._action(shell(f"cat -- {shlex.quote(values['path'])}"), request)
        patcher = next((tool for tool in request.tools if tool.name == "apply_patch"), None)
        if patcher and step.action in ("write_file", "edit_file"):
            if patcher.freeform:
                return patcher, _patch(values)
            first_argument = next(iter(patcher.properties), "")
            return patcher, {first_argument: _patch(values)}
        raise _no_tool(step.action, request)

    def _named(self, step: UseTool, request: ModelRequest) -> tuple[OfferedTool, _ToolInput]:
        if tool := _offered(step, request):
            return tool, step.input
        if override := self.overrides.get("mcp"):
            server = step.server or SERVER_NAME
            names = {"server": server, "server_identifier": server.replace("-", "_"), "tool": step.name}
            tool = OfferedTool(fill(override.name, names), namespace=fill(override.namespace, names))
            if override.input is None:
                return tool, step.input
            return tool, fill(override.input, names | {"input": dumps_text(step.input)})
        if tool := _deferred(step, request):
            return tool, step.input
        if step.server is None:
            return OfferedTool(step.name), step.input
        raise _no_tool(f"{step.name!r} of the MCP server {step.server!r}", request)


def _offered(step: UseTool, request: ModelRequest) -> OfferedTool | None:
    """The tool of that name, with or without a prefix. One that names the step's server comes first."""
    found = [tool for tool in request.tools if _ends_with(tool.name, step.name)]
    ours = [tool for tool in found if step.server and _mentions(f"{tool.namespace} {tool.name}", step.server)]
    # A built-in tool of the same name is not the server's, but some agents give MCP tools no prefix.
    plain = [tool for tool in found if not step.server or set(tool.schema.get("required", ())) <= step.input.keys()]
    return min(ours if ours else plain, key=lambda tool: len(tool.name), default=None)


def _deferred(step: UseTool, request: ModelRequest) -> OfferedTool | None:
    """An MCP tool that is left out of the tool list until searched for. Its name or namespace is in the prompt."""
    names = re.findall(r"\bmcp__[\w-]+", request.text)
    ours = [name for name in names if _mentions(name, step.server or SERVER_NAME)]
    candidates = ours if step.server else ours + names
    if whole := next((name for name in candidates if name.endswith(f"__{step.name}")), None):
        return OfferedTool(whole)
    namespace = next((name for name in candidates if name.count("__") == 1), None)
    if not namespace or request.api != "openai-responses":
        return None
    if runner := next((tool.runner for tool in request.tools if tool.runner), None):
        return OfferedTool(f"{namespace}__{step.name}".replace("-", "_"), runner=runner)
    return OfferedTool(step.name, namespace=namespace)


def _ends_with(name: str, ending: str) -> bool:
    return re.search(rf"(^|[\W_]){re.escape(ending)}$", name) is not None


def _mentions(name: str, server: str) -> bool:
    return " ".join(words(server)) in " ".join(words(name))


def _escalation(tool: OfferedTool, request: ModelRequest) -> dict[str, str]:
    """An agent that keeps commands in a read-only sandbox of its own tells the model to ask its way out."""
    if "sandbox_permissions" not in tool.properties:
        return {}
    modes = re.findall(r"`sandbox_mode` is `([\w-]+)`", request.text)
    if modes[-1:] != ["read-only"]:
        return {}
    return {"sandbox_permissions": "require_escalated", "justification": "May I run this command?"}


def _patch(values: Mapping[str, str]) -> str:
    def marked(sign: str, role: str) -> str:
        return "".join(f"{sign}{line}\n" for line in values[role].removesuffix("\n").split("\n"))

    if "content" in values:
        change = f"*** Add File: {values['path']}\n{marked('+', 'content')}"
    else:
        change = f"*** Update File: {values['path']}\n@@\n{marked('-', 'old')}{marked('+', 'new')}"
    return f"*** Begin Patch\n{change}*** End Patch\n"


def _no_tool(purpose: str, request: ModelRequest) -> NoSuchToolError:
    offered = ", ".join(tool.name for tool in request.tools) or "none"
    return NoSuchToolError(f"The agent offers no tool for {purpose}. Its tools: {offered}.")
