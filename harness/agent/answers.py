"""What a caller gives back to a paused turn."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import StrictBool

from harness._util.json_values import JsonObject
from harness._util.models import WireModel, validating
from harness.errors import SettingsError


class ApprovalAnswer(WireModel):
    """Your answer to an approval request. `ApprovalRequestPart.approve` and `deny` make one.

    Attributes:
        approval_id: The request's id.
        approved: Whether the tool may run.
        reason: Why, for the model.
    """

    approval_id: str
    approved: StrictBool
    reason: str | None = None


class ToolAnswer(WireModel):
    """Your result for a tool call. `ToolCallPart.answer` makes one.

    Attributes:
        tool_call_id: The call's id.
        output: Any value that can be written as JSON.
        is_error: Whether `output` describes a failure.
        part: The `tool-result` message part that this answer was read from, if any.
    """

    tool_call_id: str
    output: Any
    is_error: bool = False
    part: JsonObject | None = None


Answer = ApprovalAnswer | ToolAnswer
AnswerLike = Answer | Mapping[str, Any]


def answered_id(answer: Answer) -> str:
    """The id of the request or the call that an answer is for."""
    return answer.approval_id if isinstance(answer, ApprovalAnswer) else answer.tool_call_id


def denial(reason: str | None) -> dict[str, str]:
    """The output of a tool that was not allowed to run."""
    if reason is None:
        return {"type": "execution-denied"}
    return {"type": "execution-denied", "reason": reason}


def read_answers(groups: Iterable[object]) -> list[Answer]:
    """Each item is an answer, or an iterable of them."""
    answers: list[Answer] = []
    for group in groups:
        if isinstance(group, list | tuple | Iterator):
            answers.extend(read_answer(answer) for answer in group)
        else:
            answers.append(read_answer(group))
    return answers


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


def _unwrap(answer: ToolAnswer, part: JsonObject) -> ToolAnswer:
    """Take the value out of a message part, whose output is wrapped in `{"type", "value"}`."""
    answer.part = part
    match answer.output:
        case {"type": "text" | "json" | "error-text" | "error-json" as kind}:
            answer.output = answer.output.get("value")
            answer.is_error = kind.startswith("error")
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
