"""Corrections to the text and errors of an ACP recording."""

import re
from bisect import bisect
from collections.abc import Iterator
from itertools import dropwhile, pairwise

from conformance.bridge.compare.diff import ABSENT, containing, error_like
from conformance.bridge.differences.acp_turn import RecordedCall, turns_of
from conformance.bridge.differences.edits import Edit, add_frame, change, drop
from conformance.bridge.transcript.format import Line, Transcript, TurnTracker, frames_of, split_turns
from harness._util.json_values import JsonObject, as_object
from harness.errors import CapabilityUnsupportedError
from harness.protocol.order import BLOCKS

_CONTENT = ("agent_message_chunk", "agent_thought_chunk", "user_message_chunk", "tool_call", "tool_call_update")
_CLOSED = "ACP connection closed"
_ENVIRONMENT = re.compile(r"ACP (session initialization|session cancellation|prompt update stream) failed: ")


def split_blocks_at_calls(transcript: Transcript) -> Iterator[Edit]:
    """Upstream's hold lets a call overtake text, which then joins the text that came after the call."""
    for turn in turns_of(transcript):
        updates = turn.updates("agent_message_chunk", "agent_thought_chunk")
        chunks = [line.number for line, update in updates if "text" in as_object(update, "content")]
        overtaking = (_overtaking(call) for call in turn.calls.values())
        breaks = sorted(line.number for lines in overtaking for line in lines)
        deltas = list(frames_of(turn.lines, "text-delta", "reasoning-delta"))
        if len(chunks) != len(deltas) or not breaks:
            continue
        calls_before = {delta: bisect(breaks, chunk) for delta, chunk in zip(deltas, chunks, strict=True)}
        renamed: dict[str, str] = {}
        for before, line in pairwise(frames_of(turn.lines, *BLOCKS)):
            block = line.msg["id"]
            if before in calls_before and calls_before.get(line, 0) > calls_before[before]:
                kind = str(line.frame_type).removesuffix("-delta")
                yield add_frame(line, {"type": f"{kind}-end", "id": renamed.get(block, block)})
                renamed[block] = f"acp-{kind}-0{line.number}"
                yield add_frame(line, {"type": f"{kind}-start", "id": renamed[block]})
            yield change(line, id=renamed.get(block, block))


def _overtaking(call: RecordedCall) -> list[Line]:
    """The moments at which we show something of a call at once: a host tool's frames, and permission requests."""
    if not call.reports:
        return call.frames
    return [line for line in call.requests if call.merged(line).get("status") != "in_progress"]


def drop_late_updates(transcript: Transcript) -> Iterator[Edit]:
    late: list[JsonObject] = []
    earlier_calls: set[str] = set()
    for turn in turns_of(transcript):
        announced = {str(update.get("toolCallId")) for _, update in turn.updates("tool_call")}
        stale = earlier_calls - announced | {str(update["toolCallId"]) for update in late if "toolCallId" in update}
        yield from (drop(line) for call_id in stale & turn.calls.keys() for line in turn.calls[call_id].frames)
        chunks = sum(
            update["sessionUpdate"].startswith("agent") and "text" in as_object(update, "content") for update in late
        )
        deltas = list(frames_of(turn.lines, "text-delta", "reasoning-delta"))
        emptied = {line.msg["id"] for line in deltas[:chunks]} - {line.msg["id"] for line in deltas[chunks:]}
        yield from map(drop, [*deltas[:chunks], *(x for x in frames_of(turn.lines, *BLOCKS) if x.msg["id"] in emptied)])
        for line in frames_of(turn.lines, "raw"):
            if (update := as_object(line.msg, "rawValue")) in late:
                late.remove(update)
                yield drop(line)
            elif update.get("sessionUpdate") == "tool_call_update" and str(update.get("toolCallId")) in stale:
                yield drop(line)
        earlier_calls |= turn.calls.keys()
        answer = max(
            (x.number for x in turn.lines if x.dir == "agent>bridge" and "stopReason" in as_object(x.msg, "result")),
            default=None,
        )
        late = [update for line, update in turn.updates(*_CONTENT) if answer and line.number > answer]


