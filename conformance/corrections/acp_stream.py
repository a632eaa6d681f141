"""Corrections to the text and errors of an ACP recording."""

import re
from collections.abc import Iterator
from itertools import pairwise

from conformance.corrections.acp_turn import turns_of
from conformance.corrections.edits import Edit, add_frame, change, drop
from conformance.transcripts.compare import ABSENT, containing, error_like
from conformance.transcripts.model_traffic import object_at
from conformance.transcripts.transcript import Transcript, frames_of
from harness.errors import CapabilityUnsupportedError

_STAGE = re.compile(r"ACP (session initialization|session cancellation|prompt update stream) failed: ")


def split_blocks_at_calls(transcript: Transcript) -> Iterator[Edit]:
    """Upstream's hold lets a call overtake text, which then joins the text that came after the call."""
    for turn in turns_of(transcript):
        chunks = [
            line
            for line, update in turn.updates("agent_message_chunk", "agent_thought_chunk")
            if "text" in object_at(update, "content")
        ]
        deltas = list(frames_of(turn.lines, "text-delta", "reasoning-delta"))
        requests = [
            line
            for call in turn.calls.values()
            for line in call.requests
            if not call.merged(line).get("status") == "in_progress"
        ]
        hosted = [line for call in turn.calls.values() if not call.reports for line in call.frames]
        breaks = [line.number for line in (*requests, *hosted)]
        if len(chunks) != len(deltas) or not breaks:
            continue
        renamed: dict[str, str] = {}
        sources = dict(zip(deltas, chunks, strict=True))
        for before, line in pairwise(
            frames_of(turn.lines, *(f"{k}-{p}" for k in ("text", "reasoning") for p in ("start", "delta", "end")))
        ):
            block = line.msg["id"]
            if (
                before in sources
                and line in sources
                and any(sources[before].number < n < sources[line].number for n in breaks)
            ):
                kind = str(line.frame_type).removesuffix("-delta")
                yield add_frame(line, {"type": f"{kind}-end", "id": renamed.get(block, block)})
                renamed[block] = f"acp-{kind}-{1_000_000 + line.number}"
                yield add_frame(line, {"type": f"{kind}-start", "id": renamed[block]})
            yield change(line, id=renamed.get(block, block))


def explain_errors(transcript: Transcript) -> Iterator[Edit]:
    exit_code = None
    for turn in turns_of(transcript):
        exit_code = next((line.msg.get("code") or 0 for line in turn.lines if line.is_event("agent-exit")), exit_code)
        error = object_at(turn.end.msg, "error") if turn.end else {}
        if not turn.end or not isinstance(message := error.get("message"), str):
            continue
        stage = [found[0]] if (found := _STAGE.match(message)) else []
        refusals = [line.msg["error"] for line in turn.lines if line.dir == "agent>bridge" and line.msg.get("error")]
        if refusals:
            if message.endswith(said := str(refusals[-1].get("message"))):
                details = {"code": refusals[-1].get("code"), "data": refusals[-1].get("data") or ABSENT}
                yield change(turn.end, error=error_like(*stage, said, **details))
        elif exit_code is not None:
            if message.endswith("ACP connection closed"):
                yield change(turn.end, error=error_like(*stage, f"code {exit_code}"))
        elif error.get("name") == CapabilityUnsupportedError.wire_name:
            yield change(turn.end, error=error_like(name=error["name"]))
        elif not any(line.dir == "bridge>agent" and line.msg.get("method") == "session/prompt" for line in turn.lines):
            yield change(turn.end, error=error_like(*stage))


def restart_dead_agents(transcript: Transcript) -> Iterator[Edit]:
    """What a restarted agent would say was never recorded, so the expectation ends with the turn of the crash."""
    replies = (
        object_at(line.msg, "result", "agentCapabilities") for line in transcript.lines if line.dir == "agent>bridge"
    )
    restorable = any(one.get("loadSession") or "resume" in object_at(one, "sessionCapabilities") for one in replies)
    died = over = False
    for line in transcript.lines if restorable else ():
        died |= line.is_event("agent-exit")
        if over := over or (died and line.is_command("start")):
            yield drop(line)


def reword_the_mcp_server(transcript: Transcript) -> Iterator[Edit]:
    tools = {}
    for line in transcript.lines:
        if line.dir == "agent>mcp":
            tools[line.msg.get("id")] = str(object_at(line.msg, "params").get("name", ""))
        elif line.dir == "mcp>agent" and (about := object_at(line.msg, "result", "serverInfo")):
            yield change(line, result=line.msg["result"] | {"serverInfo": about | {"version": containing()}})
        elif line.dir == "mcp>agent" and (error := object_at(line.msg, "error")):
            named = [name for name in [tools.get(line.msg.get("id"))] if name and name in str(error.get("message"))]
            yield change(line, error=error | {"message": containing(*named)})


def reword_refusals(transcript: Transcript) -> Iterator[Edit]:
    for line in transcript.lines:
        if line.frame_type == "user-message-response" and "error" in line.msg:
            yield change(line, error={"message": containing()})
