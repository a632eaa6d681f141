"""Adds one turn's notes to the runtime's log, if it keeps one."""

from collections.abc import Sequence

from harness.agent import parts
from harness.agent.answers import Answer, ApprovalAnswer
from harness.agent.states import CompletedResult
from harness.agent.turn import notes
from harness.agent.turn.machine import TurnMachine
from harness.errors import HarnessError
from harness.turn_log import TurnLog


class NoteWriter:
    """Numbers a host's notes, which follow those of all the hosts before it."""

    def __init__(self, log: TurnLog | None, machine: TurnMachine) -> None:
        self._log = log
        self._machine = machine

    def add(self, note: notes.TurnNote) -> int:
        """Add a note, without waiting, and return its number."""
        number = self._machine.number_note()
        if self._log:
            self._log.add_note(number, note.to_wire())
        return number

    def add_result(self, call_id: str, result: CompletedResult, *, whole: bool = False) -> bool:
        """Note a result before it is sent, and say whether that was done. A large one is left for `add_sent_result`."""
        if not (whole or notes.is_small(result.output)):
            return False
        self.add(notes.Completed(tool_call_id=call_id, result=result))
        return True

    def add_sent_result(self, call_id: str, result: CompletedResult) -> None:
        """Note that a result has been sent, without its output."""
        bare = CompletedResult(is_error=result.is_error, tool_result=None if result.tool_result is None else {})
        self.add(notes.Completed(tool_call_id=call_id, result=bare))

    def add_answers(self, answers: Sequence[Answer]) -> None:
        """Log the answers that are given during a replay, which then comes to them as to those of any host."""
        if not answers:
            return
        self.add(notes.Paused(kind="step-closed"))
        self.add(notes.Paused(kind="continued"))
        for answer in sorted(answers, key=lambda answer: not isinstance(answer, ApprovalAnswer)):
            if isinstance(answer, ApprovalAnswer):
                note = notes.Responded(approval_id=answer.approval_id, approved=answer.approved, reason=answer.reason)
                self._machine.calls.expect_answer(answer, self.add(note))
            else:
                result = CompletedResult(
                    output=answer.output, is_error=answer.is_error or None, tool_result=answer.part
                )
                self.add_result(answer.tool_call_id, result, whole=True)

    def add_end(self, last_part: parts.ErrorPart | parts.AbortPart) -> None:
        """Note that the host has ended the turn."""
        if isinstance(last_part, parts.ErrorPart):
            self.add(notes.Ended(error_name=type(last_part.error).__name__))
        else:
            self.add(notes.Ended(reason=last_part.reason))

    async def find_others(self) -> None:
        """After taking a turn up, have the machine replay the notes that it has not seen."""
        status = await self._log.status() if self._log else None
        if status and status.turn_id:
            assert self._log
            is_ahead = status.last_note_seq > (self._machine.cursor or self._log.cursor)
            self._machine.replay_notes(status.last_note, is_ahead=is_ahead)

    async def confirm(self, number: int) -> bool:
        """Whether the log has the note of that number, so that no other host will do what it says."""
        try:
            status = await self._log.status() if self._log else None
        except HarnessError:
            return False
        return not status or not status.turn_id or status.last_note >= number
