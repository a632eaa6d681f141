"""What may leave a runtime: no secret where a bridge speaks of itself, and no frame that is only for the adapter."""

from collections.abc import Callable
from typing import TypeVar

from harness._util.redaction import Secrets
from harness.protocol.events import BridgeThread, DebugEvent, Error, Event, Extension, SandboxLog, StreamStart

# Where the bridge and its agent speak of themselves, and may quote their settings.
_QUOTING_FIELDS: dict[type[Event], tuple[str, ...]] = {
    Error: ("error",),
    StreamStart: ("warnings",),
    SandboxLog: ("line",),
    DebugEvent: ("message", "attrs", "error"),
}
_FILTERED_TYPES = frozenset({BridgeThread, Extension, *_QUOTING_FIELDS})

E = TypeVar("E", bound=Event)


class EventFilter:
    """Hides `secrets` in events on their way to the consumer, and in diagnostics on their way to `report`."""

    def __init__(self, secrets: Secrets, report: Callable[[SandboxLog | DebugEvent], None]) -> None:
        self._secrets = secrets
        self._report = report

    def report(self, diagnostic: SandboxLog | DebugEvent) -> None:
        """Pass a diagnostic on, without secrets."""
        self._report(self.without_secrets(diagnostic))

    def for_consumer(self, events: list[Event]) -> list[Event]:
        """The events that a consumer may see. A frame of a type that no adapter has taken is reported instead."""
        if _FILTERED_TYPES.isdisjoint(map(type, events)):
            return events
        shown = []
        for event in events:
            if type(event) is Extension:
                message = f"Skipped a frame of unknown type {event.type!r}"
                self.report(DebugEvent(level="warn", subsystem="bridge.protocol", message=message))
            elif type(event) is not BridgeThread:
                shown.append(self.without_secrets(event))
        return shown

    def without_secrets(self, event: E) -> E:
        """`event`, or a copy if it has fields in which secrets must be hidden."""
        hidden = {}
        for name in _QUOTING_FIELDS.get(type(event), ()):
            if value := getattr(event, name):
                hidden[name] = self._secrets.hide(value)
        return event.model_copy(update=hidden) if hidden else event
