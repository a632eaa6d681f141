"""The tool calls of a turn, from call through approval to result. No I/O: what must be done is listed as effects."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from harness._util import codec
from harness.agent.answers import Answer, ApprovalAnswer, ToolAnswer, denial
from harness.agent.parts import (
    ApprovalRequestPart,
    ApprovalResponsePart,
    Part,
    ToolCallPart,
    ToolErrorPart,
    ToolOutcome,
    ToolResultPart,
)
from harness.agent.schemas import Schema
from harness.agent.serialising import mend_strings, random_id, to_json_value
from harness.agent.states import CompletedResult, ContinueState, PendingApproval, PendingResult, Progress
from harness.agent.tools.questions import QuestionsOutput
from harness.agent.tools.toolbox import Toolbox, inactive_reason
from harness.agent.turn.paths import shorten_arguments
from harness.errors import LimitError, ProtocolError, SessionStateError, SettingsError
from harness.protocol import events


@dataclass(slots=True)
class RunTool:
    call: ToolCallPart


@dataclass(slots=True)
class SubmitResult:
    tool_call_id: str
    result: CompletedResult


Effect = RunTool | SubmitResult | ApprovalAnswer


class ToolCalls:
    def __init__(self, toolbox: Toolbox, work_dir: str, progress: Progress, emit: Callable[[Part], None]):
        self.toolbox = toolbox
        self.effects: list[Effect] = []
        self.approvals: dict[str, PendingApproval] = {}
        self.results: dict[str, PendingResult] = {}
        self.asked: dict[str, PendingResult] = {}
        """The results that the caller must give."""
        self._work_dir, self._progress, self._emit = work_dir, progress, emit
        self._open = progress.calls  # never handed out, so that no reader can change what an approval shows
        self._events: dict[str, events.ToolCall] = {}

    def restore(self, state: ContinueState) -> None:
        self.approvals = {pending.approval_id: pending for pending in state.pending_tool_approvals or ()}
        self.results = {pending.tool_call_id: pending for pending in state.pending_tool_results or ()}
        for approval in self.approvals.values():
            self._reopen(approval, approval.kind == "builtin")
        for call_id, pending in self.results.items():
            self._reopen(pending, False)
            if pending.completed_result:
                self.effects.append(SubmitResult(call_id, pending.completed_result))
            else:
                self.asked[call_id] = pending

    def _reopen(self, pending: PendingApproval | PendingResult, by_runtime: bool) -> None:
        """What is shown comes from the input that will run, whatever else the state says of the call."""
        call_id, name = pending.tool_call_id, pending.tool_name
        # A state that the AI SDK saved has no record of the call's part.
        call = self._open.setdefault(call_id, ToolCallPart(call_id, name, None, by_runtime))
        call.input, _ = self._read_input(name, pending.input, by_runtime)
        for part in (*self._progress.content, *self._progress.parts):
            shown = part.tool_call if isinstance(part, ApprovalRequestPart) else part
            if isinstance(shown, ToolCallPart) and shown.tool_call_id == call_id:
                shown.input = mend_strings(call.input)

    def _read_input(self, name: str, text: str, by_runtime: bool) -> tuple[Any, str | None]:
        """A call's input, or its text and why that is no input."""
        try:
            value = mend_strings(codec.loads(text.strip() or "{}"))
            if by_runtime and text.strip():
                # Which of two values for a key the runtime takes is not known, so both must be seen.
                json.loads(text.strip(), object_pairs_hook=_refuse_repeated_keys)
        except (ValueError, LimitError) as error:
            return codec.mend(text), f"The tool's input is not JSON: {error}"
        if by_runtime and name in self.toolbox.builtins:
            value = shorten_arguments(value, self._work_dir)
        return value, None

    @property
    def waiting(self) -> bool:
        return bool(self.approvals or self.asked)

    def pending_approvals(self) -> list[ApprovalRequestPart]:
        return [ApprovalRequestPart(key, _copy(self._open[each.tool_call_id])) for key, each in self.approvals.items()]

    def pending_calls(self) -> list[ToolCallPart]:
        return [_copy(self._open[call_id]) for call_id in self.asked]

    # What the runtime says

    def called(self, event: events.ToolCall) -> None:
        call_id, name = event.tool_call_id, event.tool_name
        if call_id in self._open or call_id in self._progress.settled:
            if (known := self.results.get(call_id)) and known.completed_result:
                self.effects.append(SubmitResult(call_id, known.completed_result))
            return
        self._progress.calls_seen += 1
        self._progress.calls_expected = self._progress.calls_expected or event.step_tool_call_count or 0
        by_runtime = bool(event.provider_executed)
        value, fault = self._read_input(name, event.input, by_runtime)
        if not (fault or (by_runtime and event.dynamic and name not in self.toolbox.merged)):
            fault = self.toolbox.fault(name, value, by_runtime=by_runtime)
        call = ToolCallPart(call_id, name, value, event.provider_executed, event.dynamic, event.provider_metadata)
        if fault:
            call.dynamic, call.invalid, call.error = True, True, fault
        self._open[call_id], self._events[call_id] = _copy(call), event
        self._emit(call)
        if not by_runtime:
            self._route(call, codec.mend(event.input))

    def _route(self, call: ToolCallPart, text: str) -> None:
        name = call.tool_name
        is_question = self.toolbox.is_question(name)
        policy = None if is_question else self.toolbox.approvals.get(name)
        if not (is_question or name in self.toolbox.active):
            self._complete(self._expect(call, text), CompletedResult(output=denial(inactive_reason(name))))
        elif policy and policy.type == "denied":
            approval_id = random_id()
            self._emit(ApprovalRequestPart(approval_id, call, is_automatic=True))
            self._emit(ApprovalResponsePart(approval_id, call, False, policy.reason, provider_executed=False))
            self._complete(self._expect(call, text), CompletedResult(output=denial(policy.reason)))
        elif call.invalid:
            self._complete(self._expect(call, text), CompletedResult(output={"error": call.error}, is_error=True))
        elif policy and policy.type == "user-approval":
            self._request_approval(random_id(), call, by_runtime=False)
        else:
            self._run_or_ask(self._expect(call, text))

    def approval_requested(self, event: events.ApprovalRequest) -> None:
        if event.approval_id in self.approvals or event.approval_id in self._progress.settled:
            return
        call = self._open.get(event.tool_call_id)
        if call is None:
            raise ProtocolError(f"Approval {event.approval_id!r} is for the unknown tool call {event.tool_call_id!r}")
        self._amend(call, event.input)
        if event.provider_metadata:
            call.provider_metadata = _merged(call.provider_metadata or {}, event.provider_metadata)
        if self.toolbox.filtering and not self.toolbox.is_active(call.tool_name):
            reason = inactive_reason(call.tool_name)
            self.effects.append(ApprovalAnswer(approval_id=event.approval_id, approved=False, reason=reason))
        else:
            self._request_approval(event.approval_id, call, by_runtime=True)
            self._progress.calls_expected = 0  # the runtime is blocked, so the step's other calls may never come

    def _amend(self, call: ToolCallPart, text: str | None) -> None:
        """Give a call the input that came after it. What an earlier approval has shown stays as it was."""
        if text is None:
            return
        call.input, _ = self._read_input(call.tool_name, text, bool(call.provider_executed))
        for part in (*self._progress.content, *self._progress.parts):
            if isinstance(part, ToolCallPart) and part.tool_call_id == call.tool_call_id:
                part.input = mend_strings(call.input)
        if event := self._events.get(call.tool_call_id):
            event.input = text

    def _request_approval(self, approval_id: str, call: ToolCallPart, *, by_runtime: bool) -> None:
        event = self._events.get(call.tool_call_id)
        self.approvals[approval_id] = PendingApproval(
            approval_id=approval_id,
            tool_call_id=call.tool_call_id,
            tool_name=call.tool_name,
            input=codec.mend(event.input) if event else codec.dumps_text(call.input),
            kind="builtin" if by_runtime else "custom",
            provider_executed=by_runtime,
            native_name=event.native_name if event else None,
        )
        self._emit(ApprovalRequestPart(approval_id, _copy(call)))

    def returned(self, event: events.ToolResult) -> None:
        call_id = event.tool_call_id
        if call_id not in self._open and call_id in self._progress.settled:
            return
        call = self._open.get(call_id) or ToolCallPart(call_id, event.tool_name, dynamic=event.dynamic)
        self._amend(call, event.input)
        if event.preliminary:
            self._emit(self.outcome(call, event.result, False, event.provider_metadata, preliminary=True))
            return
        pending = self.results.get(call_id)
        failed = event.is_error or (pending and pending.completed_result and pending.completed_result.is_error)
        self._close(call_id)
        self._emit(self.outcome(call, event.result, bool(failed), event.provider_metadata))

    def end_step(self) -> None:
        """Report the host results that the runtime took without repeating them (BR-49)."""
        self._progress.calls_seen = self._progress.calls_expected = 0
        for call_id, pending in list(self.results.items()):
            if done := pending.completed_result:
                self._emit(self.outcome(self._open[call_id], done.output, bool(done.is_error)))
                self._progress.settled.add(call_id)
                self._close(call_id)

    def start_over(self) -> None:
        """A turn that is run again may use the same ids for other calls. Only the host's results stay valid."""
        self._progress.settled.clear()
        for call_id in self._open.keys() - self.results.keys():
            self._close(call_id)

    def _close(self, call_id: str) -> None:
        for table in (self._open, self._events, self.results, self.asked):
            table.pop(call_id, None)
        self.approvals = {key: each for key, each in self.approvals.items() if each.tool_call_id != call_id}

    def outcome(
        self,
        call: ToolCallPart,
        value: Any,
        failed: bool,
        metadata: events.Metadata | None = None,
        preliminary: bool | None = None,
    ) -> ToolOutcome:
        given, shown = mend_strings(call.input), mend_strings(value)
        shared = (call.tool_call_id, call.tool_name, given, call.provider_executed, call.dynamic, metadata)
        return ToolErrorPart(*shared, shown) if failed else ToolResultPart(*shared, shown, preliminary)

    # What the host says

    def yielded(self, call_id: str, value: Any) -> None:
        if call := self._open.get(call_id):
            self._emit(self.outcome(call, value, False, preliminary=True))

    def completed(self, call_id: str, result: CompletedResult) -> None:
        if pending := self.results.get(call_id):
            self._complete(pending, result)

    def check(self, answers: Sequence[Answer]) -> list[Answer]:
        """The answers as they will be sent. Raises, with nothing changed, if the turn could not go on with them."""
        verdicts = [answer for answer in answers if isinstance(answer, ApprovalAnswer)]
        refused = {answer.approval_id for answer in verdicts if not answer.approved}
        if both := [answer.approval_id for answer in verdicts if answer.approved and answer.approval_id in refused]:
            raise SettingsError(f"The approval {both[0]!r} is both approved and denied")
        approved = {answer.approval_id for answer in verdicts}
        given = {answer.tool_call_id for answer in answers if isinstance(answer, ToolAnswer)}
        missing = [f"approval {key!r} ({p.tool_name})" for key, p in self.approvals.items() if key not in approved]
        missing += [f"the result of call {key!r} ({p.tool_name})" for key, p in self.asked.items() if key not in given]
        strays = sorted((approved - self.approvals.keys()) | (given - self._open.keys()))
        if missing and (self._progress.caller_knows or strays):
            unknown = f". Nothing pending matches {', '.join(map(repr, strays))}" if strays else ""
            raise SessionStateError(f"The turn cannot go on without {' and '.join(missing)}{unknown}")
        return [self._sendable(answer) if isinstance(answer, ToolAnswer) else answer for answer in answers]

    def _sendable(self, answer: ToolAnswer) -> ToolAnswer:
        call, output = self._open.get(answer.tool_call_id), answer.output
        try:
            if call and self.toolbox.is_question(call.tool_name) and not answer.is_error:
                output = Schema(QuestionsOutput, "answers").validate(output).to_wire()
            output = to_json_value(output)
        except (ValueError, LimitError) as error:
            raise SettingsError(f"The result of call {answer.tool_call_id!r} cannot be sent: {error}") from None
        part = answer.part or {
            "type": "tool-result",
            "toolCallId": answer.tool_call_id,
            "toolName": call.tool_name if call else "",
            "output": {"type": "error-json" if answer.is_error else "json", "value": output},
        }
        return answer.model_copy(update={"output": output, "part": part})

    def answer(self, answers: Sequence[Answer]) -> None:
        self._progress.caller_knows = False
        for answer in answers:
            if isinstance(answer, ApprovalAnswer) and answer.approval_id in self.approvals:
                self._decide(self.approvals.pop(answer.approval_id), answer)
        for answer in answers:
            if isinstance(answer, ToolAnswer) and answer.tool_call_id in self.asked:
                self._progress.settled.add(answer.tool_call_id)
                result = CompletedResult(
                    output=answer.output, is_error=answer.is_error or None, tool_result=answer.part
                )
                self._complete(self.asked.pop(answer.tool_call_id), result)

    def _decide(self, approval: PendingApproval, answer: ApprovalAnswer) -> None:
        call = _copy(self._open[approval.tool_call_id])
        self._progress.settled.add(approval.approval_id)
        self._emit(
            ApprovalResponsePart(answer.approval_id, call, answer.approved, answer.reason, approval.provider_executed)
        )
        if approval.kind == "builtin":
            self.effects.append(answer)
            return
        self._progress.settled.add(call.tool_call_id)
        pending = self._expect(call, approval.input)
        policy = self.toolbox.approvals.get(call.tool_name)
        if policy and policy.type == "denied":  # the agent that resumed the turn is stricter than the one that asked
            self._complete(pending, CompletedResult(output=denial(policy.reason)))
        elif answer.approved:
            self._run_or_ask(pending)
        else:
            self._complete(pending, CompletedResult(output=denial(answer.reason)))

    def _expect(self, call: ToolCallPart, text: str) -> PendingResult:
        pending = self.results[call.tool_call_id] = PendingResult(
            tool_call_id=call.tool_call_id,
            tool_name=call.tool_name,
            input=text,
            provider_options=call.provider_metadata,
        )
        return pending

    def _run_or_ask(self, pending: PendingResult) -> None:
        tool = self.toolbox.active.get(pending.tool_name)
        if tool and tool.execute:
            self.effects.append(RunTool(_copy(self._open[pending.tool_call_id])))
        else:
            self.asked[pending.tool_call_id] = pending

    def _complete(self, pending: PendingResult, result: CompletedResult) -> None:
        pending.completed_result = result
        self.effects.append(SubmitResult(pending.tool_call_id, result))


def _copy(call: ToolCallPart) -> ToolCallPart:
    return replace(call, input=mend_strings(call.input), provider_metadata=mend_strings(call.provider_metadata))


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")


def _merged(old: events.Metadata, new: events.Metadata) -> events.Metadata:
    return old | {provider: old.get(provider, {}) | fields for provider, fields in new.items()}
