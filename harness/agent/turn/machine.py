"""The state machine of a turn: events in, parts and effects out, and no I/O.

All that it remembers is in `progress` and the pending lists, so a turn can be saved after any event and restored in
another process without a trace in the stream.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from harness import errors
from harness._util import codec
from harness.agent import parts
from harness.agent.answers import Answer
from harness.agent.ids import escape_id
from harness.agent.serialising import mend_strings, random_id
from harness.agent.states import ContinueState, Progress
from harness.agent.tools.toolbox import Toolbox
from harness.agent.turn.calls import ToolCalls
from harness.agent.turn.paths import shorten_path
from harness.agent.usage import Usage
from harness.protocol import events

_REPLACEMENT = "\ufffd"
# What a caller recovers from in a way of its own. Any other error comes out of a saved state as a `TurnError`.
_SAVED_ERRORS: dict[str | None, type[Exception]] = {
    kind.__name__: kind
    for kind in (errors.TurnLostError, errors.BridgeError, errors.SandboxError, errors.SessionStateError)
}


class TurnMachine:
    def __init__(self, toolbox: Toolbox, work_dir: str, saved: ContinueState | None = None) -> None:
        self.progress = (saved.progress or Progress(caller_knows=True)) if saved else Progress(run_id=random_id())
        self.parts = self.progress.parts
        self.cursor = 0
        """The `seq` of the last event that was fed."""
        self._halves = self.progress.halves
        self._work_dir = work_dir
        self.calls = ToolCalls(toolbox, work_dir, self.progress, self._emit)
        if saved:
            self.calls.restore(saved)
        if self.parts and isinstance(last := self.parts[-1], parts.ErrorPart):
            last.error = _SAVED_ERRORS.get(self.progress.error_name, errors.TurnError)(str(last.error))

    @property
    def should_pause(self) -> bool:
        """Whether the caller must answer, and the step's other calls have all come (BR-53)."""
        return self.calls.waiting and self.progress.calls_seen >= self.progress.calls_expected

    def delta(self, event: events.Delta) -> parts.DeltaPart | None:
        """The hot path: a delta's part, which the caller may deliver itself if the part before it was a delta."""
        self.cursor = event.seq or self.cursor
        text = event.delta
        block = event.id if event.id.isascii() else escape_id(event.id)
        if (self._halves or not text.isascii()) and not (text := self._whole_characters(block, text)):
            return None
        return parts.DeltaPart(event.type, block, text, event.harness_metadata)

    def feed(self, event: events.Event) -> None:
        """Raises `HarnessError` if the event fails the turn."""
        self.cursor = event.seq or self.cursor
        progress = self.progress
        _mend_fields(event)
        match event:
            case events.Delta():
                progress.needs_finish_step = True
                if part := self.delta(event):
                    self._emit(part)
            case events.BlockEdge(type="text-start" | "reasoning-start"):
                progress.blocks[event.id] = "text" if event.type == "text-start" else "reasoning"
                self._emit(parts.BlockPart(event.type, event.id, event.harness_metadata))
            case events.BlockEdge():
                self._end_block(event.id, event.type == "text-end", event.harness_metadata)
            case events.FinishStep():
                self.calls.end_step()
                progress.needs_finish_step = False
                reason, usage = event.finish_reason, Usage.from_wire(event.usage)
                self._end_step(parts.FinishStepPart(reason.unified, reason.raw, usage, event.harness_metadata))
            case events.Finish():
                self._finish(event)
            case events.StreamStart():
                # Something is open only if this is a rerun, which an earlier handle may have begun.
                self._end_blocks()
                self.calls.start_over()
                progress.run_id = random_id()
                progress.model_id = event.model_id
                progress.warnings += mend_strings(event.warnings or [])
            case events.ToolCall():
                progress.needs_finish_step = True
                self.calls.called(event)
            case events.ToolResult():
                progress.needs_finish_step |= event.tool_call_id not in progress.settled
                self.calls.returned(event)
            case events.ApprovalRequest():
                self.calls.approval_requested(event)
            case events.ToolInputStart() | events.ToolInputDelta() | events.ToolInputEnd():
                if event.id not in progress.calls and event.id not in progress.settled:
                    self._stream_input(event)
            case events.FileChange():
                change = {"event": event.event, "path": shorten_path(codec.mend(event.path), self._work_dir)}
                self._emit_pair("fileChange", "file-change", change, change, event.harness_metadata)
            case events.Compaction():
                output = event.model_dump(exclude_none=True, exclude={"type", "seq", "harness_metadata"})
                self._emit_pair("compaction", "compaction", {}, mend_strings(output), event.harness_metadata)
            case events.File():
                self._emit(parts.FilePart(event.media_type, event.data, event.type, event.harness_metadata))
            case events.Source():
                url, title, media_type = mend_strings([event.url, event.title, event.media_type])
                self._emit(parts.SourcePart(url, title, media_type, event.harness_metadata))
            # These four say something of the turn as a whole, so they open no step.
            case events.Plan():
                self.parts.append(parts.PlanPart(mend_strings(event.entries)))
            case events.ContextUsage():
                self.parts.append(parts.ContextUsagePart(event.used, event.size, event.cost))
            case events.Update():
                self.parts.append(parts.UpdatePart(codec.mend(event.kind), mend_strings(event.fields)))
            case events.Raw() if progress.raw_events:
                self.parts.append(parts.RawPart(mend_strings(event.raw_value)))
            case events.Error():
                raise event.to_exception()

    def snapshot(self) -> Progress:
        """A copy that a host tool which is still running cannot add to."""
        return replace(self.progress, parts=self.parts.copy())

    def pause(self) -> None:
        """Close the step that waits for the caller. What the runtime sends later makes a step of its own (AX-04)."""
        if self.progress.step_open:
            self._end_step(parts.FinishStepPart("tool-calls"))

    def answer(self, answers: Sequence[Answer]) -> None:
        if answers and self.should_pause:
            self.pause()  # the answers came before the pause was read, and the stream is the same either way
        self.calls.answer(answers)

    def end(self, last: parts.FinishPart | parts.ErrorPart | parts.AbortPart) -> None:
        self._end_blocks()
        self.parts.append(last)
        self.progress.ended = True
        self.progress.error_name = type(last.error).__name__ if isinstance(last, parts.ErrorPart) else None
        for pending in (self.calls.approvals, self.calls.results, self.calls.asked, self.calls.effects):
            pending.clear()

    def _finish(self, event: events.Finish) -> None:
        if self.progress.needs_finish_step:
            raise errors.ProtocolError("The runtime sent finish without a finish-step for its last step (BR-52)")
        self.calls.end_step()
        self._end_blocks()
        reason, usage = event.finish_reason, Usage.from_wire(event.total_usage)
        if self.progress.step_open:
            self._end_step(parts.FinishStepPart(reason.unified, reason.raw))
        self.end(parts.FinishPart(reason.unified, reason.raw, usage, event.harness_metadata))

    def _emit(self, part: parts.Part) -> None:
        if not self.progress.step_open:
            self.parts.append(parts.StartStepPart(self.progress.warnings))
            self.progress.step_open, self.progress.warnings = True, []
        self.parts.append(part)

    def _end_step(self, part: parts.FinishStepPart) -> None:
        self._emit(part)
        self.progress.step_open = False

    def _end_blocks(self) -> None:
        for block, kind in list(self.progress.blocks.items()):
            self._end_block(block, kind == "text", None)

    def _end_block(self, block: str, is_text: bool, metadata: events.Metadata | None) -> None:
        self.progress.blocks.pop(block, None)
        if self._halves.pop(block, None):
            self._emit(parts.DeltaPart("text-delta" if is_text else "reasoning-delta", block, _REPLACEMENT))
        self.parts.append(parts.BlockPart("text-end" if is_text else "reasoning-end", block, metadata))

    def _whole_characters(self, block: str, text: str) -> str:
        if block in self._halves:
            text = chr(self._halves.pop(block)) + text
        text, half = codec.split_open_pair(text)
        if half:
            self._halves[block] = ord(half)
        return text

    def _stream_input(self, event: events.ToolInputStart | events.ToolInputDelta | events.ToolInputEnd) -> None:
        call_id, metadata = event.id, event.provider_metadata
        if held := self.progress.inputs.pop(call_id, {}).get("held"):
            self._emit(parts.ToolInputDeltaPart(call_id, held))
        if isinstance(event, events.ToolInputStart):
            details = (event.provider_executed, event.dynamic, event.title and codec.mend(event.title), metadata)
            self._emit(parts.ToolInputStartPart(call_id, event.tool_name, *details))
        elif isinstance(event, events.ToolInputDelta):
            if text := self._whole_characters(call_id, event.delta):
                self._emit(parts.ToolInputDeltaPart(call_id, text, metadata))
        else:
            if self._halves.pop(call_id, None):
                self._emit(parts.ToolInputDeltaPart(call_id, _REPLACEMENT))
            self._emit(parts.ToolInputEndPart(call_id, metadata))

    def _emit_pair(self, name: str, label: str, given: Any, output: Any, metadata: events.Metadata | None) -> None:
        """Show something that the runtime did on its own as a tool call with its result."""
        self.progress.needs_finish_step = True
        shared = (f"harness-{label}-{random_id()}", name, given, True, True, metadata)
        self._emit(parts.ToolCallPart(*shared))
        self._emit(parts.ToolResultPart(*shared, output))


def _mend_fields(event: events.Event) -> None:
    """Leave no half character in what a state may come to hold."""
    fields = vars(event)
    for name in fields.keys() & {"id", "tool_call_id", "approval_id"}:
        fields[name] = escape_id(fields[name])
    for name in fields.keys() & {"tool_name", "native_name", "model_id", "harness_metadata", "provider_metadata"}:
        fields[name] = mend_strings(fields[name])
