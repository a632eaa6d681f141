"""The tools of a turn: which exist, which are active, and which need approval."""

from collections.abc import Collection, Mapping
from typing import Any

from harness._util.models import suggestion
from harness.adapter import Adapter, BuiltinTool
from harness.agent.schemas import Schema
from harness.agent.tools.approval import ApprovalFunction, ToolApproval
from harness.agent.tools.questions import ASK_USER_QUESTIONS, Questions
from harness.agent.tools.tool import Tool, Tools, tools_by_name
from harness.errors import CapabilityUnsupportedError, SettingsError
from harness.protocol.settings import BuiltinFiltering, PermissionMode

_UNASKED_KINDS = {"allow-reads": ("readonly",), "allow-edits": ("readonly", "edit")}


def inactive_reason(name: str) -> str:
    """Return what the model is told of a tool that is turned off."""
    return f"Tool '{name}' is inactive due to the HarnessAgent tool filtering policy."


class ToolPolicy:
    """Which tools an agent has turned off, and which need approval. It is the same in all of the agent's turns.

    Attributes:
        builtins: The adapter's tools.
        approvals: The fixed verdicts in `tool_approval`.
        functions: Its functions.
        ask_about: The built-ins that `tool_approval` guards, which must be asked about.
        filtering: Which built-ins the runtime must turn off, or None if none.
    """

    def __init__(
        self,
        adapter: Adapter,
        active: Collection[str] | None,
        inactive: Collection[str] | None,
        approvals: Mapping[str, ToolApproval],
        functions: Mapping[str, ApprovalFunction],
        permission_mode: PermissionMode,
        host_names: Collection[str],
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
        self.approvals = approvals
        self.functions = functions
        self._adapter = adapter
        self._permission_mode = permission_mode
        self._named_by_adapter = adapter.named_tools
        self._allowed = active
        self._denied = inactive or ()
        self._builtin_schemas: dict[str, Schema] = {}
        self.filtering = self._builtin_filtering(adapter)
        # A fixed verdict on the name of one of the agent's host tools is about that tool alone.
        named = [*functions, *(name for name in approvals if name not in host_names)]
        guarded = [name for name in named if name in self.builtins and self.is_active(name)]
        self.ask_about = guarded if adapter.supports_asking_about else []

    def runs_unasked(self, name: str, verdict: ToolApproval, *, mode_asks: bool) -> bool:
        """Whether this verdict lets a built-in run. `mode_asks` is the runtime's word that the mode alone would ask."""
        if verdict.type != "not-applicable":
            return verdict.type == "approved"
        if mode_asks:
            return False
        if self._permission_mode == "allow-all":
            return True
        return self.builtins[name].tool_use_kind in _UNASKED_KINDS[self._permission_mode]

    def check_approval_of_builtin(self, name: str) -> None:
        """Raise if `tool_approval` names this built-in in a way that would not guard it."""
        if name == ASK_USER_QUESTIONS:
            raise SettingsError(f"tool_approval is for host tools and those that the agent runs, not for {name!r}")
        if name in self.ask_about:
            return
        if name in self.functions:
            raise self._cannot_ask(name)
        cause = "is about the host tool of that name, which this turn lacks"
        if not self._adapter.supports_asking_about:
            cause = f"cannot be applied, as harness {self._adapter.harness_id!r} cannot be made to ask about every call"
        raise SettingsError(f"tool_approval[{name!r}] {cause}; permission_mode governs the built-in {name!r}")

    def _cannot_ask(self, name: str) -> CapabilityUnsupportedError:
        harness_id = self._adapter.harness_id
        return CapabilityUnsupportedError(
            f"tool_approval: {name!r} is no host tool, and harness {harness_id!r} cannot be made to ask about every "
            "call of its own tools, which an approval function needs. Use permission_mode.",
            harness_id=harness_id,
        )

    def is_active(self, name: str) -> bool:
        """Whether `active_tools` and `inactive_tools` leave this tool on."""
        if self._allowed is None:
            return name not in self._denied
        return name in self._allowed

    def builtin_schema(self, name: str) -> Schema:
        """Return the schema of a built-in's input, which is made on first use."""
        if name not in self._builtin_schemas:
            source: object = self.builtins[name].input_schema or Any
            if name == ASK_USER_QUESTIONS:
                source = Questions
            self._builtin_schemas[name] = Schema(source, f"tool {name!r}")
        return self._builtin_schemas[name]

    def refuse_unknown_names(self, host_names: set[str]) -> None:
        """Raise `SettingsError` for a name in the policy that is neither a built-in's nor in `host_names`."""
        known = host_names | self.builtins.keys()
        with_approval = [*self.approvals, *self.functions]
        guards = {"tool_approval": with_approval, "active_tools": self._allowed or (), "inactive_tools": self._denied}
        for setting, names in guards.items():
            for name, tool in self.builtins.items():
                if tool.native_name in names and tool.native_name not in known:
                    raise SettingsError(
                        f"{setting}: {tool.native_name!r} is the runtime's name for the built-in {name!r}"
                    )
        if not self._adapter.supports_asking_about:
            refuse_unknown("tool_approval", self.approvals, host_names, "host tool")
            if self._adapter.has_unlisted_tools and (unknown := self.functions.keys() - known):
                raise self._cannot_ask(min(unknown))
        refuse_unknown("tool_approval", with_approval, known)
        refuse_unknown("active_tools", self._allowed or (), known)
        refuse_unknown("inactive_tools", self._denied, known)
        for setting, names in self._named_by_adapter.items():
            refuse_unknown(setting, names, known)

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


class Toolbox:
    """The tools of one turn: an adapter's built-ins and the host tools, under a policy.

    Attributes:
        policy: The agent's policy.
        builtins: The adapter's tools.
        host: The host tools, active or not.
        all_tools: Both kinds. A host tool overrides a built-in of its name.
        active: The host tools that are not turned off.
        specs: What the runtime is told of the active host tools.
    """

    def __init__(self, policy: ToolPolicy, tools: Tools, *, declared: set[str] | None = None) -> None:
        self.policy = policy
        self.builtins = policy.builtins
        self.host = tools_by_name(tools)
        if ASK_USER_QUESTIONS in self.host and ASK_USER_QUESTIONS in self.builtins:
            raise SettingsError(f"The tool name {ASK_USER_QUESTIONS!r} is taken by this adapter's questions")
        self.all_tools: Mapping[str, Tool | BuiltinTool] = {**self.builtins, **self.host}
        self.active = {name: tool for name, tool in self.host.items() if policy.is_active(name)}
        self.specs = [tool.spec for tool in self.active.values()]
        # The agent's own host tools. The policy may name one of these in a turn that goes without it.
        self._declared = set(self.host) if declared is None else declared
        self._refuse_approvals_of_builtins()

    def with_tools(self, tools: Tools) -> "Toolbox":
        """Return a toolbox with the same policy over other host tools."""
        return Toolbox(self.policy, tools, declared=self._declared)

    def refuse_unknown_names(self) -> None:
        """Raise `SettingsError` if the policy names a tool that does not exist, and so would guard nothing."""
        self.policy.refuse_unknown_names(self._declared | self.host.keys())

    def is_question(self, name: str) -> bool:
        """Whether this is the adapter's `askUserQuestions`, which the caller answers, and it is turned on."""
        return name == ASK_USER_QUESTIONS and name in self.builtins and self.policy.is_active(name)

    def validate_input(self, name: str, value: object, *, by_runtime: bool) -> object:
        """Return a call's input as its tool takes it. Raises `ValueError` with what to tell the model."""
        if name not in self.all_tools:
            raise ValueError(f"There is no tool named {name!r}. The tools are: {', '.join(self.all_tools) or 'none'}.")
        is_builtin = name in self.builtins and (by_runtime or name not in self.host)
        schema = self.policy.builtin_schema(name) if is_builtin else self.host[name].input
        try:
            return schema.validate_json_value(value)
        except ValueError as error:
            raise ValueError(f"Invalid input for tool {name!r}: {error}") from None

    def _refuse_approvals_of_builtins(self) -> None:
        for name in (*self.policy.approvals, *self.policy.functions):
            if name in self.builtins and name not in self.host and self.policy.is_active(name):
                self.policy.check_approval_of_builtin(name)


def refuse_unknown(setting: str, names: Collection[str], known: Collection[str], kind: str = "tool") -> None:
    """Raise `SettingsError` for the first of `names` that is not `known`, with the nearest that is."""
    for name in names:
        if name not in known:
            raise SettingsError(f"{setting}: there is no {kind} named {name!r}{suggestion(name, known)}")
