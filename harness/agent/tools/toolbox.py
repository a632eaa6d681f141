"""The tools of a turn: which exist, which are active, and which need approval."""

from collections.abc import Collection, Mapping
from copy import copy
from typing import Any, Literal

from pydantic import model_validator

from harness._util.models import Settings, suggestion
from harness.adapter import Adapter, BuiltinTool
from harness.agent.schemas import Schema
from harness.agent.tools.questions import ASK_USER_QUESTIONS, Questions
from harness.agent.tools.tool import Tool, Tools, tools_by_name
from harness.errors import CapabilityUnsupportedError, SettingsError
from harness.protocol.settings import BuiltinFiltering


class ToolApproval(Settings):
    type: Literal["not-applicable", "approved", "user-approval", "denied"]
    reason: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_status(cls, data: Any) -> Any:
        return {"type": data} if isinstance(data, str) else data


def inactive_reason(name: str) -> str:
    return f"Tool '{name}' is inactive due to the HarnessAgent tool filtering policy."


class Toolbox:
    def __init__(
        self,
        adapter: Adapter,
        tools: Tools,
        active: Collection[str] | None = None,
        inactive: Collection[str] | None = None,
        approvals: Mapping[str, ToolApproval] | None = None,
    ) -> None:
        if active is not None and inactive is not None:
            raise SettingsError("Give active_tools or inactive_tools, not both")
        if active is not None and adapter.has_unlisted_tools:
            raise CapabilityUnsupportedError(
                f"Harness {adapter.harness_id!r} has built-in or MCP tools that it cannot list, and "
                "active_tools would leave them on. Use inactive_tools, or gate them with permission_mode.",
                harness_id=adapter.harness_id,
            )
        self.builtins = adapter.builtin_tools
        self._allowed, self._denied = active, inactive or ()
        self._builtin_schemas: dict[str, Schema] = {}
        self.approvals = approvals or {}
        self._set_host_tools(tools)
        self._declared = set(self.host)  # a guard may name one of these in a turn that goes without it
        self._refuse_approvals_of_builtins()

        self.filtering: BuiltinFiltering | None = None
        if excluded := [name for name in self.builtins if not self.is_active(name)]:
            if not (adapter.supports_builtin_filtering or adapter.supports_builtin_approvals):
                message = f"Harness {adapter.harness_id!r} cannot turn off its built-in tools: {', '.join(excluded)}"
                raise CapabilityUnsupportedError(message, harness_id=adapter.harness_id)
            included = [name for name in self.builtins if self.is_active(name)]
            self.filtering = (
                BuiltinFiltering(mode="deny", tool_names=excluded)
                if active is None
                else BuiltinFiltering(mode="allow", tool_names=included)
            )

    def _set_host_tools(self, tools: Tools) -> None:
        self.host = tools_by_name(tools)
        if ASK_USER_QUESTIONS in self.host and ASK_USER_QUESTIONS in self.builtins:
            raise SettingsError(f"The tool name {ASK_USER_QUESTIONS!r} is taken by this adapter's questions")
        self.merged: Mapping[str, Tool | BuiltinTool] = {**self.builtins, **self.host}
        self.active = {name: tool for name, tool in self.host.items() if self.is_active(name)}
        self.specs = [tool.spec for tool in self.active.values()]

    def with_tools(self, tools: Tools) -> "Toolbox":
        """The same policy over other host tools."""
        other = copy(self)
        other._set_host_tools(tools)
        return other

    def refuse_unknown_names(self) -> None:
        """A guard that names no tool guards nothing."""
        self._refuse_approvals_of_builtins()
        host = self._declared | self.host.keys()
        guards = {"tool_approval": self.approvals, "active_tools": self._allowed or (), "inactive_tools": self._denied}
        for setting, names in guards.items():
            for name, tool in self.builtins.items():
                if tool.native_name in names and tool.native_name not in {*host, *self.builtins}:
                    raise SettingsError(
                        f"{setting}: {tool.native_name!r} is the runtime's name for the built-in {name!r}"
                    )
        refuse_unknown("tool_approval", self.approvals, host, "host tool")
        refuse_unknown("active_tools", self._allowed or (), host | self.builtins.keys())
        refuse_unknown("inactive_tools", self._denied, host | self.builtins.keys())

    def _refuse_approvals_of_builtins(self) -> None:
        for name in self.approvals:
            if name in self.builtins and name not in self.host and self.is_active(name):
                raise SettingsError(f"tool_approval is for host tools; permission_mode governs the built-in {name!r}")

    def is_active(self, name: str) -> bool:
        return name not in self._denied if self._allowed is None else name in self._allowed

    def is_question(self, name: str) -> bool:
        return name == ASK_USER_QUESTIONS and name in self.builtins and self.is_active(name)

    def fault(self, name: str, value: Any, *, by_runtime: bool) -> str | None:
        """Why this call is invalid, if it is."""
        if name not in self.merged:
            return f"There is no tool named {name!r}. The tools are: {', '.join(self.merged) or 'none'}."
        builtin = name in self.builtins and (by_runtime or name not in self.host)
        try:
            (self._builtin_schema(name) if builtin else self.host[name].input).validate_json_value(value)
        except ValueError as error:
            return f"Invalid input for tool {name!r}: {error}"
        return None

    def _builtin_schema(self, name: str) -> Schema:
        if name not in self._builtin_schemas:
            source = Questions if name == ASK_USER_QUESTIONS else self.builtins[name].input_schema or Any
            self._builtin_schemas[name] = Schema(source, f"tool {name!r}")
        return self._builtin_schemas[name]


def refuse_unknown(setting: str, names: Collection[str], known: Collection[str], kind: str = "tool") -> None:
    for name in names:
        if name not in known:
            raise SettingsError(f"{setting}: there is no {kind} named {name!r}{suggestion(name, known)}")
