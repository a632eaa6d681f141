"""A correct agent on threads, which calls Gemini's usual host whatever the environment says.

It takes one turn at a time, notices a cancel only between two chunks, sends a message only once it is whole, never asks
for permission, reports a tool call only when it is over, starts MCP servers at the first prompt, and never exits.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import urllib.request
import uuid
from contextlib import suppress
from http.client import HTTPException

URL = "https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent?alt=sse"
SHELL = {"name": "sh", "parameters": {"type": "OBJECT", "properties": {"script": {"type": "STRING"}}}}
writing, one_turn = threading.Lock(), threading.Lock()
sessions = {}


def send(**message):
    with writing:
        print(json.dumps(message | {"jsonrpc": "2.0"}), flush=True)


class Session:
    def __init__(self, params):
        self.id, self.cwd, self.servers = str(uuid.uuid4()), params["cwd"], list(params["mcpServers"])
        self.contents, self.tools, self.mcp, self.cancelled, self.process = [], [SHELL], {}, False, None

    def update(self, kind, **fields):
        send(method="session/update", params={"sessionId": self.id, "update": {"sessionUpdate": kind, **fields}})

    def connect(self, server):
        env = os.environ | {variable["name"]: variable["value"] for variable in server["env"]}
        pipe = subprocess.PIPE
        process = subprocess.Popen([server["command"], *server["args"]], env=env, stdin=pipe, stdout=pipe, text=True)

        def call(method, **params):
            print(json.dumps({"jsonrpc": "2.0", "id": 0, "method": method, "params": params}), file=process.stdin)
            process.stdin.flush()
            return json.loads(process.stdout.readline())["result"]

        call("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "t", "version": "1"})
        for tool in call("tools/list")["tools"]:
            self.mcp[tool["name"]] = call
            self.tools.append({"name": tool["name"], "parametersJsonSchema": tool["inputSchema"]})

    def ask_model(self):
        body = json.dumps({"contents": self.contents, "tools": [{"functionDeclarations": self.tools}]}).encode()
        parts, finish = [], None
        with urllib.request.urlopen(urllib.request.Request(URL, body, {"content-type": "application/json"})) as stream:
            for line in stream:
                if self.cancelled:
                    break
                for candidate in json.loads(line[5:]).get("candidates", ()) if line.startswith(b"data:") else ():
                    parts += candidate.get("content", {}).get("parts", [])
                    finish = candidate.get("finishReason")
        if not finish and not self.cancelled:
            raise ConnectionError("The answer broke off.")
        return parts, finish

    def use(self, call):
        name, given, status = call["name"], call.get("args", {}), "completed"
        if name == "sh":
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
            self.process = subprocess.Popen(given["script"], shell=True, cwd=self.cwd, start_new_session=True, **pipes)
            output = self.process.communicate()[0]
        elif name in self.mcp:
            output = json.dumps(self.mcp[name]("tools/call", name=name, arguments=given))
        else:
            output, status = "No such tool.", "failed"
        self.update("tool_call", toolCallId=str(uuid.uuid4()), title=name, status=status, rawOutput=output)
        return {"functionResponse": {"name": name, "response": {"output": output}}}

    def turn(self, prompt):
        while self.servers:
            self.connect(self.servers.pop())
        self.contents.append(
            {"role": "user", "parts": [{"text": block.get("text") or block["name"]} for block in prompt]}
        )
        while not self.cancelled:
            parts, finish = self.ask_model()
            if text := "".join(part.get("text", "") for part in parts):
                self.update("agent_message_chunk", content={"type": "text", "text": text})
            results = [self.use(part["functionCall"]) for part in parts if "functionCall" in part]
            self.contents.append({"role": "model", "parts": parts})
            if not results and not self.cancelled:
                return "max_tokens" if finish == "MAX_TOKENS" else "end_turn"
            self.contents.append({"role": "user", "parts": results})
        return "cancelled"

    def answer(self, id, prompt):
        with one_turn:
            try:
                send(id=id, result={"stopReason": self.turn(prompt)})
            except (OSError, HTTPException) as error:
                self.update("agent_message_chunk", content={"type": "text", "text": f"The model failed: {error}"})
                send(id=id, result={"stopReason": "end_turn"})


def handle(method, params, id=None, **_):
    session = sessions.get(params.get("sessionId"))
    if method == "initialize":
        send(id=id, result={"protocolVersion": 1, "agentInfo": {"name": "threaded", "version": "1"}})
    elif method == "session/new" and "cwd" in params:
        session = Session(params)
        sessions[session.id] = session
        send(id=id, result={"sessionId": session.id, "modes": None})
    elif method == "session/prompt" and session:
        session.cancelled = False
        threading.Thread(target=session.answer, args=(id, params["prompt"])).start()
    elif method == "session/cancel":
        session.cancelled = True
        with suppress(AttributeError, ProcessLookupError):
            os.killpg(session.process.pid, signal.SIGTERM)
    elif id is not None:
        code = -32602 if method in ("session/new", "session/prompt") else -32601
        send(id=id, error={"code": code, "message": "No."})


for line in sys.stdin:
    handle(**json.loads(line))
threading.Event().wait()
