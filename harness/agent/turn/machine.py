"""Turns a runtime's events into parts and effects, with no I/O.

All that it remembers is in a `Progress` and in the pending lists of `ToolCalls`, so a turn can be saved after any event
and restored in another process without a trace in the stream.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from harness import errors
from harness._util import codec
from harness._util.json_values import JsonObject
from harness.agent import parts
from harness.agent.answers import Answer
from harness.agent.ids import escape_id, random_id
from harness.agent.serialization import mend_strings
from harness.agent.states import ContinueState, Progress
from harness.agent.tools.toolbox import Toolbox
from harness.agent.turn import notes
from harness.agent.turn.noted_calls import NotedCalls
from harness.agent.turn.paths import shorten_path
from harness.agent.usage import Usage
from harness.protocol import events

_MAX_READY_PARTS = 10_000
_MAX_UNREAD_TEXT_BYTES = 256 * 1024
_MAX_UNREAD_CONTENT = 100
_REPLACEMENT = "\ufffd"
# The errors that keep their type in a saved state, as a caller may recover from them. Others become a `TurnError`.
_SAVED_ERRORS: dict[str | None, type[Exception]] = {
    kind.__name__: kind
    for kind in (errors.TurnLostError, errors.BridgeError, errors.SandboxError, errors.SessionStateError)
}


class TurnMachine:
    """The content of one turn: a new one, or the one in `saved`.

    Attributes:
        calls: The turn's tool calls.
        ready_parts: The parts that are made and not yet taken.
        cursor: The `seq` of the last event that was fed.
    """

    def __init__(self, toolbox: Toolbox, work_dir: str, saved: ContinueState | None = None) -> None:
        self._progress = _initial_progress(saved)
        self._work_dir = work_dir
        self._high_surrogates = self._progress.halves
        # The adjacent deltas that were taken last, in UTF-8. They become one `TextPart` of the step's content.
        self._text_run = bytearray()
        self._text_run_type: Literal["text", "reasoning"] = "text"
        self.ready_parts = self._progress.parts
        self.cursor = 0
        # The number of the last note to replay, and the highest number that the log has or will have.
        self._replay_end: int | None = None
        self._top_note = 0
        self.calls = NotedCalls(toolbox, work_dir, self._progress, self._emit)
        if saved:
            self.calls.restore(saved)
            self._restore_error_type()

    @property
    def should_pause(self) -> bool:
        """Whether the caller must answer, and the step's other calls have all come (BR-53)."""
        if self.calls.is_replaying or self.calls.has_undecided:
            return False
        return self.calls.needs_answers and self._progress.calls_seen >= self._progress.calls_expected

    @property
    def has_open_step(self) -> bool:
        """Whether a `start-step` part has been made, and no `finish-step` part for it."""
        return self._progress.step_open

    @property
    def needs_finish_step(self) -> bool:
        """Whether the runtime has sent content since its last `finish-step`."""
        return self._progress.needs_finish_step

    @property
    def has_ended(self) -> bool:
        """Whether the last part has been made."""
        return self._progress.ended

    @property
    def model_id(self) -> str | None:
        """The model that the runtime reported."""
        return self._progress.model_id

    @property
    def run_id(self) -> str | None:
        """Tells this run of the turn from a rerun. A state that the AI SDK saved has none."""
        return self._progress.run_id

    @property
    def turn_id(self) -> str | None:
        """The turn's id in the runtime's log, once its first note has been fed."""
        return self._progress.turn_id

    @property
    def last_note(self) -> int:
        """The number of the latest note that was made or replayed."""
        return self._progress.last_note

    @property
    def output_text(self) -> str:
        """The text that `take_step_content` kept."""
        return self._progress.output_text

    @property
    def unreported_warnings(self) -> list[JsonObject]:
        """The warnings that the next `start-step` part would carry."""
        return self._progress.warnings

    def configure(self, toolbox: Toolbox, *, raw_events: bool) -> None:
        """Apply the settings of a new turn, which are known only once `prepare_call` has run."""
        self.calls.use_toolbox(toolbox)
        self._progress.raw_events = raw_events

    def snapshot(self) -> Progress:
        """Return the progress to save, to whose parts a host tool that is still running cannot add."""
        self._end_text_run()
        return replace(self._progress, parts=self.ready_parts.copy())

    # Notes

    def replay_notes(self, last: int, *, is_ahead: bool) -> None:
        """Decide nothing until the note numbered `last`, if that is yet to be received and was not made here."""
        self._top_note = last
        if is_ahead and last > self._progress.last_note:
            self._replay_end = last
            self.calls.begin_replay()

    def number_note(self) -> int:
        """Return the number for a new note. One that is made during a replay is replayed too, when it comes back."""
        self._top_note = max(self._top_note, self._progress.last_note) + 1
        if self.calls.is_replaying:
            self._replay_end = self._top_note
        else:
            self._progress.last_note = self._top_note
        return self._top_note

    def _feed_note(self, event: events.HostNote) -> None:
        progress = self._progress
        if not event.number:
            progress.run_id = progress.turn_id = codec.mend(str(event.note.get("id")))
        if not self.calls.is_replaying or event.number <= progress.last_note:
            return
        progress.last_note = event.number
        note = notes.read_note(mend_strings(event.note))
        if isinstance(note, notes.Ended):
            self.end(_last_part_of(note))
        elif note.kind == "step-closed" and self.calls.needs_answers:
            self._close_waiting_step()
        else:
            self.calls.apply(note, event.number)
        if self._replay_end and event.number >= self._replay_end:
            self._replay_end = None
            self.calls.end_replay()

    # Taking parts

    def take_part(self) -> parts.Part | None:
        """Take the next part, if one is ready, and add it to the open step's content."""
        if not self.ready_parts:
            return None
        part = self.ready_parts.popleft()
        if isinstance(part, parts.DeltaPart):
            run_type: Literal["text", "reasoning"] = "text" if part.type == "text-delta" else "reasoning"
            if run_type != self._text_run_type:
                self._end_text_run()
                self._text_run_type = run_type
            self._text_run += part.text.encode()
        elif isinstance(part, parts.Content) and not _is_preliminary(part):
            self._end_text_run()
            self._progress.content.append(part)
        return part

    def take_delta(self, event: events.Delta) -> parts.DeltaPart | None:
        """The hot path: `feed` and `take_part` in one, for a delta that follows a delta of its type."""
        self.cursor = event.seq or self.cursor
        block_id = event.id
        text = event.delta
        if not block_id.isascii():
            block_id = escape_id(block_id)
        if self._high_surrogates or not text.isascii():
            text = self._whole_characters(block_id, text)
            if not text:
                return None
        self._text_run += text.encode()
        return parts.DeltaPart(event.type, block_id, text, event.harness_metadata)

    def take_step_content(self, *, keep_text: bool) -> list[parts.Content]:
        """Take what has been gathered of a step. With `keep_text`, its text becomes `output_text`."""
        self._end_text_run()
        content = self._progress.content
        self._progress.content = []
        if keep_text:
            self._progress.output_text = parts.join_text(content, "text")
        return content

    def forget_long_step(self) -> None:
        """Drop what has been gathered of the open step if that is much, as no result will be made of it."""
        if len(self._text_run) > _MAX_UNREAD_TEXT_BYTES or len(self._progress.content) > _MAX_UNREAD_CONTENT:
            self._text_run.clear()
            self._progress.content.clear()

    def drop_excess_preliminary_result(self) -> None:
        """Bound what a generator tool adds while nobody reads. A later value takes the place of a dropped one."""
        if len(self.ready_parts) > _MAX_READY_PARTS and _is_preliminary(self.ready_parts[-1]):
            self.ready_parts.pop()

    def _end_text_run(self) -> None:
        if not self._text_run:
            return
        text = self._text_run.decode()
        self._text_run.clear()
        content = self._progress.content
        last = content[-1] if content else None
        if isinstance(last, parts.TextPart) and last.type == self._text_run_type:
            last.text += text  # the run began before the turn was saved
        else:
            content.append(parts.TextPart(self._text_run_type, text))

    # Making parts

    def feed(self, event: events.Event) -> None:
        """Make the parts and effects of one event. Raises `HarnessError` if the event fails the turn."""
        self.cursor = event.seq or self.cursor
        progress = self._progress
        _mend_fields(event)
        match event:
            case events.Delta():
                progress.needs_finish_step = True
                self._emit_delta(event)
            case events.BlockEdge(type="text-start" | "reasoning-start"):
                progress.blocks[event.id] = "text" if event.type == "text-start" else "reasoning"
                self._emit(parts.BlockPart(event.type, event.id, event.harness_metadata))
            case events.BlockEdge():
                self._end_block(event.id, event.type == "text-end", event.harness_metadata)
            case events.FinishStep():
                self.calls.end_step()
                progress.needs_finish_step = False
                reason = event.finish_reason
                usage = Usage.from_wire(event.usage)
                self._end_step(parts.FinishStepPart(reason.unified, reason.raw, usage, event.harness_metadata))
            case events.Finish():
                self._finish(event)
            case events.StreamStart():
                # Something is open only if this is a rerun, which an earlier session may have begun.
                self.end_blocks()
                self.calls.start_over()
                progress.run_id = progress.turn_id or random_id()
                progress.model_id = event.model_id
                progress.warnings += mend_strings(event.warnings or [])
            case events.ToolCall():
                progress.needs_finish_step = True
                self.calls.on_call(event)
            case events.ToolResult():
                if event.tool_call_id not in progress.settled:
                    progress.needs_finish_step = True
                self.calls.on_result(event)
            case events.ApprovalRequest():
                self.calls.on_approval_request(event)
            case events.ToolInputStart() | events.ToolInputDelta() | events.ToolInputEnd():
                if event.id not in progress.calls and event.id not in progress.settled:
                    self._emit_tool_input(event)
            case events.FileChange():
                change = {"event": event.event, "path": shorten_path(codec.mend(event.path), self._work_dir)}
                self._emit_as_tool_call("fileChange", event, change, change)
            case events.Compaction():
                output = event.model_dump(exclude_none=True, exclude={"type", "seq", "harness_metadata"})
                self._emit_as_tool_call("compaction", event, {}, mend_strings(output))
            case events.File():
                self._emit(parts.FilePart(event.media_type, event.data, event.type, event.harness_metadata))
            case events.Source():
                url, title, media_type = mend_strings([event.url, event.title, event.media_type])
                self._emit(parts.SourcePart(url, title, media_type, event.harness_metadata))
            # These four say something of the turn as a whole, so they open no step.
            case events.Plan():
                self.ready_parts.append(parts.PlanPart(mend_strings(event.entries)))
            case events.ContextUsage():
                self.ready_parts.append(parts.ContextUsagePart(event.used, event.size, event.cost))
            case events.Update():
                self.ready_parts.append(parts.UpdatePart(codec.mend(event.kind), mend_strings(event.fields)))
            case events.Raw() if progress.raw_events:
                self.ready_parts.append(parts.RawPart(mend_strings(event.raw_value)))
            case events.HostNote():
                self._feed_note(event)
            case events.Error():
                raise event.to_exception()

    def pause(self) -> None:
        """Close the step that waits for the caller. What the runtime sends later makes a step of its own (AX-04)."""
        if self._progress.step_open:
            self.calls.add_note(notes.Paused(kind="step-closed"))
            self._close_waiting_step()

    def _close_waiting_step(self) -> None:
        if self._progress.step_open:
            self._end_step(parts.FinishStepPart("tool-calls"))

    def answer(self, answers: Sequence[Answer]) -> None:
        """Apply the caller's answers, which `ToolCalls.check_answers` has passed."""
        if answers and self.should_pause:
            self.pause()  # the answers came before the pause was read, and the stream is the same either way
        if answers:
            self.calls.add_note(notes.Paused(kind="continued"))
        self.calls.answer(answers)

    def end(self, last_part: parts.FinishPart | parts.ErrorPart | parts.AbortPart) -> None:
        """Close the open blocks, add the last part, and forget what was pending."""
        self.end_blocks()
        self.ready_parts.append(last_part)
        self._progress.ended = True
        if isinstance(last_part, parts.ErrorPart):
            self._progress.error_name = type(last_part.error).__name__
        self.calls.clear_pending()

    def _restore_error_type(self) -> None:
        last = self.ready_parts[-1] if self.ready_parts else None
        if isinstance(last, parts.ErrorPart):
            error_type = _SAVED_ERRORS.get(self._progress.error_name, errors.TurnError)
            self.ready_parts[-1] = parts.ErrorPart(error_type(str(last.error)))

    def _finish(self, event: events.Finish) -> None:
        if self._progress.needs_finish_step:
            raise errors.ProtocolError("The runtime sent finish without a finish-step for its last step (BR-52)")
        self.calls.end_step()
        self.end_blocks()
        reason = event.finish_reason
        if self._progress.step_open:
            self._end_step(parts.FinishStepPart(reason.unified, reason.raw))
        self.end(
            parts.FinishPart(reason.unified, reason.raw, Usage.from_wire(event.total_usage), event.harness_metadata)
        )

    def _emit(self, part: parts.Part) -> None:
        """Add a part that belongs to a step, and start one if none is open."""
        if not self._progress.step_open:
            self.ready_parts.append(parts.StartStepPart(self._progress.warnings))
            self._progress.step_open = True
            self._progress.warnings = []
        self.ready_parts.append(part)

    def _emit_delta(self, event: events.Delta) -> None:
        text = event.delta
        if self._high_surrogates or not text.isascii():
            text = self._whole_characters(event.id, text)
            if not text:
                return
        self._emit(parts.DeltaPart(event.type, event.id, text, event.harness_metadata))

    def _end_step(self, part: parts.FinishStepPart) -> None:
        self._emit(part)
        self._progress.step_open = False

    def end_blocks(self) -> None:
        """End the blocks of text and reasoning that are open."""
        for block_id, kind in list(self._progress.blocks.items()):
            self._end_block(block_id, kind == "text", None)

    def _end_block(self, block_id: str, is_text: bool, metadata: events.Metadata | None) -> None:
        self._progress.blocks.pop(block_id, None)
        if self._high_surrogates.pop(block_id, None):
            self._emit(parts.DeltaPart("text-delta" if is_text else "reasoning-delta", block_id, _REPLACEMENT))
        self.ready_parts.append(parts.BlockPart("text-end" if is_text else "reasoning-end", block_id, metadata))

    def _whole_characters(self, block_id: str, text: str) -> str:
        """Keep a final high surrogate back until the block's next delta brings its partner."""
        if block_id in self._high_surrogates:
            text = chr(self._high_surrogates.pop(block_id)) + text
        text, high_surrogate = codec.split_open_pair(text)
        if high_surrogate:
            self._high_surrogates[block_id] = ord(high_surrogate)
        return text

    def _emit_tool_input(self, event: events.ToolInputStart | events.ToolInputDelta | events.ToolInputEnd) -> None:
        call_id = event.id
        metadata = event.provider_metadata
        saved_input = self._progress.inputs.pop(call_id, {})
        if unshown := saved_input.get("held"):
            self._emit(parts.ToolInputDeltaPart(call_id, unshown))
        if isinstance(event, events.ToolInputStart):
            title = mend_strings(event.title)
            self._emit(
                parts.ToolInputStartPart(
                    call_id, event.tool_name, event.provider_executed, event.dynamic, title, metadata
                )
            )
        elif isinstance(event, events.ToolInputDelta):
            if text := self._whole_characters(call_id, event.delta):
                self._emit(parts.ToolInputDeltaPart(call_id, text, metadata))
        else:
            if self._high_surrogates.pop(call_id, None):
                self._emit(parts.ToolInputDeltaPart(call_id, _REPLACEMENT))
            self._emit(parts.ToolInputEndPart(call_id, metadata))

    def _emit_as_tool_call(
        self, tool_name: str, event: events.FileChange | events.Compaction, input: JsonObject, output: JsonObject
    ) -> None:
        """Show something that the runtime did on its own as a tool call with its result."""
        self._progress.needs_finish_step = True
        turn_id = self._progress.turn_id
        # Whoever reads the log must come to the same id.
        suffix = f"{turn_id}{event.seq}" if turn_id and event.seq else random_id()
        fields: dict[str, Any] = {
            "tool_call_id": f"harness-{event.type}-{suffix}",
            "tool_name": tool_name,
            "input": input,
            "provider_executed": True,
            "dynamic": True,
            "provider_metadata": event.harness_metadata,
        }
        self._emit(parts.ToolCallPart(**fields))
        self._emit(parts.ToolResultPart(**fields, output=output))


def _last_part_of(note: notes.Ended) -> parts.ErrorPart | parts.AbortPart:
    if note.error_name is None:
        return parts.AbortPart(note.reason)
    return parts.ErrorPart(errors.TurnError(f"The turn failed with {note.error_name!r} in the process that ran it"))


def _initial_progress(saved: ContinueState | None) -> Progress:
    if saved is None:
        return Progress(run_id=random_id())
    if saved.progress is None:  # the AI SDK saved it, after it had told its caller what is pending
        return Progress(caller_knows=True)
    return saved.progress


def _is_preliminary(part: parts.Part | parts.Content) -> bool:
    return isinstance(part, parts.ToolResultPart) and bool(part.preliminary)


def _mend_fields(event: events.Event) -> None:
    """Leave no lone surrogate in the fields that a saved state may come to hold."""
    fields = vars(event)
    for name in ("id", "tool_call_id", "approval_id"):
        if name in fields and not fields[name].isascii():
            fields[name] = escape_id(fields[name])
    for name in ("tool_name", "native_name", "model_id", "harness_metadata", "provider_metadata"):
        if fields.get(name):
            fields[name] = mend_strings(fields[name])
