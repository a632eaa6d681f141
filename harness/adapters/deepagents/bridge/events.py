"""Turns what happens in a run into frames that keep the order rules of a turn. No I/O."""

from collections.abc import Callable
from typing import Any, NamedTuple
from uuid import uuid4

from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge.model.listener import BlockKind, ReplySummary
from harness.adapters.deepagents.bridge.model.usage import Tokens, wire_usage
from harness.protocol.frames import (
    ApprovalRequestFrame,
    BlockEdgeType,
    DeltaType,
    FinishFrame,
    FinishReasonDict,
    FinishStepFrame,
    Metadata,
    StreamStartFrame,
    ToolCallFrame,
    ToolResultFrame,
    TurnFrame,
)

_START_TYPES: dict[BlockKind, BlockEdgeType] = {"text": "text-start", "reasoning": "reasoning-start"}
_DELTA_TYPES: dict[BlockKind, DeltaType] = {"text": "text-delta", "reasoning": "reasoning-delta"}
_END_TYPES: dict[BlockKind, BlockEdgeType] = {"text": "text-end", "reasoning": "reasoning-end"}


class WireTool(NamedTuple):
    """A tool as the host knows it."""

    name: str
    native_name: str | None = None
    """The name that the model calls, for a tool that runs in the sandbox. A host tool has none."""
    dynamic: bool = False


class FrameWriter:
    """Writes the frames of one turn. It opens and closes blocks and steps, and sees that each call has one result."""

    def __init__(self, emit: Callable[[TurnFrame], None]) -> None:
        self._emit = emit
        self._block_kind: BlockKind | None = None
        self._block_id = ""
        self._open_calls: dict[str, WireTool] = {}
        self._step_has_content = False
        self._step_tokens: Tokens | None = None
        self._total_tokens = Tokens()
        self._reason: FinishReasonDict = {"unified": "stop"}
        self._metadata: Metadata = {}

    def start(self, model_id: str, warnings: list[JsonObject]) -> None:
        """Open the turn."""
        frame: StreamStartFrame = {"type": "stream-start", "modelId": model_id}
        if warnings:
            frame["warnings"] = warnings
        self._emit(frame)

    def delta(self, kind: BlockKind, text: str) -> None:
        """Add to the open block, or to a new one if that is of another kind."""
        if kind != self._block_kind:
            self._open_block(kind, id_prefix=kind)
        self._emit({"type": _DELTA_TYPES[kind], "id": self._block_id, "delta": text})

    def count(self, tokens: Tokens) -> None:
        """Add any model call to the turn's total: a subagent's and a summary's too."""
        self._total_tokens.update(tokens)

    def end_reply(self, summary: ReplySummary) -> None:
        """Note that the main agent's model has answered. Its step stays open for the tools that it called."""
        self._close_block()
        self._step_tokens = summary.tokens
        self._reason = summary.reason
        self._metadata = summary.metadata

    def call(self, call_id: str, tool: WireTool, arguments: JsonObject) -> None:
        """Report a call, which stays open until its `result`."""
        self._close_block()
        self._step_has_content = True
        self._open_calls[call_id] = tool
        frame: ToolCallFrame = {
            "type": "tool-call",
            "toolCallId": call_id,
            "toolName": tool.name,
            "input": codec.dumps_text(arguments),
            "providerExecuted": tool.native_name is not None,
        }
        if tool.native_name is not None:
            frame["nativeName"] = tool.native_name
        if tool.dynamic:
            frame["dynamic"] = True
        self._emit(frame)

    def approval_request(self, call_id: str, *, mode_asks: bool) -> None:
        """Ask whether a reported call may run. The approval has the id of the call."""
        frame: ApprovalRequestFrame = {"type": "tool-approval-request", "approvalId": call_id, "toolCallId": call_id}
        if mode_asks:
            frame["modeAsks"] = True
        self._emit(frame)

    def result(self, call_id: str, result: Any, *, is_error: bool, metadata: Metadata | None = None) -> None:
        """Report a call's result. Does nothing unless the call was reported and has no result yet."""
        tool = self._open_calls.pop(call_id, None)
        if tool is None:
            return
        frame: ToolResultFrame = {"type": "tool-result", "toolCallId": call_id, "toolName": tool.name, "result": result}
        if tool.dynamic:
            frame["dynamic"] = True
        if is_error:
            frame["isError"] = True
        if metadata:
            frame["providerMetadata"] = metadata
        self._emit(frame)

    def structured_output(self, text: str) -> None:
        """Give the turn's answer a step of its own, so that no other text is joined to it."""
        if self._step_has_content:
            self.finish_step()
        self._open_block("text", id_prefix="structured-output")
        self.delta("text", text)
        self._reason = {**self._reason, "unified": "stop"}

    def compaction(self, summary: str) -> None:
        """Report a summary that was asked for."""
        self._step_has_content = True
        self._step_tokens = self._total_tokens
        self._emit({"type": "compaction", "trigger": "manual", "summary": summary})

    def finish_step(self) -> None:
        """End the step, if one has begun."""
        self.close_all()
        if self._step_tokens is not None or self._step_has_content:
            usage = wire_usage(self._step_tokens or Tokens())
            frame: FinishStepFrame = {"type": "finish-step", "finishReason": self._reason, "usage": usage}
            if self._metadata:
                frame["harnessMetadata"] = self._metadata
            self._emit(frame)
        self._step_tokens = None
        self._step_has_content = False

    def finish(self) -> None:
        """End the last step and the turn."""
        self.finish_step()
        usage = wire_usage(self._total_tokens)
        frame: FinishFrame = {"type": "finish", "finishReason": self._reason, "totalUsage": usage}
        if self._metadata:
            frame["harnessMetadata"] = self._metadata
        self._emit(frame)

    def close_all(self) -> None:
        """Close the open block, and give each open call an error as its result."""
        self._close_block()
        for call_id in list(self._open_calls):
            self.result(call_id, "The call was cancelled before it had a result.", is_error=True)

    def _open_block(self, kind: BlockKind, *, id_prefix: str) -> None:
        self._close_block()
        self._block_kind = kind
        self._block_id = f"{id_prefix}-{uuid4()}"
        self._step_has_content = True
        self._emit({"type": _START_TYPES[kind], "id": self._block_id})

    def _close_block(self) -> None:
        if self._block_kind:
            self._emit({"type": _END_TYPES[self._block_kind], "id": self._block_id})
            self._block_kind = None
