"""Diagnostic frames, and the bridge's own printing (BR-61 to BR-64)."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TextIO

from harness._util.json_values import JsonObject, present
from harness._util.redaction import Secrets, keep_start
from harness.bridge.server.state_files import SECRET_FIELDS
from harness.errors import LimitError

if TYPE_CHECKING:
    from harness.protocol.frames import BridgeFrame, DebugEventFrame, Level, StartCommand

LEVELS = ("error", "warn", "info", "debug", "trace")
LINE_CHARACTERS = 64 * 1024


class Diagnostics:
    """Sends diagnostic frames while they are enabled, and prints warnings. It hides secrets in both."""

    def __init__(self, bridge_type: str, emit: Callable[[BridgeFrame], None]) -> None:
        self.enabled = False
        self._environment = dict(os.environ)
        self._type = bridge_type
        self._emit = emit
        self._loop = asyncio.get_running_loop()
        self._stderr = sys.stderr
        self._capturing = False
        self._threshold = LEVELS.index("debug")
        self._subsystems: list[str] = []
        subsystems = os.environ.get("HARNESS_DEBUG_SUBSYSTEMS", "").split(",")
        self._defaults: JsonObject = {
            "enabled": os.environ.get("HARNESS_DEBUG", "").lower() in ("1", "true", "yes", "on"),
            "level": os.environ.get("HARNESS_DEBUG_LEVEL"),
            "subsystems": [name.strip() for name in subsystems if name.strip()],
        }

    def configure(self, start: StartCommand) -> None:
        """Learn a turn's secrets and apply its `debug` settings, over those from the environment."""
        for name in SECRET_FIELDS:
            if value := start.get(name):
                self._secrets.add_settings({name: value})
        given = start.get("debug") or {}
        settings = self._defaults | present(**given)
        self.enabled = bool(settings["enabled"])
        self._threshold = LEVELS.index(settings["level"] if settings["level"] in LEVELS else "debug")
        self._subsystems = [f"{name}." for name in settings["subsystems"]]
        if self.enabled and not self._capturing:
            self._capturing = True
            sys.stdout = _Tee(sys.stdout, lambda line: self._printed("stdout", line))
            sys.stderr = _Tee(sys.stderr, lambda line: self._printed("stderr", line))

    def hide_secrets(self, value: Any) -> Any:
        """A JSON value without the secrets of the bridge's environment and of the turns so far."""
        return self._secrets.hide(value)

    def debug(self, level: Level, subsystem: str, message: str, attrs: JsonObject | None = None) -> None:
        """Send a `debug-event`, if its level and subsystem are wanted."""
        if not self.enabled or LEVELS.index(level) > self._threshold:
            return
        if self._subsystems and not f"{subsystem}.".startswith(tuple(self._subsystems)):
            return
        message = self._secrets.hide(message)
        frame: DebugEventFrame = {"type": "debug-event", "level": level, "subsystem": subsystem, "message": message}
        if attrs:
            frame["attrs"] = self._secrets.hide(attrs)
        self._send(frame)

    def warn(self, message: str, level: Level = "warn") -> None:
        """Print to the bridge's stderr, whether or not diagnostics are enabled."""
        # Nobody may be reading: a detached bridge outlives its host.
        with suppress(OSError):
            print(f"[harness:{self._type}:{level}] {self._secrets.hide(message)}", file=self._stderr, flush=True)

    @cached_property
    def _secrets(self) -> Secrets:
        # Finding them takes several milliseconds, which a bridge that quotes nothing need not add to its start.
        return Secrets(self._environment)

    def _printed(self, stream: Literal["stdout", "stderr"], line: str) -> None:
        self._loop.call_soon_threadsafe(self._send_line, stream, line)

    def _send_line(self, stream: Literal["stdout", "stderr"], line: str) -> None:
        if self.enabled:
            line = self._secrets.hide(line)
            self._send({"type": "sandbox-log", "source": self._type, "stream": stream, "line": line})

    def _send(self, frame: BridgeFrame) -> None:
        with suppress(LimitError):
            self._emit(frame)


class _Tee:
    """Writes to a stream, and also gives each line that is not blank to `on_line`."""

    def __init__(self, stream: TextIO, on_line: Callable[[str], None]) -> None:
        self._stream = stream
        self._on_line = on_line
        self._partial = ""

    def write(self, text: str) -> int:
        *lines, partial = (self._partial + text).split("\n")
        self._partial = keep_start(partial, LINE_CHARACTERS)
        for line in lines:
            if stripped := line.rstrip():
                self._on_line(stripped)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
