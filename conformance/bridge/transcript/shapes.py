"""The shape of each kind of line in a transcript, so that whatever is read can be replayed."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, RootModel, model_validator

from conformance.bridge.transcript.format import AdapterName
from harness._util import codec
from harness._util.json_values import JsonObject
from harness._util.models import Settings, WireModel, suggestion
from harness.bridge.server.commands import read_command
from harness.errors import ProtocolError
from harness.protocol.events import Extension, parse_event

_UNSEQUENCED = ("bridge-hello", "bridge-stop", "error", "user-message-response")
_FREE_FORM = ("result", "rawValue", "error", "data", "attrs", "raw", "harnessMetadata", "providerMetadata")


class _Strict(WireModel):
    model_config = ConfigDict(strict=True, alias_generator=None)


class _Record(Settings):
    dir: str
    msg: dict[str, Any]


class _Rpc(_Strict):
    id: int | str | None = None
    method: str | None = None
    params: dict[str, Any] | None = None
    error: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _is_request_or_reply(self) -> Self:
        if self.method is None and (self.id is None or "method" in self.model_fields_set):
            raise ValueError("a JSON-RPC message needs a method or an id")
        return self


class _Block(_Strict):
    id: str = ""
    tool_use_id: str = ""


class _ModelMessage(_Strict):
    role: str
    content: str | list[_Block]


class _ModelRequest(_Strict):
    tools: list[str] = Field(default_factory=list)
    messages: list[_ModelMessage] = Field(min_length=1)


class _ServerEvent(_Strict):
    event: str
    data: dict[str, Any]


class _ModelReply(_Strict):
    status: int = Field(ge=100, le=599)
    events: list[_ServerEvent] = Field(default_factory=list)


class _PlainEvent(_Strict):
    type: Literal["connect", "model-request-closed", "bridge-exit"]


class _Disconnect(_Strict):
    type: Literal["disconnect"]
    by: Literal["host", "bridge"]


class _AgentExit(_Strict):
    type: Literal["agent-exit"]
    code: int | None = None


class _Pause(_Strict):
    type: Literal["pause"]
    ms: float = Field(ge=0, le=600_000)


class _FilesAfter(_Strict):
    type: Literal["files-after"]
    files: dict[str, str]


class _Tool(_Strict):
    name: str


class _Builtin(_Strict):
    toolName: str


class _Filtering(_Strict):
    toolNames: list[str]


class _Start(_Strict):
    """What the bridge's own check of a command leaves to its adapter."""

    prompt: str | list[dict[str, Any]]
    tools: list[_Tool] = Field(default_factory=list)
    builtinTools: list[_Builtin] = Field(default_factory=list)
    builtinToolFiltering: _Filtering = _Filtering(toolNames=[])
    skillsPaths: list[str] = Field(default_factory=list)
    permissionMode: str = "allow-all"


def _check_command(command: JsonObject) -> None:
    if read_command(codec.dumps(command))["type"] == "start":
        _Start.model_validate(command)


def check_frame(frame: JsonObject) -> None:
    """Raises `ProtocolError` if a host could not take this frame from a bridge (BR-16, BR-18, BR-27)."""
    event = parse_event(codec.dumps(frame))
    field = None if isinstance(event, Extension) else next(_null_fields(frame), None)
    if field:
        raise ProtocolError(f"{event.type} has null in {field}, which should be left out")
    needs_seq = "seq" in frame or event.type not in _UNSEQUENCED
    if needs_seq and type(frame.get("seq")) is not int:
        raise ProtocolError(f"{event.type} has no whole number as its seq")


def _null_fields(frame: JsonObject) -> Iterator[str]:
    for key, value in frame.items():
        if key not in _FREE_FORM or (key == "raw" and value is None):
            if value is None:
                yield key
            elif isinstance(value, dict):
                yield from (f"{key}.{field}" for field in _null_fields(value))


_Event = RootModel[
    Annotated[_PlainEvent | _Disconnect | _AgentExit | _Pause | _FilesAfter, Field(discriminator="type")]
]
_SHARED: Mapping[str, Any] = {
    "host>bridge": _check_command,
    "bridge>host": check_frame,
    "event": _Event.model_validate,
}
_CHECKS: Mapping[AdapterName, Mapping[str, Any]] = {
    "acp": {
        **_SHARED,
        **dict.fromkeys(("bridge>agent", "agent>bridge", "agent>mcp", "mcp>agent"), _Rpc.model_validate),
    },
    "deepagents": {**_SHARED, "bridge>model": _ModelRequest.model_validate, "model>bridge": _ModelReply.model_validate},
}


def check_shape(record: Any, adapter: AdapterName) -> None:
    """Raises `ValueError` or a `HarnessError` that says what is wrong with a `{"dir", "msg"}` record."""
    line = _Record.model_validate(record)
    checks = _CHECKS[adapter]
    if line.dir not in checks:
        raise ValueError(f"unknown dir {line.dir!r} in a transcript of {adapter}{suggestion(line.dir, checks)}")
    checks[line.dir](line.msg)
