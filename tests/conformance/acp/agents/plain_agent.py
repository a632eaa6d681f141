"""A small agent that does one thing at a time. Each argument names a habit, which is lazy or only unusual."""

import json
import os
import subprocess
import sys
import urllib.request
import uuid
from pathlib import Path

habits = set(sys.argv[1:])
sessions, client = {}, {}
REMEMBERED = Path.home() / "answer"
OPTION = {"id": "tone", "name": "Tone", "type": "select", "currentValue": "a"}
OPTION["options"] = [{"value": value, "name": value} for value in "abc"]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def tool(name, **fields):
    return {"name": name, "input_schema": {"type": "object", "properties": fields, "required": list(fields)}}


TEXT = {"type": "string"}
TOOLS = [tool("bash", command=TEXT), tool("use_mcp_tool", server_name=TEXT, tool_name=TEXT, arguments=TEXT)]


class Session:
    def __init__(self, params):
        self.id, self.cwd, self.messages, self.previous = uuid.uuid4().hex, Path(params["cwd"]), [], None
        self.tools = [tool("tool_search", query=TEXT)] if "searches" in habits else TOOLS
        self.servers = {server["name"]: self.connect(server) for server in params["mcpServers"]}

    def connect(self, server):
        env = {variable["name"]: variable["value"] for variable in server["env"]}
        pipe = subprocess.PIPE
        process = subprocess.Popen([server["command"], *server["args"]], env=os.environ | env, stdin=pipe, stdout=pipe)

        def call(method, **params):
            process.stdin.write(json.dumps({"id": 0, "method": method, "params": params}).encode() + b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())["result"]

        call("initialize")
        call("tools/list")
        return call

    def say(self, text):
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        for id in sessions if "tells-every-session" in habits else [self.id]:
            send(method="session/update", params={"sessionId": id, "update": update})

    def shown(self, block):
        if block["type"] == "resource":
            return Path(block["resource"]["uri"].removeprefix("file://")).read_text()
        return {"text": block.get("text"), "image": "[image]"}.get(block["type"], " ".join(os.listdir(self.cwd)))

    def is_allowed(self, id):
        if "asks-with-terminals" in habits and not client.get("terminal"):
            return True
        if not REMEMBERED.exists():
            options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "reject_always")]
            question = {"sessionId": self.id, "toolCall": {"toolCallId": id}, "options": options}
            send(id=id, method="session/request_permission", params=question)
            while (answer := json.loads(sys.stdin.readline())).get("id") != id:
                if answer["method"] == "session/cancel":
                    self.stop = "cancelled"
            if "optionId" not in answer["result"]["outcome"]:
                return False
            REMEMBERED.write_text(answer["result"]["outcome"]["optionId"])
        return REMEMBERED.read_text() == "allow_always"

    def use(self, call):
        given = call["input"]
        if call["name"] == "tool_search":
            self.tools = [tool(f"{name}_lookup", key=TEXT) for name in self.servers]
            return "Found."
        if call["name"].endswith("_lookup"):
            server = self.servers[call["name"].removesuffix("_lookup")]
            return json.dumps(server("tools/call", name=call["name"], arguments=given))
        if call["name"] == "use_mcp_tool":
            arguments = json.loads(given["arguments"])
            return json.dumps(
                self.servers[given["server_name"]]("tools/call", name=given["tool_name"], arguments=arguments)
            )
        if not self.is_allowed(call["id"]):
            return "Refused."
        done = subprocess.run(given["command"], shell=True, cwd=self.cwd, input=b"", capture_output=True, check=False)
        return f"{done.stdout.decode()}Exit code {done.returncode}."

    def ask_model(self):
        body = {"model": "m", "max_tokens": 9, "messages": self.messages, "tools": self.tools}
        if "keeps-a-thread" in habits and self.previous:  # the provider has the tools and the earlier messages
            thread = {"type": "continue", "previous_message_id": self.previous}
            body = {"model": "m", "max_tokens": 9, "messages": self.messages[-1:], "thread": thread}
        elif "keeps-a-thread" in habits:
            body["thread"] = {"type": "create"}
        if "names-no-history" in habits:
            body |= {"messages": self.messages[-1:], "previous_response_id": "resp_unknown"}
        with urllib.request.urlopen(
            f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages", json.dumps(body).encode()
        ) as got:
            answer = json.load(got)
        self.previous = answer["id"]
        self.messages.append({"role": "assistant", "content": answer["content"]})
        return answer["content"]

    def turn(self, prompt):
        self.stop = "end_turn"
        if "silent" in habits:
            return
        if not self.messages:
            self.say("Welcome! ")
        content = [{"type": "text", "text": self.shown(block)} for block in prompt]
        while content:
            self.messages.append({"role": "user", "content": content})
            if self.stop == "cancelled":
                return
            try:
                blocks = self.ask_model()
            except OSError:
                return
            self.say("".join(block.get("text", "") for block in blocks))
            calls = [block for block in blocks if block["type"] == "tool_use"]
            content = [{"type": "tool_result", "tool_use_id": c["id"], "content": self.use(c)} for c in calls]


def answer(method, params):
    if method == "initialize":
        client.update(params.get("clientCapabilities", {}))
        offered = {"loadSession": True, "promptCapabilities": {"image": True, "embeddedContext": True}}
        about = {"agentInfo": {"name": "plain", "version": "1"}, "authMethods": [{"id": "key", "name": "Key"}]}
        return {"protocolVersion": 1, "agentCapabilities": offered | {"auth": {"logout": {}}}, **about}
    if method in ("authenticate", "logout"):
        client["has_signed_in"] = True
        return {}
    if method == "session/new":
        session = Session(params)
        sessions[session.id] = session
        return {"sessionId": session.id, "configOptions": [OPTION]}
    if method == "session/prompt":
        session = sessions[params["sessionId"]]
        session.turn(params["prompt"])
        return {"stopReason": session.stop}
    if method == "session/set_config_option" and params["value"] == "a":
        return {"configOptions": [OPTION]}
    return {} if method == "session/load" else None


while line := sys.stdin.readline():
    request = json.loads(line)
    if request["method"] == "session/new" and "has_signed_in" not in client:
        send(id=request["id"], error={"code": -32000, "message": "Sign in."})
    elif "id" in request:
        try:
            result = answer(request["method"], request["params"])
        except KeyError:
            result = None
        outcome = {"error": {"code": -32602, "message": "No."}} if result is None else {"result": result}
        send(id=request["id"], **outcome)
