"""The tool calls of a turn, from call through approval to result. No I/O: what must be done is listed as effects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from harness._util import codec
from harness.agent.answers import Answer, ApprovalAnswer, ToolAnswer, denial
from harness.agent.ids import escape_id, random_id
from harness.agent.parts import ApprovalRequestPart, ApprovalResponsePart, Part, ToolCallPart
from harness.agent.serialization import mend_strings
from harness.agent.states import CompletedResult, ContinueState, PendingApproval, PendingResult, Progress
from harness.agent.tools.approval import ToolApproval
from harness.agent.tools.tool import Tool
from harness.agent.tools.toolbox import Toolbox, inactive_reason
from harness.agent.turn.answer_check import AnswerCheck
from harness.agent.turn.call_parts import copy_call, merge_metadata, outcome_part, parse_input
from harness.agent.turn.paths import shorten_arguments
from harness.errors import ProtocolError
from harness.protocol import events


@dataclass(slots=True)
class RunTool:
    """The effect of running a host tool.

    `validated_input` is the tool's own copy of the input. It is None after an approval, which may come in another
    process, and the input is then validated when the tool runs.
    """

    tool: Tool
    call: ToolCallPart
    validated_input: object


@dataclass(slots=True)
class SubmitResult:
    """The effect of sending a host tool's result to the runtime."""

    tool_call_id: str
    result: CompletedResult


Effect = RunTool | SubmitResult | ApprovalAnswer


