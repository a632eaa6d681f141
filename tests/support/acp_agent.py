"""A scripted ACP agent, standard library only. `tests.support.acp` builds its settings and its scripts.

A prompt that is a JSON array is a script of `[step, *arguments]`, each a method of `Turn`. Any other is echoed.
"""

import json
import os
import queue
import subprocess
import sys
import threading
import time

CONFIG = json.loads(os.environ.get("SCRIPTED_ACP", "{}"))
OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
received = []
replies = queue.Queue()
steered = queue.Queue()
cancelled = threading.Event()
writing = threading.Lock()


def write(text):
    with writing:
        sys.stdout.write(text)
        sys.stdout.flush()


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}) + "\n"


class Mcp:
    """A client of the host's tools, over stdio or HTTP."""

    def __init__(self, server):
        self.server = server
        self.answers = queue.Queue()
        if "command" in server:
            env = {entry["name"]: entry["value"] for entry in server["env"]}
            command = [server["command"], *server["args"]]
            self.process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            threading.Thread(target=self.read, daemon=True).start()
        self.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "s", "version": "1"})
        self.ask("tools/list")

    def read(self):
        for text in self.process.stdout:
            message = json.loads(text)
            if message.get("method") == "notifications/tools/list_changed":
                self.send(line(id="again", method="tools/list"))
            elif message["id"] != "again":
                self.answers.put(message)

    def send(self, text):
        self.process.stdin.write(text.encode())
        self.process.stdin.flush()

    def ask(self, method, **params):
        text = line(id=1, method=method, params=params)
        if "command" in self.server:
            self.send(text)
            return self.answers.get()
        from urllib.request import ProxyHandler, Request, build_opener

        headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        headers |= {entry["name"]: entry["value"] for entry in self.server["headers"]}
        return json.load(build_opener(ProxyHandler({})).open(Request(self.server["url"], text.encode(), headers)))


class Session:
    def __init__(self, id, servers):
        self.id, self.servers, self.server, self.mcp = id, servers, servers[-1], None
        self.path = os.path.expanduser(f"~/.scripted-{id}")
        if CONFIG.get("mcp", "eager") == "eager" or (CONFIG["mcp"] == "http-only" and "url" in self.server):
            self.mcp = Mcp(self.server)

    def history(self):
        with open(self.path) as file:
            return [json.loads(text) for text in file]

    def remember(self, *prompts):
        with open(self.path, "a") as file:
            file.writelines(json.dumps(prompt) + "\n" for prompt in prompts)


