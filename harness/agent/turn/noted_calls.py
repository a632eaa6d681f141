"""A turn's tool calls, with the host's notes: it makes them for what it decides, and replays those of other hosts.

While it replays, it decides nothing. A host call or an approval request is then kept as undecided until a note says
what became of it. What is still undecided when the notes run out, no host has acted on, and is fed again.
"""

from collections.abc import Callable
from typing import Any

from typing_extensions import override

from harness._util import codec
from harness.agent.answers import ApprovalAnswer
from harness.agent.parts import ApprovalRequestPart, ApprovalResponsePart, Part, ToolCallPart
from harness.agent.states import PendingResult, Progress
from harness.agent.tools.toolbox import Toolbox
from harness.agent.turn import notes
from harness.agent.turn.calls import SubmitResult, ToolCalls
from harness.protocol import events

MAX_YIELD_NOTES = 10_000


class NotedCalls(ToolCalls):
    """`ToolCalls` that keep and read notes.

    Attributes:
        is_replaying: Whether the log has notes to come that this host did not make.
        new_notes: What the driver has yet to add to the log, before it runs the effects.
    """

    def __init__(self, toolbox: Toolbox, work_dir: str, progress: Progress, emit: Callable[[Part], None]) -> None:
        super().__init__(toolbox, work_dir, progress, self._show_and_note)
        self.is_replaying = False
        self.new_notes: list[notes.TurnNote] = []
        self._show = emit
        self._undecided = progress.undecided
        self._applied: notes.TurnNote | None = None
        self._yield_notes = 0
        # The calls whose tools some host has begun to run, and has not been heard of since.
        self._running: set[str] = set()
        # What this host's caller has answered, by note and request. Only these can make a tool run: the sandbox could
        # forge a note, and another host may have answered first.
        self._own_answers: dict[tuple[int, str], ApprovalAnswer] = {}

    @property
    def has_undecided(self) -> bool:
        """Whether a host call or an approval request has come, and no host has acted on it."""
        return bool(self._undecided)

    @property
    def needs_host(self) -> bool:
        """Whether the turn cannot go on until a host decides on a call, or finishes a tool."""
        return bool(self._undecided or self._running & self._for_caller.keys())

    def calls_left_to_caller(self) -> list[ToolCallPart]:
        """Return `pending_calls` without those whose tools another host is running."""
        return [call for call in self.pending_calls() if call.tool_call_id not in self._running]

    def pending_ids(self) -> set[str]:
        """Return the ids of the approvals and calls that wait for the caller."""
        return {*self._approvals, *self._for_caller}

    def begin_replay(self) -> None:
        """Decide nothing until `end_replay`."""
        self.is_replaying = True
        for key, frame in list(self._undecided.items()):
            if frame.get("type") == "tool-call" and key not in self._open:  # it was saved after `next_undecided`
                self.on_call(events.ToolCall.model_validate(frame))

    def end_replay(self) -> None:
        """Take charge. What was decided may never have reached the runtime, which takes a repeat without harm."""
        self.is_replaying = False
        resent = {effect.tool_call_id for effect in self.effects if isinstance(effect, SubmitResult)}
        for call_id, pending in self._results.items():
            if pending.completed_result and call_id not in resent:
                self.effects.append(SubmitResult(call_id, pending.completed_result))

    def expect_answer(self, answer: ApprovalAnswer, number: int) -> None:
        """Keep an answer that is given during a replay, until its note comes back under that number."""
        self._own_answers[number, answer.approval_id] = answer

    def next_undecided(self) -> events.Event:
        """Return the oldest undecided event, to be fed again."""
        key, frame = next(iter(self._undecided.items()))
        event = events.parse_event(codec.dumps(frame))
        if isinstance(event, events.ToolCall) and key in self._open:
            del self._open[key]
            self._progress.calls_seen = max(self._progress.calls_seen - 1, 0)
        return event

    def add_note(self, note: notes.TurnNote) -> None:
        """Add to `new_notes`."""
        self.new_notes.append(note)

    def take_notes(self) -> list[notes.TurnNote]:
        """Return `new_notes`, and start a new list."""
        taken, self.new_notes = self.new_notes, []
        return taken

    # Deciding, and noting that

    @override
    def on_call(self, event: events.ToolCall) -> None:
        super().on_call(event)
        if not self.is_replaying:
            self._undecided.pop(event.tool_call_id, None)

    @override
    def _route(self, call: ToolCallPart, text: str, validated_input: object) -> None:
        if self.is_replaying:
            self._keep_undecided(call.tool_call_id, self._events[call.tool_call_id])
        else:
            super()._route(call, text, validated_input)

    @override
    def on_approval_request(self, event: events.ApprovalRequest) -> None:
        key = _request_key(event.approval_id)
        if not self.is_replaying:
            self._undecided.pop(key, None)
            super().on_approval_request(event)
        elif event.approval_id not in self._approvals and event.approval_id not in self._progress.settled:
            self._keep_undecided(key, event)

    @override
    def on_tool_yield(self, call_id: str, value: object) -> None:
        super().on_tool_yield(call_id, value)
        if call_id in self._open and self._yield_notes < MAX_YIELD_NOTES and notes.is_small(value):
            self._yield_notes += 1
            self.new_notes.append(notes.Yielded(tool_call_id=call_id, output=value))

    @override
    def _run_or_ask(self, pending: PendingResult, validated_input: object = None) -> None:
        super()._run_or_ask(pending, validated_input)
        if pending.tool_call_id in self._for_caller:
            self.new_notes.append(notes.Handled(kind="left-to-caller", tool_call_id=pending.tool_call_id))

    @override
    def _close(self, call_id: str) -> None:
        super()._close(call_id)
        self._running.discard(call_id)
        for key in [key for key, frame in self._undecided.items() if frame.get("toolCallId") == call_id]:
            del self._undecided[key]

    @override
    def clear_pending(self) -> None:
        super().clear_pending()
        self._undecided.clear()
        self.new_notes.clear()

    def _keep_undecided(self, key: str, event: events.Event) -> None:
        self._undecided[key] = event.model_dump(exclude_none=True, exclude={"seq"})

    def _show_and_note(self, part: Part) -> None:
        if type(part) is ToolCallPart and part.tool_call_id in self._undecided:
            return  # it was shown during the replay
        self._show(part)
        if self._applied:
            if type(part) is ApprovalRequestPart and type(self._applied) is notes.Asked:
                part.is_automatic = self._applied.is_automatic
            return
        if type(part) is ApprovalRequestPart:
            self.new_notes.append(
                notes.Asked(
                    approval_id=part.approval_id, tool_call_id=part.tool_call_id, is_automatic=part.is_automatic
                )
            )
        elif type(part) is ApprovalResponsePart:
            self.new_notes.append(notes.Responded(approval_id=part.approval_id, **_verdict_of(part)))

    # Replaying

    def apply(self, note: notes.TurnNote, number: int) -> None:
        """Show and remember what a host did. A note about a call that is not open is ignored."""
        self._applied = note
        try:
            match note:
                case notes.Asked():
                    self._apply_request(note)
                case notes.Responded():
                    self._apply_answer(note, number)
                case notes.Decided():
                    self._undecided.pop(_request_key(note.approval_id), None)
                case notes.Yielded():
                    super().on_tool_yield(note.tool_call_id, note.output)
                case notes.Handled() if pending := self._owed_result(note.tool_call_id):
                    self._for_caller[note.tool_call_id] = pending
                    if note.kind == "running":
                        self._running.add(note.tool_call_id)
                case notes.Completed() if pending := self._owed_result(note.tool_call_id):
                    self._for_caller.pop(note.tool_call_id, None)
                    pending.completed_result = note.result
                    if note.result.tool_result is not None:  # the caller gave it
                        self._progress.settled.add(note.tool_call_id)
                case notes.Paused(kind="continued"):
                    self._progress.caller_knows = False
        finally:
            self._applied = None

    def _owed_result(self, call_id: str) -> PendingResult | None:
        """The record of an open host call that has no result yet."""
        call = self._open.get(call_id)
        if not call or call.provider_executed:
            return None
        self._undecided.pop(call_id, None)
        event = self._events.get(call_id)
        text = codec.mend(event.input) if event else codec.dumps_text(call.input)
        pending = self._results.get(call_id) or self._expect_result(call, text)
        return None if pending.completed_result else pending

    def _apply_request(self, note: notes.Asked) -> None:
        call = self._open.get(note.tool_call_id)
        if not call or note.approval_id in self._approvals or note.tool_call_id in self._results:
            return
        frame = self._undecided.pop(_request_key(note.approval_id), None)
        if frame:
            self._take_request_details(call, events.ApprovalRequest.model_validate(frame))
            self._progress.calls_expected = 0
        else:
            self._undecided.pop(note.tool_call_id, None)
        self._request_approval(note.approval_id, call, by_runtime=bool(frame or call.provider_executed))

    def _apply_answer(self, note: notes.Responded, number: int) -> None:
        approval = self._approvals.pop(note.approval_id, None)
        if not approval:
            return
        own = self._own_answers.pop((number, note.approval_id), None)
        answer = own or ApprovalAnswer(approval_id=note.approval_id, **_verdict_of(note))
        if own or approval.kind == "builtin" or not answer.approved:
            self._apply_approval(approval, answer)
            return
        # The tool may have run. If the next notes do not say so, its outcome is unknown.
        call = self._open[approval.tool_call_id]
        self._progress.settled |= {approval.approval_id, call.tool_call_id}
        self._for_caller[call.tool_call_id] = self._expect_result(call, approval.input)
        self._running.add(call.tool_call_id)
        [shown] = [each for each in self.pending_calls() if each.tool_call_id == call.tool_call_id]
        self._show(ApprovalResponsePart(answer.approval_id, shown, True, answer.reason, approval.provider_executed))


def _request_key(approval_id: str) -> str:
    return f"approval {approval_id}"


def _verdict_of(answer: ApprovalResponsePart | notes.Responded) -> dict[str, Any]:
    return {"approved": answer.approved, "reason": answer.reason}
