"""One turn of ACP updates in, bridge frames out. There is no I/O and no clock here."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject, present
from harness.adapters.acp.bridge.call_ids import CallIds, starts_another
from harness.adapters.acp.bridge.correlation import Correlation, Invocation
from harness.adapters.acp.bridge.naming import find_builtin, has_required_input, tool_name
from harness.adapters.acp.bridge.tool_call import ToolCallState, has_terminal_data
from harness.adapters.acp.bridge.usage import counts_in, wire_usage
from harness.protocol.frames import Frame

CHUNK_BLOCKS = {"agent_message_chunk": "text", "agent_thought_chunk": "reasoning"}
TOOL_UPDATES = ("tool_call", "tool_call_update")
USER_CHUNK = "user_message_chunk"

_REASONS = {"end_turn": "stop", "max_tokens": "length", "max_turn_requests": "length", "refusal": "content-filter"}
_LATE_FIELDS = ("status", "title", "content", "locations", "rawInput", "rawOutput")
_UNFINISHED = "The turn ended before this call did"
_UNREPORTED = {"status": "unknown", "message": "The agent did not report how this call ended"}


def finish_frame(unified: str, raw: str, **fields: Any) -> Frame:
    return {"type": "finish", "finishReason": {"unified": unified, "raw": raw}, "totalUsage": _no_usage()} | fields


class Translator:
    """An update that the wire protocol has no frame for is always sent as `raw`, and the host makes a part of it."""

    def __init__(
        self,
        emit: Callable[[Frame], None],
        *,
        builtin_tools: Sequence[JsonObject] = (),
        host_tools: Sequence[JsonObject] = (),
        wants_raw: bool = True,
        ids: CallIds | None = None,
    ) -> None:
        self._emit = emit
        self._builtin_tools = builtin_tools
        self._wants_raw = wants_raw
        self.ids = ids or CallIds()
        self.correlation = Correlation(host_tools)
        self.calls: dict[str, ToolCallState] = {}
        """The agent's calls that are not over, shown or not."""
        self.doubtful: dict[str, ToolCallState] = {}
        """Calls that are held only because they could be host tools. See `release_doubtful`."""
        self.growing: dict[str, ToolCallState] = {}
        """Calls that are held only because more of their input may come. See `release_growing`."""
        self.input_changes = 0
        self._concluded: set[str] = set()  # the ids of the calls that were shown with their result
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
        if block and self.growing:
            self.release_growing()
        if block and type(content := update.get("content")) is dict and content.get("type") == "text":
            if self._wants_raw:
                self._emit({"type": "raw", "rawValue": update})
            if type(text := content.get("text")) is str:
                if block != self._block or update.get("messageId") != self._message_id:
                    self._open_block(block, update.get("messageId"))
                frame: Frame = {"type": self._delta_type, "id": self._block_id, "delta": text}
                if annotations := content.get("annotations"):
                    frame["harnessMetadata"] = {"acp": {"annotations": annotations}}
                self._emit(frame)
        elif kind in TOOL_UPDATES and type(update.get("toolCallId")) is str:
            if not self.ids.is_stale(update):
                self._tool_update(update)
        else:
            if block:
                self._close_block()
            if self._wants_raw or kind != USER_CHUNK:
                self._emit({"type": "raw", "rawValue": update})

    def raw(self, value: Any, **fields: Any) -> None:
        if self._wants_raw:
            self._emit({"type": "raw", "rawValue": value} | fields)

    def subject_of(self, asked: JsonObject) -> ToolCallState:
        """The call that a permission request is about, with the request's fields merged in."""
        call = self.ids.latest(asked["toolCallId"])
        if call and (call.refused or (call.answered and not call.agrees_with(asked))):
            self._supersede(call)
        if not call or call.id not in self.calls:
            call = self._twin_of(asked) or self._begin(asked["toolCallId"])
        call.merge_request(asked)
        self.correlation.observe(call)
        return call

    def allowed(self, call: ToolCallState) -> None:
        """The call may run with nobody asked, and need no longer wait for its next update to be shown."""
        call.answered = True
        if call.input:
            self._advance(call)

    def ask_approval(self, call: ToolCallState, approval_id: str) -> None:
        self._show(call)
        frame = {"type": "tool-approval-request", "approvalId": approval_id, "toolCallId": call.id}
        self._emit(frame | _news_of(call))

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

    def release_growing(self) -> None:
        """Show the held calls with the input that they have now."""
        self._release_before(None)

    def host_call(self, id: str, invocation: Invocation) -> None:
        self.correlation.invoked(invocation)
        self.release_growing()
        self._call(id, invocation.tool, invocation.input, providerExecuted=False)

    def host_result(self, id: str, output: Any, is_error: bool) -> None:
        if id in self._open:
            self._result(id, output, is_error)
            self.end_tool_step()

    def open_step(self) -> None:
        """Count in a call that the host has made up, and that needs a step like any other."""
        self._step_open = True

    def end_tool_step(self) -> None:
        if not self._open:
            self._end_step({"unified": "tool-calls", "raw": "tool-calls"})

    def close(self, *, completed: bool = False) -> None:
        """End the open block, and give every call that is not over a result (CX-07)."""
        self._close_block()
        for call in list(self.calls.values()):
            self._give_up(call, cut_short=not completed)
        for id in list(self._open):
            self._result(id, {"error": _UNFINISHED}, True)

    def finish(self, reply: JsonObject) -> None:
        self.raw(reply)
        stop_reason = reply["stopReason"]
        self.close(completed=stop_reason == "end_turn")
        unified = _REASONS.get(stop_reason, "other")
        if self._step_open:
            self._end_step({"unified": unified, "raw": stop_reason})
        counts = counts_in(reply.get("usage"))
        metadata = {"acp": present(stopReason=stop_reason, usage=counts or None)}
        self._emit(finish_frame(unified, stop_reason, totalUsage=wire_usage(counts), harnessMetadata=metadata))

    def _twin_of(self, asked: JsonObject) -> ToolCallState | None:
        """deepagents-acp asks under an id of its own about a call that it has announced."""
        unshown = [call for call in self.calls.values() if call.id not in self._open]
        for field in ("rawInput", "title"):
            twins = [call for call in unshown if asked.get(field) and call.fields.get(field) == asked[field]]
            # Calls with one input differ only in their ids, and are asked about in order.
            if twins and (field == "rawInput" or len(twins) == 1) and asked.get("kind") in (None, twins[0].kind):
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

    def _end_step(self, reason: JsonObject) -> None:
        self._close_block()
        self._step_open = False
        metadata = {"acp": {"inferredStep": True}}
        self._emit({"type": "finish-step", "finishReason": reason, "usage": _no_usage(), "harnessMetadata": metadata})

    def _begin(self, given: str) -> ToolCallState:
        call = self.ids.begin(given)
        self.calls[call.id] = call
        return call

    def _supersede(self, call: ToolCallState) -> None:
        """A call whose id goes to another will get no more updates."""
        if call.id in self.calls:
            self._give_up(call, cut_short=False)
            if call.id in self._concluded:
                self.end_tool_step()

    def _tool_update(self, update: JsonObject) -> None:
        call = self.ids.latest(update["toolCallId"])
        if call and starts_another(call, update):
            self._supersede(call)
            call = None
        if call and call.id not in self.calls:
            self._late_update(call, update)
            return
        self.raw(update)
        is_new, call = not call, call or self._begin(update["toolCallId"])
        if call.id in self.growing and _shows_progress(update):
            self._advance(call)
        before = call.input
        call.merge(update)
        changed = call.input != before
        self.input_changes += changed
        if call.id not in self._open:
            self.correlation.observe(call)
        running = call.fields.get("status") == "in_progress"
        if call.ended or running or update["sessionUpdate"] == "tool_call_update":
            # An input is taken for whole if the call runs with it from the start, or goes on running with it.
            self._advance(call, has_input=running and bool(call.input) and (is_new or not changed))
        elif call.input and "status" not in update:
            self._advance(call, has_input=False)
        if call.id in self._open or (call.id in self.calls and not self.correlation.is_likely(call)):
            self._close_block()

    def _late_update(self, call: ToolCallState, update: JsonObject) -> None:
        """No frame may follow a call's result, so the host is told to show the update as it is."""
        call.announced |= update["sessionUpdate"] == "tool_call"
        news = (key for key in _LATE_FIELDS if update.get(key) not in (None, [], call.fields.get(key)))
        if call.id in self._concluded and (any(news) or has_terminal_data(update)):
            self._emit({"type": "raw", "rawValue": update, "afterResultOf": call.id})
        else:
            self.raw(update)
        self._close_block()

    def _advance(self, call: ToolCallState, *, has_input: bool = True) -> None:
        if call.ended:
            if call.id in self._open or not self.correlation.claim(call):
                self._conclude(call)
            self._settle(call.id)
        elif call.id not in self._open and not self.correlation.is_likely(call):
            builtin = find_builtin(call, self._builtin_tools)
            if not builtin and self.correlation.is_possible(call):
                self.doubtful[call.id] = call
            elif builtin and not has_required_input(call.input, builtin.get("inputSchema")):
                return
            elif has_input:
                self._show(call)
            else:
                self.growing[call.id] = call

    def _release_before(self, call: ToolCallState | None) -> None:
        """Calls are shown in the order in which they began."""
        earlier = list(takewhile(lambda held: held is not call, self.growing.values()))
        later = {id: held for id, held in self.growing.items() if held not in earlier}
        self.growing = {}
        for held in earlier:
            self._advance(held)
        self.growing = later

    def _give_up(self, call: ToolCallState, *, cut_short: bool) -> None:
        """End a call that the agent has not ended. It has failed only if it was refused, or its turn was cut short."""
        if call.id in self._open or not self.correlation.claim(call):
            self._show(call)
            failed, output = cut_short or call.refused, call.result()
            result = ({"error": _UNFINISHED} if failed else _UNREPORTED) | present(output=output or None)
            self._result(call.id, result, failed, **_news_of(call, output))
            self._concluded.add(call.id)
        self._settle(call.id)

    def _conclude(self, call: ToolCallState) -> None:
        self._show(call)
        self._close_block()
        if call.succeeded:
            metadata = {"acp": {"toolCallId": call.id}}
            for path, event in call.changes.items():
                self._emit({"type": "file-change", "path": path, "event": event, "harnessMetadata": metadata})
        result = call.result()
        self._result(call.id, result, not call.succeeded, **_news_of(call, result))
        self._concluded.add(call.id)
        self.end_tool_step()

    def _settle(self, id: str) -> None:
        self.calls.pop(id, None)
        self.doubtful.pop(id, None)
        self.growing.pop(id, None)

    def _show(self, call: ToolCallState) -> None:
        if call.id in self._open:
            return
        self._release_before(call)
        self.growing.pop(call.id, None)
        self._close_block()
        self.doubtful.pop(call.id, None)
        call.shown_input = call.input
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

    def _result(self, id: str, result: Any, is_error: bool, **fields: Any) -> None:
        self._close_block()
        frame = {"type": "tool-result", "toolCallId": id, "toolName": self._open.pop(id), "result": result}
        self._emit(frame | present(isError=is_error or None) | fields)


def _shows_progress(update: JsonObject) -> bool:
    """Whether an update is about a call's output or its end, and so comes after all its input."""
    has_output = "rawOutput" in update or "content" in update or has_terminal_data(update)
    return "rawInput" not in update and (has_output or update.get("status") in ("completed", "failed"))


def _news_of(call: ToolCallState, result: Any = None) -> JsonObject:
    """The fields that bring the host up to date on a call, with its input only if that has changed."""
    details = call.details(result)
    changed, call.shown_input = call.input != call.shown_input, call.input
    return present(
        input=dumps_text(call.input) if changed else None, providerMetadata={"acp": details} if details else None
    )


def _no_usage() -> JsonObject:
    return {"inputTokens": {}, "outputTokens": {}}
