"""Corrections to the text of an ACP recording, and to what happens between its turns."""

from bisect import bisect
from collections.abc import Iterator
from itertools import dropwhile, pairwise

from conformance.bridge.differences.acp_turn import RecordedAcpTurn, turns_of
from conformance.bridge.differences.edits import Edit, add, change, drop
from conformance.bridge.transcript.format import Line, Transcript, TurnTracker, frames_of, sent, split_turns
from harness._util.json_values import JsonObject, as_object, as_string
from harness.protocol.order import BLOCKS

CONNECTION_CLOSED = "ACP connection closed"
"""How upstream's error ends when the agent has exited."""

_CHUNKS = ("agent_message_chunk", "agent_thought_chunk")
_CONTENT = (*_CHUNKS, "user_message_chunk", "tool_call", "tool_call_update")


def split_blocks_at_calls(transcript: Transcript) -> Iterator[Edit]:
    """Text before a call and text after it are two blocks."""
    for turn in turns_of(transcript):
        chunks = [line.number for line, update in turn.updates(*_CHUNKS) if _has_text(update)]
        deltas = list(frames_of(turn.lines, "text-delta", "reasoning-delta"))
        calls = sorted(line.number for line in _calls_that_were_not_held(turn))
        if len(chunks) != len(deltas) or not calls:
            continue
        calls_before = {delta: bisect(calls, chunk) for delta, chunk in zip(deltas, chunks, strict=True)}
        renamed: dict[str, str] = {}
        for previous, line in pairwise(frames_of(turn.lines, *BLOCKS)):
            block = line.msg["id"]
            if previous in calls_before and calls_before.get(line, 0) > calls_before[previous]:
                kind = line.msg["type"].removesuffix("-delta")
                yield add(line, {"type": f"{kind}-end", "id": renamed.get(block, block)})
                renamed[block] = f"acp-{kind}-0{line.number}"
                yield add(line, {"type": f"{kind}-start", "id": renamed[block]})
            yield change(line, id=renamed.get(block, block))


def _has_text(update: JsonObject) -> bool:
    return update["sessionUpdate"] in _CHUNKS and "text" in as_object(update, "content")


def _calls_that_were_not_held(turn: RecordedAcpTurn) -> Iterator[Line]:
    """A host tool's frames, and the permission requests of calls that have not begun. These overtake held text."""
    for call in turn.calls.values():
        if not call.reports:
            yield from call.frames
        yield from (line for line in call.requests if call.merged(line).get("status") != "in_progress")


def drop_late_updates(transcript: Transcript) -> Iterator[Edit]:
    """Text and tool updates that come after their turn has ended are dropped."""
    earlier_calls: set[str] = set()
    for previous, turn in pairwise(turns_of(transcript)):
        late = _updates_after_the_answer(previous)
        earlier_calls |= previous.calls.keys()
        stale_calls = earlier_calls - {str(update.get("toolCallId")) for _, update in turn.updates("tool_call")}
        stale_calls |= {str(update["toolCallId"]) for update in late if "toolCallId" in update}
        for call_id in stale_calls & turn.calls.keys():
            yield from map(drop, turn.calls[call_id].frames)
        yield from _drop_first_deltas(turn, sum(map(_has_text, late)))
        for line in frames_of(turn.lines, "raw"):
            update = as_object(line.msg, "rawValue")
            if update in late:
                late.remove(update)
                yield drop(line)
            elif update.get("sessionUpdate") == "tool_call_update" and str(update.get("toolCallId")) in stale_calls:
                yield drop(line)


def _updates_after_the_answer(turn: RecordedAcpTurn) -> list[JsonObject]:
    answers = [line for line in sent(turn.lines, "agent>bridge") if "stopReason" in as_object(line.msg, "result")]
    return [update for line, update in turn.updates(*_CONTENT) if answers and line.number > answers[-1].number]


def _drop_first_deltas(turn: RecordedAcpTurn, count: int) -> Iterator[Edit]:
    deltas = list(frames_of(turn.lines, "text-delta", "reasoning-delta"))
    emptied = {line.msg["id"] for line in deltas[:count]} - {line.msg["id"] for line in deltas[count:]}
    yield from map(drop, deltas[:count])
    yield from (drop(line) for line in frames_of(turn.lines, *BLOCKS) if line.msg["id"] in emptied)


def ignore_idle_aborts(transcript: Transcript) -> Iterator[Edit]:
    """An `abort` between turns does not reach the agent."""
    aborted_while_idle = False
    turns = TurnTracker()
    for line in transcript.lines:
        turns.place(line)
        if line.is_command("abort"):
            aborted_while_idle = not turns.running
        elif aborted_while_idle and line.dir == "bridge>agent":
            aborted_while_idle = False
            if line.msg.get("method") == "session/cancel":
                yield drop(line)


def restart_dead_agents(transcript: Transcript) -> Iterator[Edit]:
    """An agent that died is started again for the next turn, if it can restore its session."""
    offers = (as_object(line.msg, "result", "agentCapabilities") for line in sent(transcript.lines, "agent>bridge"))
    restorable = any(one.get("loadSession") or "resume" in as_object(one, "sessionCapabilities") for one in offers)
    after_exit = dropwhile(lambda line: not line.is_event("agent-exit"), transcript.lines)
    later_turns = list(dropwhile(lambda line: not line.is_command("start"), after_exit))
    if restorable and all(map(_fails_without_an_agent, split_turns(later_turns)[1:])):
        yield from map(drop, later_turns)  # what a restarted agent would say was never recorded


def _fails_without_an_agent(turn: list[Line]) -> bool:
    frames = [line.msg for line in frames_of(turn)]
    only_fails = [frame["type"] for frame in frames] in (["error"], ["bridge-thread", "stream-start", "error"])
    return only_fails and as_string(frames[-1], "error", "message").endswith(CONNECTION_CLOSED)
