"""OpenTelemetry spans for turns, steps and tools, named after its conventions for generative AI."""

from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import Span, StatusCode, TracerProvider

from harness._util.json_values import present
from harness.agent.parts import ToolCallPart, ToolErrorPart, ToolOutcome
from harness.agent.results import Result, Step
from harness.agent.serialization import as_text
from harness.agent.telemetry.callbacks import CallInfo, Listener, StepInfo, Telemetry
from harness.agent.telemetry.diagnostics import Diagnostic
from harness.errors import TurnAbortedError


class OpenTelemetry(Telemetry):
    """Telemetry that makes a span for each call, with spans for its steps and tools inside.

    Args:
        tracer_provider: Where the spans go. By default, OpenTelemetry's global provider.
        record_content: Adds prompts, replies, tool data and error messages, which can hold secrets.
    """

    def __init__(self, tracer_provider: TracerProvider | None = None, *, record_content: bool = False) -> None:
        self._tracer = trace.get_tracer("harness-kit", tracer_provider=tracer_provider)
        self._record_content = record_content
        self._turns: dict[str | None, Span] = {}

    def listen(self, call: CallInfo) -> Listener:
        """Start the span of `call`."""
        return _Spans(self._tracer, call, self._record_content, self._turns)

    def on_diagnostic(self, diagnostic: Diagnostic) -> None:
        """Add `diagnostic` as an event to its session's open span, if there is one."""
        if turn := self._turns.get(diagnostic.session_id):
            message = {"message": diagnostic.message} if self._record_content else {}
            turn.add_event("diagnostic", {"level": diagnostic.level, "subsystem": diagnostic.subsystem, **message})


class _Spans(Listener):
    """The spans of one call. Its outermost span is in `turns`, by session id, while it is open."""

    def __init__(
        self, tracer: trace.Tracer, call: CallInfo, record_content: bool, turns: dict[str | None, Span]
    ) -> None:
        self._tracer = tracer
        self._record_content = record_content
        self._turns = turns
        self._session = call.session_id
        self._step: Span | None = None
        self._tools: dict[str, Span] = {}
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": f"harness:{call.harness_id}",
            "gen_ai.conversation.id": call.session_id,
            "gen_ai.agent.id": call.agent_id,
            "gen_ai.request.model": call.model,
        }
        self._turn = self._start("ai.harness", None, attributes)
        turns[call.session_id] = self._turn
        self._content(self._turn, "ai.prompt", "\n\n".join(call.prompt))

    def on_step_start(self, step: StepInfo) -> None:
        attributes = {"ai.step.number": step.step_number, "gen_ai.response.model": step.model_id}
        self._step = self._start("ai.harness.step", self._turn, attributes)

    def on_tool_execution_start(self, call: ToolCallPart) -> None:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.tool_name,
            "gen_ai.tool.call.id": call.tool_call_id,
        }
        span = self._start(f"execute_tool {call.tool_name}", self._step or self._turn, attributes)
        self._tools[call.tool_call_id] = span
        self._content(span, "gen_ai.tool.call.arguments", call.input)
        if not call.provider_executed:
            # This is the tool's own task, so its spans nest here, and the context ends with the task.
            context.attach(trace.set_span_in_context(span))

    def on_tool_execution_end(self, outcome: ToolOutcome) -> None:
        if outcome.tool_call_id not in self._tools:  # it began before a pause
            self.on_tool_execution_start(ToolCallPart(outcome.tool_call_id, outcome.tool_name, outcome.input, True))
        span = self._tools.pop(outcome.tool_call_id)
        if isinstance(outcome, ToolErrorPart):
            span.set_status(StatusCode.ERROR)
            self._content(span, "gen_ai.tool.call.result", outcome.error)
        else:
            self._content(span, "gen_ai.tool.call.result", outcome.output)
        span.end()

    def on_step_end(self, step: Step) -> None:
        if not self._step:  # it began before a suspension
            self.on_step_start(StepInfo(step.step_number, step.model_id))
        if span := self._step:
            self._describe(span, step)
            span.end()
        self._step = None

    def on_end(self, result: Result) -> None:
        self._describe(self._turn, result)
        self._end()

    def on_error(self, error: BaseException) -> None:
        self._turn.set_attribute("error.type", type(error).__name__)
        if not isinstance(error, TurnAbortedError) or isinstance(error, TimeoutError):
            self._turn.set_status(StatusCode.ERROR, str(error) if self._record_content else None)
        self._end()

    def _start(self, name: str, parent: Span | None, attributes: dict[str, Any]) -> Span:
        within = trace.set_span_in_context(parent) if parent else None
        return self._tracer.start_span(name, within, attributes=present(**attributes))

    def _describe(self, span: Span, done: Step | Result) -> None:
        attributes = {
            "gen_ai.response.finish_reasons": [done.finish_reason],
            "gen_ai.usage.input_tokens": done.usage.input_tokens,
            "gen_ai.usage.output_tokens": done.usage.output_tokens,
        }
        span.set_attributes(present(**attributes))
        self._content(span, "ai.response.text", done.text)

    def _content(self, span: Span, name: str, value: object) -> None:
        if self._record_content:
            span.set_attribute(name, as_text(value))

    def _end(self) -> None:
        for span in (*self._tools.values(), self._step, self._turn):
            if span:
                span.end()
        if self._turns.get(self._session) is self._turn:
            del self._turns[self._session]
