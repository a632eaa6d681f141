"""The settings of a turn that travel in `start`."""

from typing import Any, Literal

from harness._util.models import Settings
from harness.protocol.frames import Level as Level
from harness.protocol.frames import PermissionMode as PermissionMode

ToolUseKind = Literal["readonly", "edit", "bash"]


class ToolSpec(Settings):
    name: str
    description: str | None = None
    input_schema: dict[str, Any] | None = None


class BuiltinFiltering(Settings):
    mode: Literal["allow", "deny"]
    tool_names: list[str]


class DebugSettings(Settings):
    enabled: bool | None = None
    level: Level | None = None
    subsystems: list[str] | None = None
