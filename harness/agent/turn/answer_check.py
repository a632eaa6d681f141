"""Checks the caller's answers against what a turn waits for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.agent.answers import Answer, ApprovalAnswer, ToolAnswer
from harness.agent.parts import ToolCallPart
from harness.agent.schemas import Schema
from harness.agent.serialization import to_json_value
from harness.agent.states import PendingApproval, PendingResult
from harness.agent.tools.questions import QuestionsOutput
from harness.agent.tools.toolbox import Toolbox
from harness.errors import LimitError, SessionStateError, SettingsError


@dataclass(frozen=True, slots=True)
class AnswerCheck:
    """A turn's open calls, and the approvals and results that it wants from the caller, each by its id."""

    toolbox: Toolbox
    calls: Mapping[str, ToolCallPart]
    approvals: Mapping[str, PendingApproval]
    results: Mapping[str, PendingResult]

    def checked(self, answers: Sequence[Answer], *, caller_knows: bool) -> list[Answer]:
        """Return the answers as they will be sent. Raises if the turn cannot go on with them."""
        verdicts = [answer for answer in answers if isinstance(answer, ApprovalAnswer)]
        _refuse_contradictions(verdicts)
        approval_ids = {verdict.approval_id for verdict in verdicts}
        call_ids = {answer.tool_call_id for answer in answers if isinstance(answer, ToolAnswer)}
        missing = self._describe_unanswered(approval_ids, call_ids)
        unknown = sorted((approval_ids - self.approvals.keys()) | (call_ids - self.calls.keys()))
        # A caller who has not been told what is pending may continue without answers, and is told then.
        if missing and (caller_knows or unknown):
            message = f"The turn cannot go on without {' and '.join(missing)}"
            if unknown:
                message += f". Nothing pending matches {', '.join(map(repr, unknown))}"
            raise SessionStateError(message)
        return [self._sendable(answer) if isinstance(answer, ToolAnswer) else answer for answer in answers]

    def _describe_unanswered(self, approval_ids: set[str], call_ids: set[str]) -> list[str]:
        missing = []
        for approval_id, approval in self.approvals.items():
            if approval_id not in approval_ids:
                missing.append(f"approval {approval_id!r} ({approval.tool_name})")
        for call_id, pending in self.results.items():
            if call_id not in call_ids:
                missing.append(f"the result of call {call_id!r} ({pending.tool_name})")
        return missing

    def _sendable(self, answer: ToolAnswer) -> ToolAnswer:
        call = self.calls.get(answer.tool_call_id)
        output = answer.output
        try:
            if call and self.toolbox.is_question(call.tool_name) and not answer.is_error:
                output = Schema(QuestionsOutput, "answers").validate(output).to_wire()
            output = to_json_value(output)
        except (ValueError, LimitError) as error:
            raise SettingsError(f"The result of call {answer.tool_call_id!r} cannot be sent: {error}") from None
        part = answer.part
        if not part:
            part = {
                "type": "tool-result",
                "toolCallId": answer.tool_call_id,
                "toolName": call.tool_name if call else "",
                "output": {"type": "error-json" if answer.is_error else "json", "value": output},
            }
        return answer.model_copy(update={"output": output, "part": part})


def _refuse_contradictions(verdicts: Sequence[ApprovalAnswer]) -> None:
    denied = {verdict.approval_id for verdict in verdicts if not verdict.approved}
    for verdict in verdicts:
        if verdict.approved and verdict.approval_id in denied:
            raise SettingsError(f"The approval {verdict.approval_id!r} is both approved and denied")
