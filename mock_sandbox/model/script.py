"""Script files: the steps of a `ScriptedModel`, in TOML."""

from os import PathLike
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from harness._util.models import Settings, validating
from harness._util.toml_files import read_toml
from mock_sandbox.model import steps

VERSION = 1


class _Write(Settings):
    path: str
    content: str


class _Edit(Settings):
    path: str
    old: str
    new: str


class _Call(Settings):
    name: str
    server: str | None = None
    input: dict[str, Any] = Field(default_factory=dict)


class _Fail(Settings):
    status: int = Field(default=400, ge=400, le=599)
    message: str = steps.fail().message


class _Step(Settings):
    """One response. Its parts are sent in the order of these fields."""

    think: str | list[str] | None = None
    say: str | list[str] | None = None
    shell: str | None = None
    read_file: str | None = None
    write_file: _Write | None = None
    edit_file: _Edit | None = None
    call_tool: _Call | list[_Call] | None = None
    hold: Literal[True] | None = None
    drop: Literal[True] | None = None
    stop: steps.StopReason = "end_turn"
    fail: _Fail | None = None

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
        parts: list[steps.Part | None] = [
            None if self.think is None else steps.think(*_listed(self.think)),
            None if self.say is None else steps.say(*_listed(self.say)),
            None if self.shell is None else steps.shell(self.shell),
            None if self.read_file is None else steps.read_file(self.read_file),
            steps.write_file(self.write_file.path, self.write_file.content) if self.write_file else None,
            steps.edit_file(self.edit_file.path, self.edit_file.old, self.edit_file.new) if self.edit_file else None,
            *(steps.UseTool(call.name, call.input, call.server) for call in _listed(self.call_tool or [])),
            self.hold and steps.hold(),
            self.drop and steps.drop(),
        ]
        present = [part for part in parts if part]
        return present[0] if self.model_fields_set == {"think"} else steps.reply(*present, stop=self.stop)


class _Script(Settings):
    steps: list[_Step] = Field(min_length=1)


def load_script(path: str | PathLike[str]) -> list[steps.Step]:
    with validating(str(path)):
        return [step.build() for step in _Script.model_validate(read_toml(path, "script", VERSION)).steps]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
