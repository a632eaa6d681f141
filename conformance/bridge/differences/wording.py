"""Corrections for messages that our bridges put in other words. Each must still tell of the same cause."""

from collections.abc import Iterator
from typing import Any

from conformance.bridge.compare.diff import ABSENT, Like, containing, including
from conformance.bridge.compare.error_causes import FAILED_STEP, meaning
from conformance.bridge.differences import acp_turn, deepagents_turn
from conformance.bridge.differences.acp_stream import CONNECTION_CLOSED
from conformance.bridge.differences.edits import Edit, change
from conformance.bridge.transcript.format import Transcript, commands_of, sent
from harness._util.json_values import JsonObject, as_object, as_string
from harness.errors import CapabilityUnsupportedError


def _error(message: Like, **fields: Any) -> Like:
    """An error under any name, since that is the name of a class."""
    return including({"name": containing(), "message": message} | fields)


def reword_refusals(transcript: Transcript) -> Iterator[Edit]:
    """A user message is refused in our own words."""
    for line in transcript.lines:
        if line.frame_type == "user-message-response" and "error" in line.msg:
            yield change(line, error={"message": meaning(as_string(line.msg, "error", "message"))})


def reword_agent_errors(transcript: Transcript) -> Iterator[Edit]:
    """An error is in our own words, with the agent's `code` and `data` or its exit code."""
    exit_code = None
    for turn in acp_turn.turns_of(transcript):
        exit_code = next((line.msg.get("code") or 0 for line in turn.lines if line.is_event("agent-exit")), exit_code)
        message = as_string(turn.end.msg, "error", "message") if turn.end else ""
        if not turn.end or not message:
            continue
        failed_step = FAILED_STEP.match(message)
        prefix = [failed_step[0]] if failed_step else []
        refusals = [line.msg["error"] for line in sent(turn.lines, "agent>bridge") if line.msg.get("error")]
        if refusals:
            said = str(refusals[-1].get("message"))
            details = {"code": refusals[-1].get("code"), "data": refusals[-1].get("data") or ABSENT}
            if message.endswith(said):
                yield change(turn.end, error=_error(containing(*prefix, said), **details))
        elif exit_code is not None:
            if message.endswith(CONNECTION_CLOSED):
                yield change(turn.end, error=_error(containing(*prefix, f"code {exit_code}")))
        elif turn.end.msg["error"].get("name") == CapabilityUnsupportedError.wire_name:
            yield change(turn.end, error=_error(meaning(message), name=CapabilityUnsupportedError.wire_name))
        elif all(line.msg.get("method") != "session/prompt" for line in sent(turn.lines, "bridge>agent")):
            yield change(turn.end, error=_error(meaning(message, *prefix)))


def reword_the_mcp_server(transcript: Transcript) -> Iterator[Edit]:
    """The host-tool MCP server has its own version and error messages."""
    tools = {}
    for line in transcript.lines:
        if line.dir == "agent>mcp":
            tools[line.msg.get("id")] = as_string(line.msg, "params", "name")
        elif line.dir == "mcp>agent":
            if about := as_object(line.msg, "result", "serverInfo"):
                yield change(line, result=line.msg["result"] | {"serverInfo": about | {"version": containing()}})
            elif message := as_string(line.msg, "error", "message"):
                tool = tools.get(line.msg.get("id"), "")
                named = [tool] if tool in message else []
                yield change(line, error=line.msg["error"] | {"message": meaning(message, *named)})


def reword_model_errors(transcript: Transcript) -> Iterator[Edit]:
    """An error is in the Python client's words, with the API's status and message."""
    for turn in deepagents_turn.turns_of(transcript):
        message = as_string(turn.end.msg, "error", "message") if turn.end else ""
        if not turn.end or not message:
            continue
        reply = turn.exchanges[-1].reply if turn.exchanges else None
        if reply and _complaint_in(reply.msg):
            pieces = _complaint_in(reply.msg)
            if all(piece in message for piece in pieces):
                yield change(turn.end, error=_error(containing(*pieces)))
        elif not any(commands_of(turn.lines, "abort")):
            yield change(turn.end, error=_error(meaning(message)))


def _complaint_in(reply: JsonObject) -> list[str]:
    """The API's error message, after its status if that is not 200. Empty if there is none."""
    status = [] if reply["status"] == 200 else [str(reply["status"])]
    for holder in (reply.get("body"), *(event["data"] for event in reply.get("events", ()))):
        if said := as_string(holder, "error", "message"):
            return [*status, said]
    return []
