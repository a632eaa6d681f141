"""One turn of ACP updates in, bridge frames out. There is no I/O and no clock here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject, present
from harness.adapters.acp.bridge.call_ids import CallIds, starts_another
from harness.adapters.acp.bridge.correlation import Correlation, Invocation
from harness.adapters.acp.bridge.naming import find_builtin, has_required_input, tool_name
from harness.adapters.acp.bridge.tool_call import ToolCallState, has_terminal_data
from harness.adapters.acp.bridge.usage import counts_in, wire_usage

if TYPE_CHECKING:
    from harness.adapters.acp.bridge.frames import CandidateFrame, DeclaredTool
    from harness.protocol.frames import (
        ApprovalRequestFrame,
        BlockEdgeType,
        DeltaFrame,
        DeltaType,
        FinishFrame,
        ToolCallFrame,
        ToolResultFrame,
        ToolSpecDict,
        TurnFrame,
        UnifiedReason,
    )


class _BlockKind:
    """Text or reasoning, with the types of its frames."""

    def __init__(self, name: str, start: BlockEdgeType, delta: DeltaType, end: BlockEdgeType) -> None:
        self.name = name
        self.start = start
        self.delta = delta
        self.end = end


CHUNK_BLOCKS = {
    "agent_message_chunk": _BlockKind("text", "text-start", "text-delta", "text-end"),
    "agent_thought_chunk": _BlockKind("reasoning", "reasoning-start", "reasoning-delta", "reasoning-end"),
}
TOOL_UPDATES = ("tool_call", "tool_call_update")
USER_CHUNK = "user_message_chunk"

_REASONS: dict[str, UnifiedReason] = {
    "end_turn": "stop",
    "max_tokens": "length",
    "max_turn_requests": "length",
    "refusal": "content-filter",
}
_LATE_FIELDS = ("status", "title", "content", "locations", "rawInput", "rawOutput")
_UNFINISHED = {"error": "The turn ended before this call did"}
_UNREPORTED = {"status": "unknown", "message": "The agent did not report how this call ended"}


def finish_frame(unified: UnifiedReason, raw: str) -> FinishFrame:
    """The end of a turn that has no token counts. `raw` is the agent's own word for the reason, or ours."""
    return {"type": "finish", "finishReason": {"unified": unified, "raw": raw}, "totalUsage": wire_usage({})}


