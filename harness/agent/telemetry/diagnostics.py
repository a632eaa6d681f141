"""What a runtime says about itself, and who hears it."""

import logging
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from harness._util import codec
from harness._util.models import validating
from harness.agent.serialization import WireDataclass
from harness.protocol.events import DebugEvent, SandboxLog
from harness.protocol.settings import DebugSettings, Level
from harness.terminal import printable

logger = logging.getLogger("harness.agent")


@dataclass(slots=True, kw_only=True)
class Diagnostic(WireDataclass):
    level: Level
    message: str
    subsystem: str
    kind: Literal["event", "log"]
    source: str | None = None
    stream: Literal["stdout", "stderr"] | None = None
    attrs: dict[str, Any] | None = None
    error: dict[str, Any] | None = None
    session_id: str | None = None
    timestamp: int
    """Milliseconds since the epoch, on receipt."""


Sink = Callable[[Diagnostic], object]


def resolve(given: DebugSettings, on_log: Sink | None) -> tuple[DebugSettings | None, list[Sink]]:
    """What to ask of the runtime, and who gets the answers. `on_log` alone is enough to ask (AX-06)."""
    from_environment = os.environ.get("HARNESS_DEBUG", "").lower() in ("1", "true", "yes", "on")
    printing = from_environment if given.enabled is None else given.enabled
    sinks: list[Sink] = [sink for sink in (_to_stderr if printing else None, on_log) if sink]
    if not sinks:
        return None, []
    subsystems = [name.strip() for name in os.environ.get("HARNESS_DEBUG_SUBSYSTEMS", "").split(",") if name.strip()]
    defaults = {"level": os.environ.get("HARNESS_DEBUG_LEVEL") or "debug", "subsystems": subsystems or None}
    with validating("HARNESS_DEBUG_LEVEL"):
        return DebugSettings.model_validate(defaults | given.to_wire() | {"enabled": True}), sinks


def _to_stderr(diagnostic: Diagnostic) -> None:
    error = diagnostic.error
    cause = f" ({error.get('name', 'Error')}: {error.get('message')})" if error else ""
    print(
        printable(f"[harness:{diagnostic.level}] {diagnostic.subsystem} {diagnostic.message}{cause}"), file=sys.stderr
    )


def report(session_id: str, sinks: Sequence[Sink], frame: SandboxLog | DebugEvent) -> None:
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
