"""One turn of ACP updates in, bridge frames out. There is no I/O and no clock here."""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from typing import Any

from harness.adapters.acp.bridge.correlation import Correlation, Invocation
from harness.adapters.acp.bridge.naming import find_builtin, has_required_input, tool_name
from harness.adapters.acp.bridge.tool_call import ToolCall
from harness.adapters.acp.bridge.values import Object, as_object, present
from harness.protocol.codec import Frame, dumps_text

CHUNK_BLOCKS = {"agent_message_chunk": "text", "agent_thought_chunk": "reasoning"}
TOOL_UPDATES = ("tool_call", "tool_call_update")

_READ_BY_HOST = ("plan", "usage_update", "agent_message_chunk")
_REASONS = {"end_turn": "stop", "max_tokens": "length", "max_turn_requests": "length", "refusal": "content-filter"}
_COUNTS = ("totalTokens", "inputTokens", "outputTokens", "thoughtTokens", "cachedReadTokens", "cachedWriteTokens")
_UNFINISHED = "The turn ended before this call did"


def finish_frame(unified: str, raw: str, **fields: Any) -> Frame:
    usage = _usage({})
    return {"type": "finish", "finishReason": {"unified": unified, "raw": raw}, "totalUsage": usage} | fields


class Translator:
    """`earlier_calls` has the ids of past turns' calls, whose late updates must not leak into this one."""

    def __init__(
        self,
        emit: Callable[[Frame], None],
        *,
        builtin_tools: Sequence[Object] = (),
        host_tools: Sequence[Object] = (),
        wants_raw: bool = True,
        earlier_calls: Container[str] = (),
    ) -> None:
        self._emit = emit
        self._builtin_tools = builtin_tools
        self._wants_raw = wants_raw
        self._earlier_calls = earlier_calls
        self.correlation = Correlation(host_tools)
        self.calls: dict[str, ToolCall] = {}
        """The agent's calls that are not over, shown or not."""
        self.settled: set[str] = set()
        """The ids of calls that are over or hidden."""
        self.doubtful: dict[str, ToolCall] = {}
        """Calls that are held only because they could be host tools. See `release_doubtful`."""
        self._renewed: dict[str, str] = {}  # our id for each that the agent has used for a second call
        self._open: dict[str, str] = {}  # the names of the calls that were shown and await their result
        self._step_open = False
        self._block: str | None = None
        self._block_id = ""
        self._delta_type = ""
        self._message_id: Any = None
        self._block_ids: set[str] = set()
        self._uses: Counter[str | None] = Counter()

    def update(self, update: Any) -> None:
        kind = update.get("sessionUpdate") if type(update) is dict else None
        block = CHUNK_BLOCKS.get(kind) if type(kind) is str else None
        if block and type(content := update.get("content")) is dict and content.get("type") == "text":
            if self._wants_raw:
                self._emit({"type": "raw", "rawValue": update})
            if type(text := content.get("text")) is str:
                if block != self._block or update.get("messageId") != self._message_id:
                    self._open_block(block, update.get("messageId"))
                self._emit({"type": self._delta_type, "id": self._block_id, "delta": text})
        elif kind in TOOL_UPDATES and type(id := update.get("toolCallId")) is str:
            if kind == "tool_call" or id in self.calls or id in self.settled or id not in self._earlier_calls:
                self.raw(update)
                self._tool_update(self._renewed.get(id, id), update)
        else:
            if self._wants_raw or kind in _READ_BY_HOST:
                self._emit({"type": "raw", "rawValue": update})
            if block:
                self._close_block()

    def raw(self, value: Any) -> None:
        if self._wants_raw:
            self._emit({"type": "raw", "rawValue": value})

    def subject_of(self, asked: Object) -> ToolCall:
        """The call that a permission request is about, with the request's fields merged in."""
        given: str = asked["toolCallId"]
        id = self._renewed.get(given, given)
        if id in self.settled:
            id = self._renewed[given] = f"{given}-{len(self.settled) + 1}"
        call = self.calls.get(id) or self._twin_of(asked) or self.calls.setdefault(id, ToolCall(id))
        call.merge(asked)
        self.correlation.observe(call)
        return call

    def allowed(self, call: ToolCall) -> None:
        """The call may run with nobody asked, and need no longer wait for its next update to be shown."""
        if call.input:
            self._advance(call)

    def ask_approval(self, call: ToolCall, approval_id: str) -> None:
        self._show(call)
        self._emit({"type": "tool-approval-request", "approvalId": approval_id, "toolCallId": call.id})

    def hide(self, id: str) -> None:
        """Keep a call from the consumer, unless it has been shown."""
        if id not in self._open:
            self._settle(id)

    def release_doubtful(self) -> None:
        """Show the held calls that still give no sign of being host tools."""
        for call in list(self.doubtful.values()):
            if not self.correlation.is_likely(call):
                self._show(call)
        self.doubtful.clear()

    def host_call(self, id: str, invocation: Invocation) -> None:
        self.correlation.invoked(invocation)
        self._call(id, invocation.tool, invocation.input, providerExecuted=False)

    def host_result(self, id: str, output: Any, is_error: bool) -> None:
        if id in self._open:
            self._result(id, {} if output is None else output, is_error)
            self.end_tool_step()

    def open_step(self) -> None:
        """Count in a call that the host has made up, and that needs a step like any other."""
        self._step_open = True

    def end_tool_step(self) -> None:
        if not self._open:
            self._end_step({"unified": "tool-calls", "raw": "tool-calls"})

    def close(self) -> None:
        """End the open block, and give every call that is not over a result (CX-07)."""
        self._close_block()
        for call in list(self.calls.values()):
            if call.id in self._open or not self.correlation.claim(call):
                self._show(call)
                self._result(call.id, present(error=_UNFINISHED, output=call.result() or None), True)
            self._settle(call.id)
        for id in list(self._open):
            self._result(id, {"error": _UNFINISHED}, True)

    def finish(self, reply: Object) -> None:
        self.raw(reply)
        self.close()
        stop_reason = reply["stopReason"]
        unified = _REASONS.get(stop_reason, "other")
        if self._step_open:
            self._end_step({"unified": unified, "raw": stop_reason})
        given = as_object(reply.get("usage"))
        counts = {name: int(given[name]) for name in _COUNTS if type(given.get(name)) in (int, float)}
        metadata = {"acp": present(stopReason=stop_reason, usage=counts or None)}
        self._emit(finish_frame(unified, stop_reason, totalUsage=_usage(counts), harnessMetadata=metadata))

    def _twin_of(self, asked: Object) -> ToolCall | None:
        """deepagents-acp asks under an id of its own about a call that it has announced."""
        unshown = [call for call in self.calls.values() if call.id not in self._open]
        for field in ("rawInput", "title"):
            twins = [call for call in unshown if asked.get(field) and call.fields.get(field) == asked[field]]
            if len(twins) == 1 and asked.get("kind") in (None, twins[0].kind):
                return twins[0]
        return None

    def _open_block(self, block: str, message_id: Any) -> None:
        if self.doubtful:
            self.release_doubtful()
        self._close_block()
        if type(message_id) is str:
            id = base = message_id
        else:
            self._uses[None] += 1
            id = base = f"acp-{block}-{self._uses[None]}"
        while id in self._block_ids:
            self._uses[base] += 1
            id = f"{base}-{self._uses[base] + 1}"
        self._block_ids.add(id)
        self._block, self._block_id, self._message_id, self._delta_type = block, id, message_id, f"{block}-delta"
        self._step_open = True
        self._emit({"type": f"{block}-start", "id": id})

    def _close_block(self) -> None:
        if self._block:
            self._emit({"type": f"{self._block}-end", "id": self._block_id})
            self._block = None

    def _end_step(self, reason: Object) -> None:
        self._close_block()
        self._step_open = False
        metadata = {"acp": {"inferredStep": True}}
        self._emit({"type": "finish-step", "finishReason": reason, "usage": _usage({}), "harnessMetadata": metadata})

    def _tool_update(self, id: str, update: Object) -> None:
        if id in self.settled:
            self._close_block()
            return
        call = self.calls.get(id) or self.calls.setdefault(id, ToolCall(id))
        call.merge(update)
        if id not in self._open:
            self.correlation.observe(call)
        if update["sessionUpdate"] == "tool_call_update" or update.get("status") != "pending":
            self._advance(call)
        if id in self._open or (id in self.calls and not self.correlation.is_likely(call)):
            self._close_block()

    def _advance(self, call: ToolCall) -> None:
        if call.ended:
            if call.id in self._open or not self.correlation.claim(call):
                self._conclude(call)
            self._settle(call.id)
        elif call.id not in self._open and not self.correlation.is_likely(call):
            builtin = find_builtin(call, self._builtin_tools)
            if not builtin and self.correlation.is_possible(call):
                self.doubtful[call.id] = call
            elif not builtin or has_required_input(call.input, builtin.get("inputSchema")):
                self._show(call)

    def _conclude(self, call: ToolCall) -> None:
        self._show(call)
        self._close_block()
        if call.succeeded:
            metadata = {"acp": {"toolCallId": call.id}}
            for path, event in call.changes.items():
                self._emit({"type": "file-change", "path": path, "event": event, "harnessMetadata": metadata})
        self._result(call.id, call.result(), not call.succeeded)
        self.end_tool_step()

    def _settle(self, id: str) -> None:
        self.calls.pop(id, None)
        self.doubtful.pop(id, None)
        self.settled.add(id)

    def _show(self, call: ToolCall) -> None:
        if call.id in self._open:
            return
        self._close_block()
        self.doubtful.pop(call.id, None)
        native_name = None
        if builtin := find_builtin(call, self._builtin_tools):
            name = builtin["toolName"]
            native_name = None if builtin.get("nativeName") == name else builtin.get("nativeName")
        else:
            name = tool_name(call.fields.get("name", f"acp_tool_{call.id}"))
            request_id = f"acp-candidate-{call.id}"
            self._emit({"type": "acp-tool-call-candidate", "requestId": request_id, "toolCall": call.describe(name)})
        self._call(call.id, name, call.input, providerExecuted=True, **present(nativeName=native_name))

    def _call(self, id: str, name: str, input: Any, **fields: Any) -> None:
        self._close_block()
        self._open[id] = name
        self._step_open = True
        text = "{}" if input is None else dumps_text(input)
        self._emit({"type": "tool-call", "toolCallId": id, "toolName": name, "input": text} | fields)

    def _result(self, id: str, result: Any, is_error: bool) -> None:
        self._close_block()
        frame = {"type": "tool-result", "toolCallId": id, "toolName": self._open.pop(id), "result": result}
        self._emit(frame | {"isError": True} if is_error else frame)


def _usage(counts: dict[str, int]) -> Object:
    count = counts.get
    inputs = present(
        total=count("inputTokens"), cacheRead=count("cachedReadTokens"), cacheWrite=count("cachedWriteTokens")
    )
    outputs = present(total=count("outputTokens"), reasoning=count("thoughtTokens"))
    return present(inputTokens=inputs, outputTokens=outputs, raw=counts or None)
