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
    """What happens when the model calls one host tool. A bare string stands for `type`.

    Attributes:
        type: `user-approval` pauses the turn, `denied` refuses the call, and the other two run it.
        reason: What the model is told of a denial.
    """

    type: Literal["not-applicable", "approved", "user-approval", "denied"]
    reason: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_status(cls, data: Any) -> Any:
        return {"type": data} if isinstance(data, str) else data


def inactive_reason(name: str) -> str:
    """Return what the model is told of a tool that is turned off."""
    return f"Tool '{name}' is inactive due to the HarnessAgent tool filtering policy."


class Toolbox:
    """An adapter's built-in tools and the host tools, with the policy over both.

    Attributes:
        builtins: The adapter's tools.
        host: The host tools, active or not.
        all_tools: Both kinds. A host tool overrides a built-in of its name.
        active: The host tools that are not turned off.
        specs: What the runtime is told of the active host tools.
        filtering: Which built-ins the runtime must turn off, or None if none.
    """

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
        self._allowed = active
        self._denied = inactive or ()
        self._builtin_schemas: dict[str, Schema] = {}
        self._approvals = approvals or {}
        self._set_host_tools(tools)
        self._declared = set(self.host)  # a guard may name one of these in a turn that goes without it
        self._refuse_approvals_of_builtins()
        self.filtering = self._builtin_filtering(adapter)

    def _builtin_filtering(self, adapter: Adapter) -> BuiltinFiltering | None:
        excluded = [name for name in self.builtins if not self.is_active(name)]
        if not excluded:
            return None
        if not (adapter.supports_builtin_filtering or adapter.supports_builtin_approvals):
            message = f"Harness {adapter.harness_id!r} cannot turn off its built-in tools: {', '.join(excluded)}"
            raise CapabilityUnsupportedError(message, harness_id=adapter.harness_id)
        if self._allowed is None:
            return BuiltinFiltering(mode="deny", tool_names=excluded)
        return BuiltinFiltering(mode="allow", tool_names=[name for name in self.builtins if self.is_active(name)])

    def _set_host_tools(self, tools: Tools) -> None:
        self.host = tools_by_name(tools)
        if ASK_USER_QUESTIONS in self.host and ASK_USER_QUESTIONS in self.builtins:
            raise SettingsError(f"The tool name {ASK_USER_QUESTIONS!r} is taken by this adapter's questions")
        self.all_tools: Mapping[str, Tool | BuiltinTool] = {**self.builtins, **self.host}
        self.active = {name: tool for name, tool in self.host.items() if self.is_active(name)}
        self.specs = [tool.spec for tool in self.active.values()]

    def with_tools(self, tools: Tools) -> "Toolbox":
        """Return a toolbox with the same policy over other host tools."""
        other = copy(self)
        other._set_host_tools(tools)
        return other

    def refuse_unknown_names(self) -> None:
        """Raise `SettingsError` if the policy names a tool that does not exist, and so would guard nothing."""
        self._refuse_approvals_of_builtins()
        host = self._declared | self.host.keys()
        guards = {"tool_approval": self._approvals, "active_tools": self._allowed or (), "inactive_tools": self._denied}
        for setting, names in guards.items():
            for name, tool in self.builtins.items():
                if tool.native_name in names and tool.native_name not in {*host, *self.builtins}:
                    raise SettingsError(
                        f"{setting}: {tool.native_name!r} is the runtime's name for the built-in {name!r}"
                    )
        refuse_unknown("tool_approval", self._approvals, host, "host tool")
        refuse_unknown("active_tools", self._allowed or (), host | self.builtins.keys())
        refuse_unknown("inactive_tools", self._denied, host | self.builtins.keys())

    def _refuse_approvals_of_builtins(self) -> None:
        for name in self._approvals:
            if name in self.builtins and name not in self.host and self.is_active(name):
                raise SettingsError(f"tool_approval is for host tools; permission_mode governs the built-in {name!r}")

    def is_active(self, name: str) -> bool:
        """Whether `active_tools` and `inactive_tools` leave this tool on."""
        if self._allowed is None:
            return name not in self._denied
        return name in self._allowed

    def approval_for(self, name: str) -> ToolApproval | None:
        """Return a host tool's entry in `tool_approval`."""
        return self._approvals.get(name)

    def is_question(self, name: str) -> bool:
        """Whether this is the adapter's `askUserQuestions`, which the caller answers, and it is turned on."""
        return name == ASK_USER_QUESTIONS and name in self.builtins and self.is_active(name)

    def why_invalid(self, name: str, value: Any, *, by_runtime: bool) -> str | None:
        """Return what is wrong with a call, in words for the model, or None if nothing is."""
        if name not in self.all_tools:
            return f"There is no tool named {name!r}. The tools are: {', '.join(self.all_tools) or 'none'}."
        is_builtin = name in self.builtins and (by_runtime or name not in self.host)
        schema = self._builtin_schema(name) if is_builtin else self.host[name].input
        try:
            schema.validate_json_value(value)
        except ValueError as error:
            return f"Invalid input for tool {name!r}: {error}"
        return None

    def _builtin_schema(self, name: str) -> Schema:
        if name not in self._builtin_schemas:
            source: object = self.builtins[name].input_schema or Any
            if name == ASK_USER_QUESTIONS:
                source = Questions
            self._builtin_schemas[name] = Schema(source, f"tool {name!r}")
        return self._builtin_schemas[name]


def refuse_unknown(setting: str, names: Collection[str], known: Collection[str], kind: str = "tool") -> None:
    """Raise `SettingsError` for the first of `names` that is not `known`, with the nearest that is."""
    for name in names:
        if name not in known:
            raise SettingsError(f"{setting}: there is no {kind} named {name!r}{suggestion(name, known)}")
