"""Which agent of the graph makes a call: the main one, or a subagent that may have only some of the tools."""

from typing import NamedTuple

from harness.adapters.deepagents.bridge.builtins import BY_NATIVE_NAME


class AgentRole(NamedTuple):
    """What sets one agent apart from the others."""

    is_subagent: bool
    tools: frozenset[str] | None = None
    """The only tools that it gets, by the host's names or the model's. None stands for all."""

    def has_tool(self, name: str) -> bool:
        """Whether it gets the tool that the model calls `name`. The policy may still turn that off."""
        if self.tools is None or name in self.tools:
            return True
        return name in BY_NATIVE_NAME and BY_NATIVE_NAME[name].name in self.tools


MAIN_AGENT = AgentRole(is_subagent=False)
