"""Gathers the parts that a reader has taken into steps and a result."""

from functools import partial
from typing import Any, Literal

from harness.agent import parts
from harness.agent.output import Output
from harness.agent.results import Result, Step
from harness.agent.turn.machine import TurnMachine
from harness.agent.usage import Usage


class StepCollector:
    """The open step's content lives in the turn's progress, so a step that is cut ends up whole in the next slice."""

    def __init__(self, machine: TurnMachine, provider: str, output: Output[Any] | None) -> None:
        self.steps: list[Step] = []
        self.text = bytearray()
        """The current run of deltas, in UTF-8. The hot path appends to it directly."""
        self._text_kind: Literal["text", "reasoning"] = "text"
        self._machine, self._progress, self._provider = machine, machine.progress, provider
        self._output = output
        self._warnings: list[dict[str, Any]] = []
        self._step_warnings: list[dict[str, Any]] = []

    def add(self, part: parts.Part, model_id: str | None) -> None:
        if isinstance(part, parts.DeltaPart):
            kind: Literal["text", "reasoning"] = "text" if part.type == "text-delta" else "reasoning"
            if kind != self._text_kind:
                self._end_run()
                self._text_kind = kind
            self.text += part.text.encode()
        elif isinstance(part, parts.StartStepPart):
            self._step_warnings = part.warnings
            self._warnings += part.warnings
        elif isinstance(part, parts.FinishStepPart):
            self._end_step(part, model_id)
        elif isinstance(part, parts.Content) and not getattr(part, "preliminary", None):
            self._end_run()
            self._progress.content.append(part)

    def early_finish(self) -> parts.FinishPart:
        """The last part of a slice that ends before its turn does."""
        self._end_run()
        usage = sum((step.usage for step in self.steps), Usage())
        if not self.steps:
            return parts.FinishPart("tool-calls" if self._machine.calls.waiting else "other", None, usage)
        last = self.steps[-1]
        return parts.FinishPart(last.finish_reason, last.raw_finish_reason, usage, last.provider_metadata)

    def result(self, finish: parts.FinishPart, *, finished: bool) -> Result:
        return Result(
            steps=self.steps,
            content=[part for step in self.steps for part in step.content],
            finish_reason=finish.finish_reason,
            raw_finish_reason=finish.raw_finish_reason,
            usage=finish.total_usage,
            provider_metadata=finish.provider_metadata,
            warnings=self._warnings + (self._progress.warnings if finished else []),
            pending_approvals=self._machine.calls.pending_approvals(),
            pending_tool_calls=self._machine.calls.pending_calls(),
            finished=finished,
            read_output=partial(self._output.parse, self._progress.output_text) if self._output else None,
        )

    def _end_run(self) -> None:
        if not self.text:
            return
        content, text = self._progress.content, self.text.decode()
        self.text.clear()
        if content and isinstance(last := content[-1], parts.TextPart) and last.type == self._text_kind:
            last.text += text  # the run began in an earlier slice
        else:
            content.append(parts.TextPart(self._text_kind, text))

    def _end_step(self, part: parts.FinishStepPart, model_id: str | None) -> None:
        self._end_run()
        step = Step(
            step_number=len(self.steps),
            content=self._progress.content,
            finish_reason=part.finish_reason,
            raw_finish_reason=part.raw_finish_reason,
            usage=part.usage,
            provider_metadata=part.provider_metadata,
            warnings=self._step_warnings,
            provider=self._provider,
            model_id=model_id,
        )
        self.steps.append(step)
        if self._output:
            self._progress.output_text = step.text
        self._progress.content, self._step_warnings = [], []
