"""What a host adds to a turn's log, so that the log alone tells the whole turn (BX-12)."""

from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from harness._util import codec
from harness._util.json_values import JsonObject
from harness._util.models import WireModel, validating
from harness.agent.states import CompletedResult
from harness.errors import ProtocolError

VALUE_BYTES = 64 * 1024  # a larger value is left out, where the log gets it anyway or can do without


class Asked(WireModel):
    """The host has shown an approval request."""

    kind: Literal["asked"] = "asked"
    approval_id: str
    tool_call_id: str
    is_automatic: bool | None = None


class Responded(WireModel):
    """The host has shown the answer to an approval request."""

    kind: Literal["answered"] = "answered"
    approval_id: str
    approved: bool
    reason: str | None = None


class Decided(WireModel):
    """The host has answered one of the runtime's approval requests, whether or not it showed that."""

    kind: Literal["decided"] = "decided"
    approval_id: str


class Handled(WireModel):
    """The host runs a tool, or leaves its call to the caller."""

    kind: Literal["running", "left-to-caller"]
    tool_call_id: str


class Yielded(WireModel):
    """A running host tool has given a preliminary result."""

    kind: Literal["yielded"] = "yielded"
    tool_call_id: str
    output: Any = None


class Completed(WireModel):
    """A host call has its result."""

    kind: Literal["completed"] = "completed"
    tool_call_id: str
    result: CompletedResult


class Paused(WireModel):
    """The host has closed a step that waits for answers, has begun to wait for them, or has got them."""

    kind: Literal["step-closed", "waiting", "continued"]


class Ended(WireModel):
    """The host has aborted the turn, or has failed it with an error of this name. An error's text may be secret."""

    kind: Literal["ended"] = "ended"
    reason: str | None = None
    error_name: str | None = None


TurnNote = Asked | Responded | Decided | Handled | Yielded | Completed | Paused | Ended
_READER: TypeAdapter[TurnNote] = TypeAdapter(
    Annotated[TurnNote, Field(discriminator="kind")], config={"defer_build": True}
)


def read_note(note: JsonObject) -> TurnNote:
    """Check a note from the log. Raises `ProtocolError`."""
    with validating("A note in the turn's log", ProtocolError):
        return _READER.validate_python(note)


def is_small(value: object) -> bool:
    """Whether a JSON value is always worth a place in a note."""
    return len(codec.dumps(value)) <= VALUE_BYTES
