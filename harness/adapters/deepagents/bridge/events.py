"""Turns what happens in a run into frames that keep the order rules of a turn. No I/O."""

from collections import Counter
from collections.abc import Callable
from typing import Any
from uuid import uuid4

from harness._util import codec
from harness.adapters.deepagents.bridge.model.reply import wire_usage
from harness.protocol.frames import Frame

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool-calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content-filter",
}


class Events:
    def __init__(self, emit: Callable[[Frame], None]) -> None:
        self._emit = emit
        self._block_kind = self._block_id = ""
        self._open_calls: dict[str, Frame] = {}
        self._has_content = False
        self._step: Counter[str] | None = None
        self._details: Frame = {}
        self._total = Counter[str]()
        self._reason: Frame = {"unified": "stop"}

    def delta(self, kind: str, text: str) -> None:
        if kind != self._block_kind:
            self._open_block(kind, kind)
        self._emit({"type": f"{kind}-delta", "id": self._block_id, "delta": text})

    def count(self, tokens: Counter[str]) -> None:
        """Add any model call to the turn's total: a subagent's and a summary's too."""
        self._total.update(tokens)

    def replied(self, stop_reason: str, tokens: Counter[str], details: Frame | None = None) -> None:
        """The main agent's model has answered. Its step stays open for the tools that it called."""
        self._close_block()
        self._step = tokens
        self._details = {"harnessMetadata": {"anthropic": details}} if details else {}
        self._reason = {"unified": _FINISH_REASONS.get(stop_reason, "other"), "raw": stop_reason}

    def call(self, call_id: str, name: str, arguments: Frame, fields: Frame) -> None:
        self._close_block()
        self._has_content = True
        named: Frame = {"toolCallId": call_id, "toolName": name}
        self._open_calls[call_id] = named | {"dynamic": True} if fields.get("dynamic") else named
        self._emit({"type": "tool-call", **named, "input": codec.dumps_text(arguments), **fields})

    def result(self, call_id: str, result: Any, *, is_error: bool, metadata: Frame | None = None) -> None:
        """Does nothing unless the call was reported and has no result yet."""
        if call := self._open_calls.pop(call_id, None):
            optional = {"isError": is_error, "providerMetadata": metadata}
            given = {name: value for name, value in optional.items() if value}
            self._emit({"type": "tool-result", **call, "result": result, **given})

    def answer(self, text: str, id_prefix: str) -> None:
        """Give the turn's answer a step of its own, so that nothing else is joined to it."""
        if self._has_content:
            self.finish_step()
        self._open_block("text", id_prefix)
        self.delta("text", text)
        self._reason = self._reason | {"unified": "stop"}

    def finish_step(self) -> None:
        self.close_all()
        if self._step is not None or self._has_content:
            usage = wire_usage(self._step or Counter())
            self._emit({"type": "finish-step", "finishReason": self._reason, "usage": usage, **self._details})
        self._step, self._has_content = None, False

    def finish(self) -> None:
        self.finish_step()
        usage = wire_usage(self._total)
        self._emit({"type": "finish", "finishReason": self._reason, "totalUsage": usage, **self._details})

    def close_all(self) -> None:
        self._close_block()
        for call_id in list(self._open_calls):
            self.result(call_id, "The call was cancelled before it had a result.", is_error=True)

    def _open_block(self, kind: str, id_prefix: str) -> None:
        self._close_block()
        self._block_kind, self._block_id, self._has_content = kind, f"{id_prefix}-{uuid4()}", True
        self._emit({"type": f"{kind}-start", "id": self._block_id})

    def _close_block(self) -> None:
        if self._block_kind:
            self._emit({"type": f"{self._block_kind}-end", "id": self._block_id})
            self._block_kind = ""
