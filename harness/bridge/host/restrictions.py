"""The limits on built-in tools that a bridge enforces. A turn keeps those of its `start` to its end."""

from typing import Self

from harness._util.models import WireModel
from harness.errors import SessionStateError
from harness.protocol.settings import BuiltinFiltering, PermissionMode

_STRICTEST_FIRST = ("allow-reads", "allow-edits", "allow-all")


class ToolRestrictions(WireModel):
    """What the agent's own tools may do in a turn."""

    permission_mode: PermissionMode = "allow-all"
    builtin_tool_filtering: BuiltinFiltering | None = None
    ask_about: list[str] | None = None

    def refuse_stricter(self, wanted: Self) -> None:
        """Raises `SessionStateError` if a turn that runs under these may do what `wanted` rules out."""
        if _STRICTEST_FIRST.index(wanted.permission_mode) < _STRICTEST_FIRST.index(self.permission_mode):
            difference = f"permission_mode {self.permission_mode}, not {wanted.permission_mode}"
        elif not _covers(self.builtin_tool_filtering, wanted.builtin_tool_filtering):
            difference = "built-in tools that this agent turns off"
        elif unasked := set(wanted.ask_about or ()) - set(self.ask_about or ()):
            difference = f"no approval function for {', '.join(sorted(unasked))}"
        else:
            return
        raise SessionStateError(
            f"The unfinished turn is running with {difference}. "
            "Finish or abort it with the settings that it began with, then resume with the stricter ones."
        )


def _covers(active: BuiltinFiltering | None, wanted: BuiltinFiltering | None) -> bool:
    """Whether `active` turns off every tool that `wanted` does."""
    if not active or not wanted:
        return not wanted
    active_names = set(active.tool_names)
    wanted_names = set(wanted.tool_names)
    if active.mode == "deny":
        return wanted.mode == "deny" and wanted_names <= active_names
    if wanted.mode == "allow":
        return active_names <= wanted_names
    return active_names.isdisjoint(wanted_names)