class ToolCalls:
    """The tool calls of one turn.

    It shares a `Progress` with its `TurnMachine`, and is the one to write the fields about calls.

    Attributes:
        effects: What the driver has yet to do.
    """

    def __init__(self, toolbox: Toolbox, work_dir: str, progress: Progress, emit: Callable[[Part], None]) -> None:
        self.effects: list[Effect] = []
        self._toolbox = toolbox
        self._work_dir = work_dir
        self._progress = progress
        self._emit = emit
        # The calls with no result yet. Only copies are handed out, so that no reader can change what an approval shows.
        self._open = progress.calls
        self._events: dict[str, events.ToolCall] = {}
        # The approvals that wait for the caller, by approval id.
        self._approvals: dict[str, PendingApproval] = {}
        # The calls whose results the host owes or has given, until the runtime reports them as done.
        self._results: dict[str, PendingResult] = {}
        # Those of them that the caller must answer.
        self._for_caller: dict[str, PendingResult] = {}
        # What an approval function said of the next event, with that event's call id.
        self._verdict: tuple[str, ToolApproval] | None = None

    def use_toolbox(self, toolbox: Toolbox) -> None:
        """Replace the tools, before the first call."""
        self._toolbox = toolbox

    def take_effects(self) -> list[Effect]:
        """Return `effects`, and start a new list."""
        effects = self.effects
        self.effects = []
        return effects

    def clear_pending(self) -> None:
        """Forget all that waits for an answer or for the driver, because the turn has ended."""
        self._approvals.clear()
        self._results.clear()
        self._for_caller.clear()
        self.effects.clear()

    # Saving and restoring

    def approvals_to_save(self) -> list[PendingApproval] | None:
        """Return a state's `pending_tool_approvals`, which is never an empty list."""
        return list(self._approvals.values()) if self._approvals else None

    def results_to_save(self) -> list[PendingResult] | None:
        """Return a state's `pending_tool_results`, which is never an empty list."""
        return list(self._results.values()) if self._results else None

    def restore(self, state: ContinueState) -> None:
        """Reopen the pending calls of a state. Results that it holds are sent again."""
        self._approvals = {pending.approval_id: pending for pending in state.pending_tool_approvals or ()}
        self._results = {pending.tool_call_id: pending for pending in state.pending_tool_results or ()}
        for approval in self._approvals.values():
            self._reopen(approval, by_runtime=approval.kind == "builtin")
        for call_id, pending in self._results.items():
            self._reopen(pending, by_runtime=False)
            if pending.completed_result:
                self.effects.append(SubmitResult(call_id, pending.completed_result))
            else:
                self._for_caller[call_id] = pending

    def host_call_ids(self) -> list[str]:
        """Return the ids of the calls whose results the host owes or has given."""
        return list(self._results)

    def withdraw_from_caller(self, call_id: str) -> bool:
        """Stop waiting for the caller to answer a call, and return whether the turn did wait for that."""
        return self._for_caller.pop(call_id, None) is not None

    def claimable_ids(self) -> set[str]:
        """Return the ids that wait for the caller's answer, as far as they cannot be taken for another turn's."""
        if self._progress.run_id:
            return {*self._approvals, *self._for_caller}
        return {id for id, approval in self._approvals.items() if approval.kind == "custom"}  # these are random

    def _reopen(self, pending: PendingApproval | PendingResult, *, by_runtime: bool) -> None:
        """What is shown comes from the input that will run, whatever else the state says of the call."""
        call_id = pending.tool_call_id
        # A state that the AI SDK saved has no record of the call's part.
        call = self._open.setdefault(call_id, ToolCallPart(call_id, pending.tool_name, None, by_runtime))
        call.input, _ = self._read_input(pending.tool_name, pending.input, by_runtime)
        for part in (*self._progress.content, *self._progress.parts):
            shown = part.tool_call if isinstance(part, ApprovalRequestPart) else part
            if isinstance(shown, ToolCallPart) and shown.tool_call_id == call_id:
                shown.input = mend_strings(call.input)

    def _read_input(self, name: str, text: str, by_runtime: bool) -> tuple[Any, str | None]:
        """Return a call's input and None, or else its text and why that cannot be read."""
        value, error = parse_input(text, by_runtime=by_runtime)
        if by_runtime and not error and name in self._toolbox.builtins:
            value = shorten_arguments(value, self._work_dir)
        return value, error

    # What waits for the caller

    @property
    def needs_answers(self) -> bool:
        """Whether an approval or a tool call waits for the caller."""
        return bool(self._approvals or self._for_caller)

    def pending_approvals(self) -> list[ApprovalRequestPart]:
        """Return copies of the approval requests that wait for the caller."""
        return [
            ApprovalRequestPart(approval_id, copy_call(self._open[approval.tool_call_id]))
            for approval_id, approval in self._approvals.items()
        ]

    def pending_calls(self) -> list[ToolCallPart]:
        """Return copies of the tool calls that wait for the caller."""
        return [copy_call(self._open[call_id]) for call_id in self._for_caller]

    def mark_reported(self) -> None:
        """Note that the caller has been told what is pending, so that `check_answers` wants all of it answered."""
        self._progress.caller_knows = True

    # Approval functions

    def preview(self, event: events.ToolCall | events.ApprovalRequest) -> ToolCallPart | None:
        """Return a copy of the call as an event would leave it, or None if that is a repeat. Nothing is changed."""
        call_id = escape_id(event.tool_call_id)
        known = self._open.get(call_id)
        if isinstance(event, events.ToolCall):
            if known or call_id in self._progress.settled:
                return None
            call = ToolCallPart(call_id, event.tool_name, None, bool(event.provider_executed), event.dynamic)
        else:
            approval_id = escape_id(event.approval_id)
            if not known or approval_id in self._approvals or approval_id in self._progress.settled:
                return None
            call = replace(known)
        if event.input is not None:
            call.input, call.error = self._read_input(call.tool_name, event.input, bool(call.provider_executed))
        if event.provider_metadata:
            call.provider_metadata = merge_metadata(call.provider_metadata or {}, event.provider_metadata)
        return copy_call(call)

    def note_verdict(self, call_id: str, verdict: ToolApproval) -> None:
        """Take a function's verdict on the call of the event that is fed next."""
        self._verdict = (call_id, verdict)

    def _take_verdict(self, call: ToolCallPart) -> ToolApproval | None:
        """What `tool_approval` says of a call. A function that has not been asked never counts as a yes."""
        policy = self._toolbox.policy
        if call.tool_name not in policy.functions:
            return policy.approvals.get(call.tool_name)
        noted, self._verdict = self._verdict, None
        return noted[1] if noted and noted[0] == call.tool_call_id else ToolApproval(type="user-approval")

    # What the runtime says

    def on_call(self, event: events.ToolCall) -> None:
        """Show a call, and decide what to do if it is the host's. A repeated call only gets its result again."""
        call_id = event.tool_call_id
        name = event.tool_name
        if call_id in self._open or call_id in self._progress.settled:
            known = self._results.get(call_id)
            if known and known.completed_result:
                self.effects.append(SubmitResult(call_id, known.completed_result))
            return
        self._progress.calls_seen += 1
        if not self._progress.calls_expected:
            self._progress.calls_expected = event.step_tool_call_count or 0
        by_runtime = bool(event.provider_executed)
        value, error = self._read_input(name, event.input, by_runtime)
        is_unlisted = by_runtime and event.dynamic and name not in self._toolbox.all_tools  # an MCP tool, for one
        validated_input = None
        if not error and not is_unlisted:
            try:
                validated_input = self._toolbox.validate_input(name, value, by_runtime=by_runtime)
            except ValueError as invalid:
                error = str(invalid)
        call = ToolCallPart(call_id, name, value, event.provider_executed, event.dynamic, event.provider_metadata)
        if error:
            call = replace(call, dynamic=True, invalid=True, error=error)
        self._open[call_id] = copy_call(call)
        self._events[call_id] = event
        self._emit(call)
        if not by_runtime:
            self._route(call, codec.mend(event.input), validated_input)

    def _route(self, call: ToolCallPart, text: str, validated_input: object) -> None:
        """Refuse a host call, ask for its approval, run it, or leave it to the caller."""
        name = call.tool_name
        is_question = self._toolbox.is_question(name)
        policy = None if is_question else self._take_verdict(call)
        if not (is_question or name in self._toolbox.active):
            self._complete(self._expect_result(call, text), CompletedResult(output=denial(inactive_reason(name))))
        elif policy and policy.type == "denied":
            approval_id = random_id()
            self._emit(ApprovalRequestPart(approval_id, call, is_automatic=True))
            self._emit(ApprovalResponsePart(approval_id, call, False, policy.reason, provider_executed=False))
            self._complete(self._expect_result(call, text), CompletedResult(output=denial(policy.reason)))
        elif call.invalid:
            self._complete(
                self._expect_result(call, text), CompletedResult(output={"error": call.error}, is_error=True)
            )
        elif policy and policy.type == "user-approval":
            self._request_approval(random_id(), call, by_runtime=False)
        else:
            self._run_or_ask(self._expect_result(call, text), validated_input)

    def on_approval_request(self, event: events.ApprovalRequest) -> None:
        """Ask the caller, or deny at once if the tool is inactive. Raises `ProtocolError` for an unknown call."""
        if event.approval_id in self._approvals or event.approval_id in self._progress.settled:
            return
        call = self._open.get(event.tool_call_id)
        if call is None:
            raise ProtocolError(f"Approval {event.approval_id!r} is for the unknown tool call {event.tool_call_id!r}")
        self._take_request_details(call, event)
        policy = self._toolbox.policy
        name = call.tool_name
        verdict = self._take_verdict(call) if name in policy.ask_about else None
        if policy.filtering and not policy.is_active(name):
            self._answer_runtime(event.approval_id, False, inactive_reason(name))
        elif verdict and verdict.type == "denied":
            shown = copy_call(call)
            self._emit(ApprovalRequestPart(event.approval_id, shown, is_automatic=True))
            self._emit(ApprovalResponsePart(event.approval_id, shown, False, verdict.reason, provider_executed=True))
            self._answer_runtime(event.approval_id, False, verdict.reason)
        elif verdict and policy.runs_unasked(name, verdict, mode_asks=bool(event.mode_asks)):
            self._answer_runtime(event.approval_id, True, None)
        else:
            self._request_approval(event.approval_id, call, by_runtime=True)
            self._progress.calls_expected = 0  # the runtime is blocked, so the step's other calls may never come

    def _answer_runtime(self, approval_id: str, approved: bool, reason: str | None) -> None:
        self.effects.append(ApprovalAnswer(approval_id=approval_id, approved=approved, reason=reason))

    def _take_request_details(self, call: ToolCallPart, event: events.ApprovalRequest) -> None:
        self._update_input(call, event.input)
        if event.provider_metadata:
            call.provider_metadata = merge_metadata(call.provider_metadata or {}, event.provider_metadata)

    def _update_input(self, call: ToolCallPart, text: str | None) -> None:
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
        self._approvals[approval_id] = PendingApproval(
            approval_id=approval_id,
            tool_call_id=call.tool_call_id,
            tool_name=call.tool_name,
            input=codec.mend(event.input) if event else codec.dumps_text(call.input),
            kind="builtin" if by_runtime else "custom",
            provider_executed=by_runtime,
            native_name=event.native_name if event else None,
        )
        self._emit(ApprovalRequestPart(approval_id, copy_call(call)))

    def on_result(self, event: events.ToolResult) -> None:
        """Show a result, unless the host has shown it already. A final one closes its call."""
        call_id = event.tool_call_id
        if call_id not in self._open and call_id in self._progress.settled:
            return
        call = self._open.get(call_id)
        if call is None:
            call = ToolCallPart(call_id, event.tool_name, dynamic=event.dynamic)
        self._update_input(call, event.input)
        if event.preliminary:
            self._emit(outcome_part(call, event.result, False, event.provider_metadata, preliminary=True))
            return
        pending = self._results.get(call_id)
        host_result = pending.completed_result if pending else None
        failed = bool(event.is_error or (host_result and host_result.is_error))
        self._close(call_id)
        self._emit(outcome_part(call, event.result, failed, event.provider_metadata))

    def end_step(self) -> None:
        """Report the host results that the runtime took without repeating them (BR-49)."""
        self._progress.calls_seen = self._progress.calls_expected = 0
        for call_id, pending in list(self._results.items()):
            if done := pending.completed_result:
                self._emit(outcome_part(self._open[call_id], done.output, bool(done.is_error)))
                self._progress.settled.add(call_id)
                self._close(call_id)

    def start_over(self) -> None:
        """A turn that is run again may use the same ids for other calls. Only the host's results stay valid."""
        self._progress.settled.clear()
        for call_id in self._open.keys() - self._results.keys():
            self._close(call_id)

    def _close(self, call_id: str) -> None:
        for table in (self._open, self._events, self._results, self._for_caller):
            table.pop(call_id, None)
        self._approvals = {key: each for key, each in self._approvals.items() if each.tool_call_id != call_id}

    # What the host says

    def on_tool_yield(self, call_id: str, value: Any) -> None:
        """Show a value of a generator tool as a preliminary result."""
        if call := self._open.get(call_id):
            self._emit(outcome_part(call, value, False, preliminary=True))

    def on_tool_done(self, call_id: str, result: CompletedResult) -> None:
        """Have a host tool's result sent, unless the turn no longer waits for it."""
        if pending := self._results.get(call_id):
            self._complete(pending, result)

    def check_answers(self, answers: Sequence[Answer]) -> list[Answer]:
        """Return the answers as they will be sent. Raises, with nothing changed, if the turn cannot go on with them."""
        check = AnswerCheck(self._toolbox, self._open, self._approvals, self._for_caller)
        return check.checked(answers, caller_knows=self._progress.caller_knows)

    def answer(self, answers: Sequence[Answer]) -> None:
        """Apply checked answers, approvals first. One that matches nothing pending is ignored."""
        self._progress.caller_knows = False
        for answer in answers:
            if isinstance(answer, ApprovalAnswer) and answer.approval_id in self._approvals:
                self._apply_approval(self._approvals.pop(answer.approval_id), answer)
        for answer in answers:
            if isinstance(answer, ToolAnswer) and answer.tool_call_id in self._for_caller:
                self._progress.settled.add(answer.tool_call_id)
                result = CompletedResult(
                    output=answer.output, is_error=True if answer.is_error else None, tool_result=answer.part
                )
                self._complete(self._for_caller.pop(answer.tool_call_id), result)

    def _apply_approval(self, approval: PendingApproval, answer: ApprovalAnswer) -> None:
        call = copy_call(self._open[approval.tool_call_id])
        self._progress.settled.add(approval.approval_id)
        self._emit(
            ApprovalResponsePart(answer.approval_id, call, answer.approved, answer.reason, approval.provider_executed)
        )
        policy = self._toolbox.policy.approvals.get(call.tool_name)
        if policy and policy.type == "denied":  # the agent that resumed the turn is stricter than the one that asked
            answer = ApprovalAnswer(approval_id=answer.approval_id, approved=False, reason=policy.reason)
        if approval.kind == "builtin":
            self.effects.append(answer)
            return
        self._progress.settled.add(call.tool_call_id)
        pending = self._expect_result(call, approval.input)
        if answer.approved:
            self._run_or_ask(pending)
        else:
            self._complete(pending, CompletedResult(output=denial(answer.reason)))

    def _expect_result(self, call: ToolCallPart, text: str) -> PendingResult:
        pending = PendingResult(
            tool_call_id=call.tool_call_id,
            tool_name=call.tool_name,
            input=text,
            provider_options=call.provider_metadata,
        )
        self._results[call.tool_call_id] = pending
        return pending

    def _run_or_ask(self, pending: PendingResult, validated_input: object = None) -> None:
        tool = self._toolbox.active.get(pending.tool_name)
        if tool and tool.execute:
            self.effects.append(RunTool(tool, copy_call(self._open[pending.tool_call_id]), validated_input))
        else:
            self._for_caller[pending.tool_call_id] = pending

    def _complete(self, pending: PendingResult, result: CompletedResult) -> None:
        pending.completed_result = result
        self.effects.append(SubmitResult(pending.tool_call_id, result))
