"""The settings of a turn that travel in `start`."""

from typing import Any, Literal

from pydantic import Field

from harness._util.models import Settings
from harness.protocol.frames import Level as Level
from harness.protocol.frames import PermissionMode as PermissionMode

ToolUseKind = Literal["readonly", "edit", "bash"]


class ToolSpec(Settings):
    """A tool that the host runs, as the agent is told of it."""

    name: str
    description: str | None = None
    input_schema: dict[str, Any] | None = None


class Attachment(Settings):
    """An image or a file of a prompt.

    Attributes:
        media_type: Such as `image/png`, in lower case and without parameters.
        data: The content, in base64.
        filename: The name that the user gave it. It is only a label, and not safe as a path.
        position: How many of the prompt's text parts come before it.
    """

    media_type: str
    data: str = Field(repr=False)
    filename: str | None = None
    position: int


class BuiltinFiltering(Settings):
    """Which of the agent's own tools it may use: only `tool_names`, or all but those."""

    mode: Literal["allow", "deny"]
    tool_names: list[str]


class DebugSettings(Settings):
    """Which diagnostics the bridge sends: those of `level` or more severe, from `subsystems` if any are named."""

    enabled: bool | None = None
    level: Level | None = None
    subsystems: list[str] | None = None
