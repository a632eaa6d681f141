"""Diagnostic frames, and the bridge's own printing (BR-61 to BR-64)."""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TextIO

from harness._util.redaction import Secrets, keep_start
from harness.bridge.server.state_files import SECRET_FIELDS
from harness.errors import LimitError
from harness.protocol.frames import Frame

LEVELS = ("error", "warn", "info", "debug", "trace")
LINE_CHARACTERS = 64 * 1024


class Diagnostics:
    def __init__(self, bridge_type: str, emit: Callable[[Frame], None]) -> None:
        self.enabled = False
        self.secrets = Secrets(os.environ)
        self._type = bridge_type
        self._emit = emit
        self._loop = asyncio.get_running_loop()
        self._stderr = sys.stderr
        self._capturing = False
        self._threshold = LEVELS.index("debug")
        self._subsystems: list[str] = []
        subsystems = os.environ.get("HARNESS_DEBUG_SUBSYSTEMS", "").split(",")
        self._defaults: Frame = {
            "enabled": os.environ.get("HARNESS_DEBUG", "").lower() in ("1", "true", "yes", "on"),
            "level": os.environ.get("HARNESS_DEBUG_LEVEL"),
            "subsystems": [name.strip() for name in subsystems if name.strip()],
        }

    def configure(self, start: Frame) -> None:
        self.secrets.add_settings({name: start.get(name) for name in SECRET_FIELDS})
        debug = start.get("debug")
        settings = self._defaults | {key: value for key, value in (debug or {}).items() if value is not None}
        self.enabled = bool(settings["enabled"])
        self._threshold = LEVELS.index(settings["level"] if settings["level"] in LEVELS else "debug")
        self._subsystems = [f"{name}." for name in settings["subsystems"]]
        if self.enabled and not self._capturing:
            self._capturing = True
            sys.stdout = _Tee(sys.stdout, lambda line: self._printed("stdout", line))
            sys.stderr = _Tee(sys.stderr, lambda line: self._printed("stderr", line))

    def debug(self, level: str, subsystem: str, message: str, attrs: Frame | None = None) -> None:
        if LEVELS.index(level) > self._threshold:
            return
        if not self._subsystems or f"{subsystem}.".startswith(tuple(self._subsystems)):
            frame: Frame = {"type": "debug-event", "level": level, "subsystem": subsystem}
            quoted = {"message": message, "attrs": attrs} if attrs else {"message": message}
            self._send(frame, quoted)

    def warn(self, message: str, level: str = "warn") -> None:
        # Nobody may be reading: a detached bridge outlives its host.
        with suppress(OSError):
            print(f"[harness:{self._type}:{level}] {self.secrets.hide(message)}", file=self._stderr, flush=True)

    def _printed(self, stream: str, line: str) -> None:
        frame = {"type": "sandbox-log", "source": self._type, "stream": stream}
        self._loop.call_soon_threadsafe(self._send, frame, {"line": line})

    def _send(self, frame: Frame, quoted: Frame) -> None:
        if self.enabled:
            with suppress(LimitError):
                self._emit(frame | {name: self.secrets.hide(value) for name, value in quoted.items()})


class _Tee:
    def __init__(self, stream: TextIO, on_line: Callable[[str], None]) -> None:
        self._stream = stream
        self._on_line = on_line
        self._partial = ""

    def write(self, text: str) -> int:
        *lines, partial = (self._partial + text).split("\n")
        self._partial = keep_start(partial, LINE_CHARACTERS)
        for line in filter(None, map(str.rstrip, lines)):
            self._on_line(line)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
