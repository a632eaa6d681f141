"""What a caller gives back to a paused turn."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import StrictBool

from harness._util.models import WireModel, validating
from harness.errors import SettingsError


class ApprovalAnswer(WireModel):
    approval_id: str
    approved: StrictBool
    reason: str | None = None


class ToolAnswer(WireModel):
    tool_call_id: str
    output: Any
    is_error: bool = False
    part: dict[str, Any] | None = None
    """The `tool-result` message part that this answer was read from."""


Answer = ApprovalAnswer | ToolAnswer
AnswerLike = Answer | Mapping[str, Any]


def denial(reason: str | None) -> dict[str, str]:
    """The output of a tool that was not allowed to run."""
    return {"type": "execution-denied"} | ({} if reason is None else {"reason": reason})


def read_answers(groups: Iterable[object]) -> list[Answer]:
    """Each item is an answer, or an iterable of them."""
    flat = (each if isinstance(each, list | tuple | Iterator) else [each] for each in groups)
    return [read_answer(answer) for group in flat for answer in group]


def read_answer(given: object) -> Answer:
    """Take an answer, one of the AI SDK's continuation objects, or a message part."""
    if isinstance(given, ApprovalAnswer | ToolAnswer):
        return given
    if not isinstance(given, Mapping):
        raise SettingsError(
            f"A {type(given).__name__} is not an answer; make one with approve(), deny() or answer(), or pass a dict"
        )
    fields = given.get("approvalResponse") or given.get("approval_response") or given
    with validating("An answer is {approvalId, approved} or {toolCallId, output}"):
        if "approved" in fields or "approvalId" in fields or "approval_id" in fields:
            return ApprovalAnswer.model_validate(fields)
        answer = ToolAnswer.model_validate(fields)
    return _unwrap(answer, dict(given)) if given.get("type") == "tool-result" else answer


def _unwrap(answer: ToolAnswer, part: dict[str, Any]) -> ToolAnswer:
    answer.part = part
    match answer.output:
        case {"type": "text" | "json" | "error-text" | "error-json" as kind}:
            answer.output, answer.is_error = answer.output.get("value"), kind.startswith("error")
        case {"type": "execution-denied"}:
            answer.output = denial(answer.output.get("reason"))
        case {"type": "content"}:
            pass
        case _:
            raise SettingsError(
                f"The output of the tool-result part {answer.tool_call_id!r} needs a type: "
                "text, json, error-text, error-json, execution-denied or content"
            )
    return answer
