"""Gathers the steps of one call, and makes its result."""

from functools import partial
from typing import Any

from harness._util.json_values import JsonObject
from harness.agent import parts
from harness.agent.output import Output
from harness.agent.results import Result, Step
from harness.agent.turn.driver import TurnDriver
from harness.agent.usage import Usage


class StepCollector:
    """The steps that end during one call. The turn keeps an open step's content, so a later call gets it whole."""

    def __init__(self, turn: TurnDriver, output: Output[Any] | None, *, keeps_all: bool = True) -> None:
        self._keeps_all = keeps_all
        self.steps: list[Step] = []
        self._turn = turn
        self._output = output
        self._warnings: list[JsonObject] = []
        self._step_warnings: list[JsonObject] = []

    def start_step(self, part: parts.StartStepPart) -> None:
        """Note the warnings that a step starts with."""
        self._step_warnings = part.warnings
        self._warnings += part.warnings

    def end_step(self, part: parts.FinishStepPart) -> None:
        """Take the open step's content from the turn, and add it to `steps`."""
        step = Step(
            step_number=len(self.steps),
            content=self._turn.take_step_content(),
            finish_reason=part.finish_reason,
            raw_finish_reason=part.raw_finish_reason,
            usage=part.usage,
            provider_metadata=part.provider_metadata,
            warnings=self._step_warnings,
            provider=f"harness:{self._turn.harness_id}",
            model_id=self._turn.model_id,
        )
        if not self._keeps_all:
            self.steps.clear()
        self.steps.append(step)
        self._step_warnings = []

    def early_finish(self) -> parts.FinishPart:
        """Make the last part of a call that ends before its turn does."""
        usage = sum((step.usage for step in self.steps), Usage())
        if not self.steps:
            return parts.FinishPart("tool-calls" if self._turn.needs_answers else "other", None, usage)
        last = self.steps[-1]
        return parts.FinishPart(last.finish_reason, last.raw_finish_reason, usage, last.provider_metadata)

    def result(self, finish: parts.FinishPart, *, finished: bool) -> Result:
        """Make the call's result. `finished` says whether the turn is over too."""
        content: list[parts.Content] = []
        for step in self.steps:
            content += step.content
        warnings = list(self._warnings)
        if finished:
            warnings += self._turn.unreported_warnings
        return Result(
            steps=self.steps,
            content=content,
            finish_reason=finish.finish_reason,
            raw_finish_reason=finish.raw_finish_reason,
            usage=finish.total_usage,
            provider_metadata=finish.provider_metadata,
            warnings=warnings,
            pending_approvals=self._turn.pending_approvals(),
            pending_tool_calls=self._turn.pending_calls(),
            finished=finished,
            read_output=partial(self._output.parse, self._turn.output_text) if self._output else None,
        )