class Translator:
    """Translates the updates of one turn. A call is "shown" once its `tool-call` frame is sent, and "held" until then.

    An update that the wire protocol has no frame for is always sent as `raw`, and the host makes a part of it.
    """

    def __init__(
        self,
        emit: Callable[[TurnFrame], None],
        emit_candidate: Callable[[CandidateFrame], None],
        *,
        builtin_tools: Sequence[DeclaredTool] = (),
        host_tools: Sequence[ToolSpecDict] = (),
        wants_raw: bool = True,
        ids: CallIds | None = None,
    ) -> None:
        self._emit = emit
        self._emit_candidate = emit_candidate
        self._builtin_tools = builtin_tools
        self._wants_raw = wants_raw
        self.ids = ids or CallIds()
        self.correlation = Correlation(host_tools)
        self.calls: dict[str, ToolCallState] = {}
        """The agent's calls that are not over, shown or not."""
        self.held_for_host_tool: dict[str, ToolCallState] = {}
        """Calls that are held only because they could be reports of host tool calls."""
        self.held_for_input: dict[str, ToolCallState] = {}
        """Calls that are held only because more of their input may come."""
        self.input_changes = 0
        """How often the input of any call has changed."""
        self._concluded: set[str] = set()  # the ids of the calls that were shown with their result
        self._open: dict[str, str] = {}  # the names of the calls that were shown and await their result
        self._step_open = False
        self._block: _BlockKind | None = None
        self._block_id = ""
        self._message_id: Any = None
        self._block_ids: set[str] = set()
        self._unnamed_blocks = 0
        self._block_id_repeats: Counter[str] = Counter()

    def update(self, update: Any) -> None:
        """Translate the `update` of one `session/update`, which may be any JSON value."""
        kind = update.get("sessionUpdate") if type(update) is dict else None
        if type(kind) is str and kind in CHUNK_BLOCKS:
            self._chunk(CHUNK_BLOCKS[kind], update)
        elif kind in TOOL_UPDATES and type(update.get("toolCallId")) is str:
            if not self.ids.is_stale(update):
                self._tool_update(update)
        elif self._wants_raw or kind != USER_CHUNK:
            self._emit({"type": "raw", "rawValue": update})

    def other_session_update(self, update: Any) -> None:
        """Pass on an update for a session other than ours, as `raw` only."""
        if self._wants_raw:
            self._emit({"type": "raw", "rawValue": update, "otherSession": True})

    def subject_of(self, asked: JsonObject) -> ToolCallState:
        """The call that a permission request is about, with the request's fields merged in."""
        call = self.ids.latest(asked["toolCallId"])
        if call and (call.refused or (call.answered and not call.agrees_with(asked))):
            self._supersede(call)
        if not call or self.is_over(call):
            call = self._held_call_like(asked)
        if not call:
            call = self._begin(asked["toolCallId"])
        call.merge_request(asked)
        self.correlation.observe(call)
        return call

    def is_over(self, call: ToolCallState) -> bool:
        """Whether the call has had its result, or has been hidden."""
        return call.id not in self.calls

    def is_surely_host_tool(self, call: ToolCallState) -> bool:
        """Whether a permission request for the call can be left to the host's own approval."""
        return self.correlation.is_surely_host_tool(call)

    def allowed(self, call: ToolCallState) -> None:
        """Note that the call may run with nobody asked. It need no longer wait for its next update to be shown."""
        call.note_answer(approved=True)
        if call.input:
            self._advance(call)

    def ask_approval(self, call: ToolCallState, approval_id: str, *, mode_asks: bool = False) -> None:
        """Show the call if it is held, and ask the host whether it may run."""
        self._show(call)
        frame: ApprovalRequestFrame = {
            "type": "tool-approval-request",
            "approvalId": approval_id,
            "toolCallId": call.id,
        }
        if mode_asks:
            frame["modeAsks"] = True
        _add_latest_details(frame, call)
        self._emit(frame)

    def hide(self, id: str) -> None:
        """Keep a call from the consumer, unless it has been shown."""
        if id not in self._open:
            self._forget(id)

    def release_held_for_host_tool(self) -> None:
        """Show the held calls that still give no sign of being host tools."""
        for call in list(self.held_for_host_tool.values()):
            if not self.correlation.is_likely(call):
                self._show(call)
        self.held_for_host_tool.clear()

    def release_held_for_input(self) -> None:
        """Show the held calls with the input that they have now."""
        self._release_before(None)

    def host_call(self, id: str, invocation: Invocation) -> None:
        """Send the host the call of one of its tools, which the MCP server was asked for."""
        self.correlation.invoked(invocation)
        self.release_held_for_input()
        self._emit(self._open_call(id, invocation.tool, invocation.input, provider_executed=False))

    def host_result(self, id: str, output: Any, is_error: bool) -> None:
        """Give a host tool's call its result, unless the end of the turn has given it one."""
        if id in self._open:
            self._emit(self._close_call(id, output, is_error))
            self.end_tool_step()

    def open_step(self) -> None:
        """Open a step for a call that the host has made up, which needs one like any other."""
        self._step_open = True

    def end_tool_step(self) -> None:
        """End the step, unless a call that was shown still awaits its result."""
        if not self._open:
            self._end_step("tool-calls", "tool-calls")

    def close(self, *, completed: bool = False) -> None:
        """End the open block, and give every call that is not over a result (CX-07)."""
        self._close_block()
        for call in list(self.calls.values()):
            self._give_up(call, cut_short=not completed)
        for id in list(self._open):
            self._emit(self._close_call(id, _UNFINISHED, True))

    def finish(self, reply: JsonObject) -> None:
        """End the turn with the agent's reply to the prompt, which must have a `stopReason`."""
        self._raw(reply)
        stop_reason = reply["stopReason"]
        self.close(completed=stop_reason == "end_turn")
        unified = _REASONS.get(stop_reason, "other")
        if self._step_open:
            self._end_step(unified, stop_reason)
        counts = counts_in(reply.get("usage"))
        frame = finish_frame(unified, stop_reason)
        frame["totalUsage"] = wire_usage(counts)
        frame["harnessMetadata"] = {"acp": present(stopReason=stop_reason, usage=counts or None)}
        self._emit(frame)

    def _raw(self, value: Any) -> None:
        if self._wants_raw:
            self._emit({"type": "raw", "rawValue": value})

    # Text, reasoning and steps.

    def _chunk(self, block: _BlockKind, update: JsonObject) -> None:
        if self.held_for_input:
            self.release_held_for_input()
        content = update.get("content")
        if type(content) is not dict or content.get("type") != "text":
            self._close_block()
            self._emit({"type": "raw", "rawValue": update})
            return
        if self._wants_raw:
            self._emit({"type": "raw", "rawValue": update})
        text = content.get("text")
        if type(text) is not str:
            return
        if block is not self._block or update.get("messageId") != self._message_id:
            self._open_block(block, update.get("messageId"))
        frame: DeltaFrame = {"type": block.delta, "id": self._block_id, "delta": text}
        if annotations := content.get("annotations"):
            frame["harnessMetadata"] = {"acp": {"annotations": annotations}}
        self._emit(frame)

    def _open_block(self, block: _BlockKind, message_id: Any) -> None:
        if self.held_for_host_tool:
            self.release_held_for_host_tool()
        self._close_block()
        self._block = block
        self._block_id = self._new_block_id(block, message_id)
        self._message_id = message_id
        self._step_open = True
        self._emit({"type": block.start, "id": self._block_id})

    def _new_block_id(self, block: _BlockKind, message_id: Any) -> str:
        """The agent's id for the message, if it has one, made unique within the turn."""
        if type(message_id) is str:
            base = message_id
        else:
            self._unnamed_blocks += 1
            base = f"acp-{block.name}-{self._unnamed_blocks}"
        id = base
        while id in self._block_ids:
            self._block_id_repeats[base] += 1
            id = f"{base}-{self._block_id_repeats[base] + 1}"
        self._block_ids.add(id)
        return id

    def _close_block(self) -> None:
        if self._block:
            self._emit({"type": self._block.end, "id": self._block_id})
            self._block = None

    def _end_step(self, unified: UnifiedReason, raw: str) -> None:
        self._close_block()
        self._step_open = False
        self._emit(
            {
                "type": "finish-step",
                "finishReason": {"unified": unified, "raw": raw},
                "usage": wire_usage({}),
                "harnessMetadata": {"acp": {"inferredStep": True}},
            }
        )

    # Tool calls.

    def _begin(self, given: str) -> ToolCallState:
        call = self.ids.begin(given)
        self.calls[call.id] = call
        return call

    def _held_call_like(self, asked: JsonObject) -> ToolCallState | None:
        """deepagents-acp asks for permission under a new id, about a call that it has announced under another."""
        held = [call for call in self.calls.values() if call.id not in self._open]
        for field in ("rawInput", "title"):
            alike = [call for call in held if asked.get(field) and call.fields.get(field) == asked[field]]
            # Calls with one input differ only in their ids, and are asked about in order.
            if alike and (field == "rawInput" or len(alike) == 1) and asked.get("kind") in (None, alike[0].kind):
                return alike[0]
        return None

    def _supersede(self, call: ToolCallState) -> None:
        """End a call whose id goes to another, since it will get no more updates."""
        if not self.is_over(call):
            self._give_up(call, cut_short=False)
            if call.id in self._concluded:
                self.end_tool_step()

    def _tool_update(self, update: JsonObject) -> None:
        call = self.ids.latest(update["toolCallId"])
        if call and starts_another(call, update):
            self._supersede(call)
            call = None
        if call and self.is_over(call):
            self._late_update(call, update)
            return
        self._raw(update)
        is_new = call is None
        if call is None:
            call = self._begin(update["toolCallId"])
        if call.id in self.held_for_input and _shows_progress(update):
            self._advance(call)
        earlier_input = call.input
        call.merge(update)
        input_changed = call.input != earlier_input
        if input_changed:
            self.input_changes += 1
        if call.id not in self._open:
            self.correlation.observe(call)
        running = call.fields.get("status") == "in_progress"
        if call.ended or running or update["sessionUpdate"] == "tool_call_update":
            # An input is taken for whole if the call runs with it from the start, or goes on running with it.
            has_input = running and bool(call.input) and (is_new or not input_changed)
            self._advance(call, has_input=has_input)
        elif call.input and "status" not in update:
            self._advance(call, has_input=False)
        if call.id in self._open or (call.id in self.calls and not self.correlation.is_likely(call)):
            self._close_block()

    def _late_update(self, call: ToolCallState, update: JsonObject) -> None:
        """No frame may follow a call's result, so the host is told to show the update as it is."""
        call.note_announcement(update)
        says_more = any(update.get(key) not in (None, [], call.fields.get(key)) for key in _LATE_FIELDS)
        if call.id in self._concluded and (says_more or has_terminal_data(update)):
            self._emit({"type": "raw", "rawValue": update, "afterResultOf": call.id})
        else:
            self._raw(update)
        self._close_block()

    def _advance(self, call: ToolCallState, *, has_input: bool = True) -> None:
        """Conclude, show or hold a call, as far as is known now. `has_input` says that its input is whole."""
        if call.ended:
            if call.id in self._open or not self.correlation.claim(call):
                self._conclude(call)
            self._forget(call.id)
        elif call.id not in self._open and not self.correlation.is_likely(call):
            builtin = find_builtin(call, self._builtin_tools)
            if not builtin and self.correlation.is_possible(call):
                self.held_for_host_tool[call.id] = call
            elif builtin and not has_required_input(call.input, builtin.get("inputSchema")):
                return
            elif has_input:
                self._show(call)
            else:
                self.held_for_input[call.id] = call

    def _release_before(self, call: ToolCallState | None) -> None:
        """Release the calls that were held for their input before `call`, so that calls show in their order."""
        if not self.held_for_input:
            return
        held = list(self.held_for_input.values())
        position = held.index(call) if call in held else len(held)
        self.held_for_input = {}
        for earlier in held[:position]:
            self._advance(earlier)
        self.held_for_input = {later.id: later for later in held[position:]}

    def _give_up(self, call: ToolCallState, *, cut_short: bool) -> None:
        """End a call that the agent has not ended. It has failed only if it was refused, or its turn was cut short."""
        if call.id in self._open or not self.correlation.claim(call):
            self._show(call)
            failed = cut_short or call.refused
            output = call.result()
            result = dict(_UNFINISHED if failed else _UNREPORTED)
            if output:
                result["output"] = output
            frame = self._close_call(call.id, result, failed)
            _add_latest_details(frame, call, output)
            self._emit(frame)
            self._concluded.add(call.id)
        self._forget(call.id)

    def _conclude(self, call: ToolCallState) -> None:
        """Send the file changes and the result of a call that the agent has ended."""
        self._show(call)
        self._close_block()
        if call.succeeded:
            for path, event in call.changes.items():
                metadata = {"acp": {"toolCallId": call.id}}
                self._emit({"type": "file-change", "path": path, "event": event, "harnessMetadata": metadata})
        result = call.result()
        frame = self._close_call(call.id, result, not call.succeeded)
        _add_latest_details(frame, call, result)
        self._emit(frame)
        self._concluded.add(call.id)
        self.end_tool_step()

    def _forget(self, id: str) -> None:
        self.calls.pop(id, None)
        self.held_for_host_tool.pop(id, None)
        self.held_for_input.pop(id, None)

    def _show(self, call: ToolCallState) -> None:
        if call.id in self._open:
            return
        self._release_before(call)
        self.held_for_input.pop(call.id, None)
        self.held_for_host_tool.pop(call.id, None)
        self._close_block()
        call.note_input_shown()
        if builtin := find_builtin(call, self._builtin_tools):
            frame = self._open_call(call.id, builtin["toolName"], call.input, provider_executed=True)
            if builtin.get("nativeName") not in (None, builtin["toolName"]):
                frame["nativeName"] = builtin["nativeName"]
            self._emit(frame)
            return
        name = tool_name(call.fields.get("name", f"acp_tool_{call.id}"))
        request_id = f"acp-candidate-{call.id}"
        self._emit_candidate(
            {"type": "acp-tool-call-candidate", "requestId": request_id, "toolCall": call.describe(name)}
        )
        self._emit(self._open_call(call.id, name, call.input, provider_executed=True))

    def _open_call(self, id: str, name: str, input: Any, *, provider_executed: bool) -> ToolCallFrame:
        """Note a call as shown, and return its frame for the caller to send."""
        self._close_block()
        self._open[id] = name
        self._step_open = True
        return {
            "type": "tool-call",
            "toolCallId": id,
            "toolName": name,
            "input": "{}" if input is None else dumps_text(input),
            "providerExecuted": provider_executed,
        }

    def _close_call(self, id: str, result: Any, is_error: bool) -> ToolResultFrame:
        """Note that a shown call has its result, and return that frame for the caller to send."""
        self._close_block()
        name = self._open.pop(id)
        frame: ToolResultFrame = {"type": "tool-result", "toolCallId": id, "toolName": name, "result": result}
        if is_error:
            frame["isError"] = True
        return frame


def _shows_progress(update: JsonObject) -> bool:
    """Whether an update is about a call's output or its end, and so comes after all its input."""
    has_output = "rawOutput" in update or "content" in update or has_terminal_data(update)
    return "rawInput" not in update and (has_output or update.get("status") in ("completed", "failed"))


def _add_latest_details(frame: ApprovalRequestFrame | ToolResultFrame, call: ToolCallState, result: Any = None) -> None:
    """Add the fields that bring the host up to date on a call, with its input only if that has changed."""
    if call.note_input_shown():
        frame["input"] = dumps_text(call.input)
    if details := call.details(result):
        frame["providerMetadata"] = {"acp": details}
