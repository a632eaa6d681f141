"""Telemetry that needs no collector: a file of JSON lines, and a tree for the terminal."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

from harness._util import codec
from harness._util.json_values import JsonObject, as_string
from harness.agent.ids import random_id
from harness.agent.parts import ToolCallPart, ToolErrorPart, ToolOutcome
from harness.agent.results import Result, Step
from harness.agent.telemetry.callbacks import CallInfo, Listener, StepInfo, Telemetry
from harness.agent.telemetry.diagnostics import Diagnostic
from harness.terminal import printable

Records = list[JsonObject]
RECORDS_VERSION = 1


class _Recorder(Listener):
    """Keeps the records of one call, and hands them over at its end."""

    def __init__(self, call: CallInfo, record_content: bool, on_done: Callable[[Records], None]) -> None:
        self.records: Records = []
        self._id = random_id()
        self._record_content = record_content
        self._on_done = on_done
        self.add(
            "turn-start",
            {"input": {"prompt": list(call.prompt), "instructions": call.instructions}},
            version=RECORDS_VERSION,
            operationId="ai.harness",
            provider=f"harness:{call.harness_id}",
            sessionId=call.session_id,
            modelId=call.model,
        )

    def add(self, kind: str, content: JsonObject | None = None, **fields: Any) -> None:
        record = {"ts": time.time_ns() // 1_000_000, "kind": kind, "callId": self._id, **fields}
        if content and self._record_content:
            record |= content
        self.records.append(record)

    def on_step_start(self, step: StepInfo) -> None:
        self.add("step-start", step=step.step_number)

    def on_tool_execution_start(self, call: ToolCallPart) -> None:
        self.add("tool-start", {"input": call.input}, toolName=call.tool_name, toolCallId=call.tool_call_id)

    def on_tool_execution_end(self, outcome: ToolOutcome) -> None:
        output = outcome.error if isinstance(outcome, ToolErrorPart) else outcome.output
        self.add("tool-end", {"output": output}, toolCallId=outcome.tool_call_id, isError=outcome.type == "tool-error")

    def on_step_end(self, step: Step) -> None:
        content = {"output": [part.to_wire() for part in step.content]} if self._record_content else None
        self.add("step-finish", content, step=step.step_number, usage=step.usage.to_wire())

    def on_end(self, result: Result) -> None:
        self.add("turn-finish", finishReason=result.finish_reason, usage=result.usage.to_wire())
        self._on_done(self.records)

    def on_error(self, error: BaseException) -> None:
        self.add("error", error={"name": type(error).__name__, "message": str(error)})
        self._on_done(self.records)


class FileReporter(Telemetry):
    """Telemetry that appends each call's records to a file of JSON lines, which only its owner can read.

    Args:
        directory: Where `events.jsonl` goes. It is made when there is something to write.
        fail_only: Writes only the calls that had an error, a failed tool or a diagnostic of level `error`.
        record_content: Adds prompts, replies and tool data, which can hold secrets.

    Attributes:
        path: The file.
    """

    def __init__(self, directory: str | Path, *, fail_only: bool = False, record_content: bool = False) -> None:
        self.path = Path(directory) / "events.jsonl"
        self._fail_only = fail_only
        self._record_content = record_content
        self._open: dict[str | None, _Recorder] = {}

    def listen(self, call: CallInfo) -> Listener:
        """Record `call`, and write its records when it ends."""

        def on_done(records: Records) -> None:
            if self._open.get(call.session_id) is recorder:
                del self._open[call.session_id]
            self._write(records)

        recorder = _Recorder(call, self._record_content, on_done)
        self._open[call.session_id] = recorder
        return recorder

    def on_diagnostic(self, diagnostic: Diagnostic) -> None:
        """Add `diagnostic` to the records of its session's call, or write it at once between calls."""
        if recorder := self._open.get(diagnostic.session_id):
            recorder.add("diagnostic", diagnostic=diagnostic.to_wire())
        else:
            self._write([{"ts": diagnostic.timestamp, "kind": "diagnostic", "diagnostic": diagnostic.to_wire()}])

    def _write(self, records: Records) -> None:
        if self._fail_only and not any(map(_is_failure, records)):
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(b"".join(codec.dumps(record) + b"\n" for record in records))


class TraceTreeReporter(Telemetry):
    """Telemetry that prints each call as a tree of steps and tools, with durations.

    Args:
        file: Where to print. By default, stderr.
    """

    def __init__(self, file: TextIO | None = None) -> None:
        self._file = file

    def listen(self, call: CallInfo) -> Listener:
        """Record `call`, and print its tree when it ends."""
        return _Recorder(call, record_content=False, on_done=self._print)

    def _print(self, records: Records) -> None:
        first, last = records[0], records[-1]
        step_ends = {record["step"]: record for record in records if record["kind"] == "step-finish"}
        tool_ends = {record["toolCallId"]: record for record in records if record["kind"] == "tool-end"}

        def line(depth: int, label: str, start: JsonObject, end: JsonObject) -> str:
            indent = "  " * depth
            milliseconds = end["ts"] - start["ts"]
            verdict = " failed" if _is_failure(end) else ""
            return f"{indent}{label} {milliseconds} ms{verdict}"

        lines = [line(0, f"ai.harness {first['provider']}", first, last)]
        for record in records:
            if record["kind"] == "step-start":
                lines.append(line(1, f"step {record['step']}", record, step_ends.get(record["step"], last)))
            elif record["kind"] == "tool-start":
                lines.append(line(2, f"tool {record['toolName']}", record, tool_ends.get(record["toolCallId"], last)))
        print(printable("\n".join(lines)), file=self._file or sys.stderr)


def _is_failure(record: JsonObject) -> bool:
    if record["kind"] == "diagnostic":
        return as_string(record, "diagnostic", "level") == "error"
    return record["kind"] == "error" or bool(record.get("isError"))
