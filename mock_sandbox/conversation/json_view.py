"""Shows a conversation to a program, as JSON lines."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from typing_extensions import override

from harness._util.codec import dumps_text
from harness.agent import parts
from mock_sandbox.conversation.view import View

# JSON escapes the other control characters itself.
_C1_ESCAPES = {code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)}


class JsonView(View):
    """Stream parts in the AI SDK's shapes, and `port`, `project-change` and `session` lines of our own."""

    shortens = False

    def __init__(self) -> None:
        super().__init__()
        self._backups: list[str] = []

    @override
    def part(self, part: parts.Part) -> None:
        if not isinstance(part, parts.ErrorPart):
            self._emit(part.to_wire())

    @override
    def change(self, name: str, kind: str, outcome: str, diff: Iterable[str]) -> None:
        self._emit({"type": "project-change", "path": name, "kind": kind, "outcome": outcome, "diff": "\n".join(diff)})

    @override
    def backup(self, directory: Path) -> None:
        self._backups.append(str(directory))

    @override
    def port(self, port: int, url: str) -> None:
        self._emit({"type": "port", "port": port, "url": url})

    @override
    def session(self, id: str, *, kept: bool, advice: str) -> None:
        self._emit({"type": "session", "id": id, "kept": kept, "backups": self._backups})

    @override
    def error(self, error: Exception) -> None:
        self._emit({"type": "error", "error": str(error)})
        super().error(error)

    def _emit(self, value: Mapping[str, Any]) -> None:
        line = dumps_text(value)
        sys.stdout.buffer.write(f"{line.translate(_C1_ESCAPES)}\n".encode())
        sys.stdout.buffer.flush()
