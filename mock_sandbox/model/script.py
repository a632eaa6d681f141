"""Script files: the steps of a `ScriptedModel`, in TOML."""

from os import PathLike
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from harness._util.models import Settings, validating
from harness._util.toml_files import read_toml
from mock_sandbox.model import steps

_VERSION = 1


class _WriteFileTable(Settings):
    path: str
    content: str


class _EditFileTable(Settings):
    path: str
    old: str
    new: str


class _CallToolTable(Settings):
    name: str
    server: str | None = None
    input: dict[str, Any] = Field(default_factory=dict)


class _FailTable(Settings):
    status: int = Field(default=400, ge=400, le=599)
    message: str = steps.fail().message


class _StepTable(Settings):
    """One response. Its parts are sent in the order of these fields."""

    think: str | list[str] | None = None
    say: str | list[str] | None = None
    shell: str | None = None
    read_file: str | None = None
    write_file: _WriteFileTable | None = None
    edit_file: _EditFileTable | None = None
    call_tool: _CallToolTable | list[_CallToolTable] | None = None
    hold: Literal[True] | None = None
    drop: Literal[True] | None = None
    stop: steps.StopReason = "end_turn"
    fail: _FailTable | None = None

    @model_validator(mode="after")
    def _has_one_meaning(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("a step needs a key, such as say or shell")
        if self.fail and len(self.model_fields_set) > 1:
            raise ValueError("a step that has fail can have no other key")
        return self

    def build(self) -> steps.Step:
        if self.fail:
            return steps.fail(self.fail.status, self.fail.message)
        parts: list[steps.Part] = []
        if self.think is not None:
            parts.append(steps.think(*_listed(self.think)))
        if self.say is not None:
            parts.append(steps.say(*_listed(self.say)))
        if self.shell is not None:
            parts.append(steps.shell(self.shell))
        if self.read_file is not None:
            parts.append(steps.read_file(self.read_file))
        if self.write_file:
            parts.append(steps.write_file(self.write_file.path, self.write_file.content))
        if self.edit_file:
            parts.append(steps.edit_file(self.edit_file.path, self.edit_file.old, self.edit_file.new))
        if self.call_tool:
            parts += [steps.UseTool(call.name, call.input, call.server) for call in _listed(self.call_tool)]
        if self.hold:
            parts.append(steps.hold())
        if self.drop:
            parts.append(steps.drop())
        if self.model_fields_set == {"think"}:  # on its own, it joins the next step
            return parts[0]
        return steps.reply(*parts, stop=self.stop)


class _ScriptFile(Settings):
    steps: list[_StepTable] = Field(min_length=1)


def load_script(path: str | PathLike[str]) -> list[steps.Step]:
    """Read the steps of a `ScriptedModel` from a TOML file.

    Args:
        path: The file, which has a `[[steps]]` table for each step.

    Returns:
        The steps, in order.

    Raises:
        SettingsError: The file cannot be read, is not a valid script, or is of a newer version.
    """
    with validating(str(path)):
        return [step.build() for step in _ScriptFile.model_validate(read_toml(path, "script", _VERSION)).steps]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