class Turn:
    def __init__(self, session, id):
        self.session, self.id, self.over = session, id, False

    def run(self, text):
        if CONFIG.get("mcp") == "lazy" and not self.session.mcp:
            self.session.mcp = Mcp(self.session.server)
        text = text.removeprefix("/compact ")  # so that its instructions can be a script
        for step, *arguments in json.loads(text) if text.startswith("[") else [["say", text]]:
            getattr(self, step)(*arguments)
        self.end({"stopReason": "cancelled" if cancelled.is_set() else "end_turn"})

    def update_line(self, update):
        return line(method="session/update", params={"sessionId": self.session.id, "update": update})

    def update(self, update):
        write(self.update_line(update))

    def say(self, text, times=1):
        text = text if isinstance(text, str) else json.dumps(text)
        chunk = self.update_line({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})
        for done in range(0, times, 500):
            write(chunk * min(500, times - done))

    def request(self, method, params):
        """Ask the client, and say its reply."""
        write(line(id="asked", method=method, params={"sessionId": self.session.id, **params}))
        reply = replies.get()
        self.say(reply.get("result", reply.get("error")))

    def ask(self, call, update):
        """Ask for permission, and send an update before any answer can come."""
        params = {"sessionId": self.session.id, "toolCall": call, "options": OPTIONS}
        write(line(id="asked", method="session/request_permission", params=params) + self.update_line(update))

    def await_answer(self):
        self.say(replies.get()["result"]["outcome"]["optionId"])

    def permission(self, call, options=None, then=None):
        """Ask for permission, finish the call with the fields `then`, and say the option chosen, or `cancelled`."""
        params = {"sessionId": self.session.id, "toolCall": call, "options": OPTIONS if options is None else options}
        write(line(id="asked", method="session/request_permission", params=params))
        chosen = replies.get()["result"]["outcome"].get("optionId", "cancelled")
        status = "completed" if chosen == "allow_once" else "failed"
        ending = {"sessionUpdate": "tool_call_update", "toolCallId": call["toolCallId"], "status": status}
        self.update(ending | (then or {}))
        self.say(chosen)

    def host_tool(self, name, arguments, times=1):
        """Call a host tool, report that as Claude Code does, and say the result."""
        for _ in range(times):
            call = {"toolCallId": os.urandom(4).hex(), "name": f"mcp__ai-sdk-harness-tools__{name}", "title": name}
            self.update({"sessionUpdate": "tool_call", "status": "in_progress", "rawInput": arguments, **call})
            reply = self.session.mcp.ask("tools/call", name=name, arguments=arguments)
            self.update({"sessionUpdate": "tool_call_update", "toolCallId": call["toolCallId"], "status": "completed"})
        self.say(reply["result"]["content"][0]["text"] if "result" in reply else reply["error"])

    def mcp_tool(self, server_name, name):
        """Call a tool of one of the user's MCP servers, and say the result."""
        [server] = [server for server in self.session.servers if server["name"] == server_name]
        self.say(Mcp(server).ask("tools/call", name=name, arguments={})["result"]["content"][0]["text"])

    def replay(self, skip=0):
        """Send the earlier prompts, and what their scripts sent, as history."""
        history = self.session.history()
        for prompt in history[: len(history) - skip]:
            self.update({"sessionUpdate": "user_message_chunk", "content": {"type": "text", "text": prompt}})
            for step, *arguments in json.loads(prompt):
                getattr(self, step)(*arguments)

    def report(self):
        """Say what this process knows, as JSON."""
        history = self.session.history()
        self.say({"received": received, "env": dict(os.environ), "pid": os.getpid(), "history": history})

    def shell(self, command):
        self.say(subprocess.run(command, shell=True, capture_output=True, text=True).stdout)

    def await_steering(self):
        self.say(steered.get())

    def await_cancel(self):
        cancelled.wait()

    def await_file(self, path):
        while not os.path.exists(path):
            time.sleep(0.01)

    def touch(self, path):
        open(path, "w").close()

    def sleep(self, seconds):
        time.sleep(seconds)

    def babble(self):
        while True:
            self.say("more ")
            time.sleep(0.05)

    def start_child(self):
        self.say(subprocess.Popen(["sleep", "600"]).pid)

    def stdout(self, text, times=1):
        write(text * times)

    def stderr(self, text):
        print(os.path.expandvars(text), file=sys.stderr, flush=True)

    def exit(self, code):
        os._exit(code)

    def end(self, result=None, error=None):
        """Answer the prompt now. Later steps still run."""
        if not self.over:
            self.over = True
            write(line(id=self.id, error=error) if error else line(id=self.id, result=result))


def serve():
    session = None
    write(CONFIG.get("banner", ""))
    if CONFIG.get("ignores"):
        print("pid", os.getpid(), file=sys.stderr, flush=True)
        open("started", "w").close()
    for text in sys.stdin:
        message = json.loads(text)
        method, params, result = message.get("method"), message.get("params", {}), {}
        if not method:
            replies.put(message)
            continue
        received.append({"method": method, "params": params})
        if method in CONFIG.get("ignores", ()):
            with open("ignoring", "w") as file:
                file.write(str(os.getpid()))
            continue
        if error := CONFIG.get("errors", {}).get(method):
            write(line(id=message["id"], error=error))
            continue
        if method == "initialize":
            capabilities = {"loadSession": True, "sessionCapabilities": {"resume": {}}}
            result = {"protocolVersion": 1, "agentCapabilities": capabilities} | CONFIG.get("initialize", {})
        elif method == "session/new":
            session = Session(os.urandom(4).hex(), params["mcpServers"])
            session.remember()
            result = {"sessionId": session.id} | CONFIG.get("session", {})
        elif method in ("session/load", "session/resume"):
            session = Session(params["sessionId"], params["mcpServers"])
            if not os.path.exists(session.path):
                write(line(id=message["id"], error={"code": -32002, "message": "No such session"}))
                continue
            if method == "session/load" and not CONFIG.get("replays_late"):
                Turn(session, None).say("replayed history")
            result = CONFIG.get("session", {})
            if CONFIG.get("replays_late") == "after the answer":
                threading.Timer(0.1, Turn(session, None).replay).start()
        elif method == "_session/steering":
            text = params["prompt"][0]["text"]
            steered.put(text)
            result = {"outcome": CONFIG.get("steering_outcomes", {}).get(text, "injected")}
        elif method == "session/cancel":
            cancelled.set()
            continue
        elif method == "session/prompt":
            cancelled.clear()
            session.remember(prompt := params["prompt"][-1].get("text", ""))
            threading.Thread(target=Turn(session, message["id"]).run, args=[prompt], daemon=True).start()
            continue
        write(line(id=message["id"], result=result))
        if method in ("session/new", "session/load", "session/resume") and "commands" in CONFIG:
            listing = {"sessionUpdate": "available_commands_update", "availableCommands": CONFIG["commands"]}
            Turn(session, None).update(listing)


if __name__ == "__main__":
    serve()