def ignore_idle_aborts(transcript: Transcript) -> Iterator[Edit]:
    idle = False  # whether the latest abort came between turns
    turns = TurnTracker()
    for line in transcript.lines:
        turns.place(line)
        if line.is_command("abort"):
            idle = not turns.running
        elif idle and line.dir == "bridge>agent":
            idle = False
            yield from [drop(line)] if line.msg.get("method") == "session/cancel" else ()


def explain_errors(transcript: Transcript) -> Iterator[Edit]:
    exit_code = None
    for turn in turns_of(transcript):
        exit_code = next((line.msg.get("code") or 0 for line in turn.lines if line.is_event("agent-exit")), exit_code)
        error = as_object(turn.end.msg, "error") if turn.end else {}
        if not turn.end or not isinstance(message := error.get("message"), str):
            continue
        environment = [found[0]] if (found := _ENVIRONMENT.match(message)) else []
        refusals = [line.msg["error"] for line in turn.lines if line.dir == "agent>bridge" and line.msg.get("error")]
        if refusals:
            if message.endswith(said := str(refusals[-1].get("message"))):
                details = {"code": refusals[-1].get("code"), "data": refusals[-1].get("data") or ABSENT}
                yield change(turn.end, error=error_like(*environment, said, **details))
        elif exit_code is not None:
            if message.endswith(_CLOSED):
                yield change(turn.end, error=error_like(*environment, f"code {exit_code}"))
        elif error.get("name") == CapabilityUnsupportedError.wire_name:
            yield change(turn.end, error=error_like(name=error["name"]))
        elif not any(line.dir == "bridge>agent" and line.msg.get("method") == "session/prompt" for line in turn.lines):
            yield change(turn.end, error=error_like(*environment))


def restart_dead_agents(transcript: Transcript) -> Iterator[Edit]:
    """What a restarted agent would say was never recorded, so the expectation ends with the turn of the crash."""
    replies = (
        as_object(line.msg, "result", "agentCapabilities") for line in transcript.lines if line.dir == "agent>bridge"
    )
    restorable = any(one.get("loadSession") or "resume" in as_object(one, "sessionCapabilities") for one in replies)
    lines = transcript.lines
    death = next((index for index, line in enumerate(lines) if line.is_event("agent-exit")), len(lines))
    later = list(dropwhile(lambda line: not line.is_command("start"), lines[death:]))
    if restorable and all(map(_fails_for_want_of_an_agent, split_turns(later)[1:])):
        yield from map(drop, later)


def _fails_for_want_of_an_agent(turn: list[Line]) -> bool:
    frames = [line.msg for line in frames_of(turn)]
    kinds = [frame["type"] for frame in frames]
    return kinds in (["error"], ["bridge-thread", "stream-start", "error"]) and str(
        as_object(frames[-1], "error").get("message")
    ).endswith(_CLOSED)


def reword_the_mcp_server(transcript: Transcript) -> Iterator[Edit]:
    tools = {}
    for line in transcript.lines:
        if line.dir == "agent>mcp":
            tools[line.msg.get("id")] = str(as_object(line.msg, "params").get("name", ""))
        elif line.dir == "mcp>agent" and (about := as_object(line.msg, "result", "serverInfo")):
            yield change(line, result=line.msg["result"] | {"serverInfo": about | {"version": containing()}})
        elif line.dir == "mcp>agent" and (error := as_object(line.msg, "error")):
            named = [name for name in [tools.get(line.msg.get("id"))] if name and name in str(error.get("message"))]
            yield change(line, error=error | {"message": containing(*named)})


def reword_refusals(transcript: Transcript) -> Iterator[Edit]:
    for line in transcript.lines:
        if line.frame_type == "user-message-response" and "error" in line.msg:
            yield change(line, error={"message": containing()})
