"""What a runtime says about itself, and who hears it."""

import logging
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from harness._util import codec
from harness._util.json_values import JsonObject
from harness._util.models import validating
from harness._util.user_functions import call_back_now
from harness.agent.serialization import WireDataclass
from harness.protocol.events import DebugEvent, SandboxLog
from harness.protocol.settings import DebugSettings, Level
from harness.terminal import printable

logger = logging.getLogger("harness.agent")


@dataclass(slots=True, kw_only=True)
class Diagnostic(WireDataclass):
    """A debug event of a runtime or a line of its output, as `on_log` gets it.

    Attributes:
        level: How serious it is. A line is `warn` on stderr and `info` on stdout.
        message: Its text, which may hold anything. Pass it through `harness.terminal.printable` before printing it.
        subsystem: The dotted name of what it comes from.
        kind: `event`, or `log` for a line of output.
        source: The process that wrote the line.
        stream: Where it wrote the line.
        attrs: An event's details.
        error: An event's error, with its `name` and `message`.
        session_id: The session that it belongs to.
        timestamp: When it was received, in milliseconds since the epoch.
    """

    level: Level
    message: str
    subsystem: str
    kind: Literal["event", "log"]
    source: str | None = None
    stream: Literal["stdout", "stderr"] | None = None
    attrs: JsonObject | None = None
    error: JsonObject | None = None
    session_id: str | None = None
    timestamp: int


Sink = Callable[[Diagnostic], object]


def resolve(given: DebugSettings, on_log: Sink | None) -> tuple[DebugSettings | None, list[Sink]]:
    """What to ask of the runtime, and who gets the answers. `on_log` alone is enough to ask (AX-06)."""
    from_environment = os.environ.get("HARNESS_DEBUG", "").lower() in ("1", "true", "yes", "on")
    printing = from_environment if given.enabled is None else given.enabled
    sinks: list[Sink] = []
    if printing:
        sinks.append(_to_stderr)
    if on_log:
        sinks.append(partial(call_back_now, on_log))
    if not sinks:
        return None, []
    names = os.environ.get("HARNESS_DEBUG_SUBSYSTEMS", "").split(",")
    subsystems = [name.strip() for name in names if name.strip()]
    defaults = {"level": os.environ.get("HARNESS_DEBUG_LEVEL") or "debug", "subsystems": subsystems or None}
    with validating("HARNESS_DEBUG_LEVEL"):
        settings = DebugSettings.model_validate(defaults | given.to_wire() | {"enabled": True})
    return settings, sinks


def _to_stderr(diagnostic: Diagnostic) -> None:
    error = diagnostic.error
    cause = f" ({error.get('name', 'Error')}: {error.get('message')})" if error else ""
    line = f"[harness:{diagnostic.level}] {diagnostic.subsystem} {diagnostic.message}{cause}"
    print(printable(line), file=sys.stderr)


def report(session_id: str, sinks: Sequence[Sink], frame: SandboxLog | DebugEvent) -> None:
    """Give a frame to each sink as a `Diagnostic`. Their errors are logged."""
    fields: dict[str, Any]
    if isinstance(frame, SandboxLog):
        fields = {
            "kind": "log",
            "level": "warn" if frame.stream == "stderr" else "info",
            "subsystem": f"sandbox.log.{frame.source}",
            "message": frame.line,
            "source": frame.source,
            "stream": frame.stream,
        }
    else:
        fields = {"kind": "event", **frame.model_dump(exclude={"type", "seq"})}
    fields["message"] = codec.mend(fields["message"])
    diagnostic = Diagnostic(**fields, session_id=session_id, timestamp=time.time_ns() // 1_000_000)
    for sink in sinks:
        try:
            sink(diagnostic)
        except Exception:
            logger.exception("A receiver of diagnostics failed")
