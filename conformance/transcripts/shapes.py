"""The shape of each kind of line in a transcript, so that whatever is read can be replayed."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, RootModel, model_validator

from conformance.transcripts.transcript import AdapterName
from harness.bridge.server.commands import read_command
from harness.models import Settings, WireModel
from harness.protocol import codec
from harness.protocol.events import parse_event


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


class _ModelMessage(_Strict):
    role: str
    content: str | list[dict[str, Any]]


class _ModelRequest(_Strict):
    tools: list[str] = Field(default_factory=list)
    messages: list[_ModelMessage] = Field(min_length=1)


class _ServerEvent(_Strict):
    event: str
    data: dict[str, Any]


class _ModelReply(_Strict):
    status: int = Field(ge=100, le=599)
    events: list[_ServerEvent] = Field(default_factory=list)


class _Plain(_Strict):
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


_Event = RootModel[Annotated[_Plain | _Disconnect | _AgentExit | _Pause | _FilesAfter, Field(discriminator="type")]]
_SHARED: Mapping[str, Any] = {
    "host>bridge": lambda msg: read_command(codec.dumps(msg)),
    "bridge>host": lambda msg: parse_event(codec.dumps(msg)),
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
        [nearest] = get_close_matches(line.dir, list(checks), n=1, cutoff=0)
        raise ValueError(f"unknown dir {line.dir!r} in a transcript of {adapter}; did you mean {nearest!r}?")
    checks[line.dir](line.msg)
