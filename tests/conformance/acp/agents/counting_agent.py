#!/usr/bin/env python3
"""An agent with no model that counts to five in each turn. Its argument says what it does about a cancel."""

import json
import sys
import threading
import time

(manner,) = sys.argv[1:]
cancels, writing = {}, threading.Lock()


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def count(id, session, cancelled):
    for number in range(5):
        chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": f"{number} "}}
        send(method="session/update", params={"sessionId": session, "update": chunk})
        if time.sleep(0.1) if manner == "counts-on" else cancelled.wait(0.1):
            return send(id=id, result={"stopReason": "cancelled" if manner == "correct" else "end_turn"})
    send(id=id, result={"stopReason": "end_turn"})


for message in map(json.loads, sys.stdin):
    id, method, session = message.get("id"), message["method"], message["params"].get("sessionId")
    if method == "initialize":
        send(id=id, result={"protocolVersion": 1, "agentInfo": {"name": "counting", "version": "1"}})
    elif method == "session/new":
        send(id=id, result={"sessionId": f"s{id}"})
    elif method == "session/prompt":
        cancels[session] = threading.Event()
        threading.Thread(target=count, args=(id, session, cancels[session]), daemon=True).start()
    elif method == "session/cancel" and session in cancels:
        cancels[session].set()
