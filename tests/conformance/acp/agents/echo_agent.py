#!/usr/bin/env python3
"""A correct agent for ACP v1 with no model, capabilities or concurrency, unless a flag spoils it.

`--deaf` makes it ask first and ignore a cancel. `--claims-2` makes it name version 2 when asked for just that.
`--strict` makes it refuse an `initialize` that lacks `clientCapabilities`.
"""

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
        if "--strict" in sys.argv and "clientCapabilities" not in params:
            return {"error": {"code": -32602, "message": "No clientCapabilities"}}
        version = 2 if "--claims-2" in sys.argv and params["protocolVersion"] == 2 else 1
        return {"result": {"protocolVersion": version, "agentInfo": {"name": "echo", "version": "1"}}}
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
