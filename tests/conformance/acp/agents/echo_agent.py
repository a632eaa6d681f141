#!/usr/bin/env python3
"""A correct agent with no model, capabilities or concurrency. `--deaf` makes it ask first and ignore a cancel."""

import json
import sys

sessions = []


def send(**message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\r\n")
    sys.stdout.flush()


def update(session, kind, **fields):
    send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}})


def answer(method, params):
    if method == "initialize":
        return {"result": {"protocolVersion": 1, "agentInfo": {"name": "echo", "version": "1"}}}
    if method == "session/new":
        sessions.append(f"s{len(sessions)}")
        update(sessions[-1], "available_commands_update", availableCommands=[])  # before the client knows the id
        return {"result": {"sessionId": sessions[-1]}}
    if method != "session/prompt":
        return {"error": {"code": -32601, "message": "Method not found"}}
    if params["sessionId"] not in sessions:
        return {"error": {"code": -32602, "message": "No such session"}}
    if "--deaf" in sys.argv:
        call = {"toolCallId": f"call-{params['prompt'][0]['text'][:12]}"}
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
        question = {"sessionId": params["sessionId"], "toolCall": call, "options": options}
        send(id="ask", method="session/request_permission", params=question)
        while json.loads(sys.stdin.readline()).get("id") != "ask":
            pass
    update(params["sessionId"], "agent_message_chunk", content=params["prompt"][0])
    return {"result": {"stopReason": "end_turn"}}


while line := sys.stdin.readline():
    if "id" in (request := json.loads(line)):
        send(id=request["id"], **answer(request["method"], request["params"]))
