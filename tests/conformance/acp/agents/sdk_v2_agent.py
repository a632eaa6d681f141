"""A correct agent for ACP v2 on the official Python SDK and OpenAI's chat API. With `dual`, it speaks v1 too.

Unlike the reference agent, it answers a prompt before it echoes it, sends its answer whole after the chunks, asks for
permission with a `command` subject, and streams a terminal in pieces that split characters.
"""

import asyncio
import base64
import json
import os
import signal
import sys
import uuid
from contextlib import suppress
from pathlib import Path

from acp import RequestError
from acp.experimental import AgentProtocolRouter, v2

from tests.conformance.acp.agents.openai_chat import STRING, ask_model, function

TOOLS = [function("shell", "Run a shell command.", command=STRING)]
CHOICES = [
    v2.schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once"),
    v2.schema.PermissionOption(option_id="no", name="No", kind="reject_once"),
]
STORE = Path.home() / "sessions"


def new_id():
    return uuid.uuid4().hex


def text_block(text):
    return {"type": "text", "text": text}


class Session:
    def __init__(self, client, id, cwd, messages=(), history=(), keys=()):
        self.client, self.id, self.cwd, self.work = client, id, cwd, None
        self.messages, self.history, self.keys = list(messages), list(history), dict(keys)
        self.state = {"state": "idle"}

    def save(self):
        STORE.mkdir(exist_ok=True)
        stored = {"cwd": self.cwd, "messages": self.messages, "history": self.history, "keys": self.keys}
        (STORE / self.id).write_text(json.dumps(stored))

    async def send(self, kind, /, **fields):
        params = {"sessionId": self.id, "update": {"sessionUpdate": kind, **fields}}
        await self.client.session_update(self.id, v2.schema.UpdateSessionNotification.model_validate(params).update)

    async def record(self, kind, /, **fields):
        self.history.append((kind, fields))
        await self.send(kind, **fields)

    async def become(self, state, **fields):
        self.state = {"state": state, **fields}
        await self.send("state_update", **self.state)

    async def turn(self, message_id, blocks):
        try:
            await self.record("user_message", messageId=message_id, content=blocks)
            await self.become("running")
            text = "\n".join(block.get("text") or block["uri"] for block in blocks)
            self.messages.append({"role": "user", "content": text})
            ending = {"stopReason": await self.converse()}
        except asyncio.CancelledError:
            ending = {"stopReason": "cancelled"}
        except Exception as error:
            ending = {"stopReason": "error", "error": {"code": -32603, "message": repr(error)}}
        self.save()
        await self.become("idle", **ending)

    async def converse(self):
        while True:
            id = new_id()

            async def stream(piece, id=id):
                await self.send("agent_message_chunk", messageId=id, content=text_block(piece))

            said, calls, finish = await ask_model(self.messages, TOOLS, stream)
            if said:
                await self.record("agent_message", messageId=id, content=[text_block(said)])
            results = [{"role": "tool", "tool_call_id": call["id"], "content": await self.use(call)} for call in calls]
            self.messages += [{"role": "assistant", "content": said, "tool_calls": calls or None}, *results]
            if not calls:
                return "max_tokens" if finish == "length" else "end_turn"

    async def use(self, call):
        id, name = new_id(), call["function"]["name"]
        command = json.loads(call["function"]["arguments"]).get("command")
        await self.record("tool_call_update", toolCallId=id, title=name, kind="execute")
        status, output = "cancelled", "It was not allowed."
        try:
            if name != "shell":
                status, output = "failed", "There is no such tool."
            elif await self.is_allowed(id, command):
                status, output = "completed", await self.run(id, command)
        finally:
            await self.record("tool_call_update", toolCallId=id, status=status)
        return output

    async def is_allowed(self, id, command):
        await self.become("requires_action")
        subject = {"type": "command", "command": command, "cwd": self.cwd, "toolCallId": id}
        answer = await self.client.request_permission(self.id, "Run it?", CHOICES, subject=subject)
        await self.become("running")
        return answer.outcome.outcome == "selected" and answer.outcome.option_id == "yes"

    async def run(self, id, command):
        await self.record("terminal_update", terminalId=id, command=command, cwd=self.cwd)
        shown = [{"type": "terminal", "terminalId": id}]
        await self.record("tool_call_update", toolCallId=id, status="in_progress", content=shown)
        pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_shell(
            command, cwd=self.cwd, start_new_session=True, stderr=asyncio.subprocess.STDOUT, **pipes
        )
        output = b""
        try:
            while piece := await process.stdout.read(3):
                output += piece
                await self.record("terminal_output_chunk", terminalId=id, data=base64.b64encode(piece).decode())
            await process.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await self.record("terminal_update", terminalId=id, exitStatus={"exitCode": process.returncode})
        return output.decode(errors="replace")

    async def stop(self):
        if self.work:
            await asyncio.sleep(0)  # a task that is cancelled before its first step would report nothing
            self.work.cancel()
            await asyncio.wait([self.work])


class Agent:
    def __init__(self, client=None):
        self.client, self.sessions = client, {}

    def on_connect(self, client):
        self.client = client

    def session(self, id):
        if id not in self.sessions:
            raise RequestError.session_not_found(id)
        return self.sessions[id]

    async def initialize(self, **_):
        return {"protocolVersion": 2, "info": {"name": "sdk-agent", "version": "2"}, "capabilities": {"session": {}}}

    async def new_session(self, cwd, mcp_servers=None, **_):
        if mcp_servers:
            raise RequestError.invalid_params({"details": "No MCP transport is supported."})
        session = Session(self.client, new_id(), cwd)
        session.save()
        self.sessions[session.id] = session
        return {"sessionId": session.id}

    async def list_sessions(self, cwd=None, cursor=None, **_):
        if cursor is not None:
            raise RequestError.invalid_params({"details": "There is only one page."})
        found = [{"sessionId": file.name, "cwd": json.loads(file.read_text())["cwd"]} for file in STORE.glob("*")]
        return {"sessions": [each for each in found if cwd in (None, each["cwd"])]}

    async def resume_session(self, session_id, replay_from=None, **_):
        if replay_from and replay_from.type != "start":
            raise RequestError.invalid_params({"details": "Unknown cursor."})
        if session_id not in self.sessions and session_id in (file.name for file in STORE.glob("*")):
            self.sessions[session_id] = Session(self.client, session_id, **json.loads((STORE / session_id).read_text()))
        session = self.session(session_id)
        for kind, fields in [*session.history, ("replay_complete", {})] if replay_from else ():
            await session.send(kind, **fields)
        await session.become(**session.state)
        return {}

    async def close_session(self, session_id, **_):
        if session := self.sessions.pop(session_id, None):
            await session.stop()

    async def prompt(self, session_id, prompt, idempotency_key=None, **_):
        session = self.session(session_id)
        if idempotency_key in session.keys:
            return {"messageId": session.keys[idempotency_key]}
        if any(block.type not in ("text", "resource_link") for block in prompt):
            raise RequestError.invalid_params({"details": "Unsupported content."})
        if session.work and not session.work.done():
            await asyncio.wait([session.work])
            if session.state.get("stopReason") == "cancelled":
                raise RequestError.request_cancelled()
        id = new_id()
        if idempotency_key:
            session.keys[idempotency_key] = id
        blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in prompt]
        session.work = asyncio.create_task(session.turn(id, blocks))
        return {"messageId": id}

    async def cancel_session(self, session_id, **_):
        await self.session(session_id).stop()


def version_1(client):
    from tests.conformance.acp.agents import sdk_agent

    agent = sdk_agent.Agent()
    agent.on_connect(client)
    return agent


asyncio.run(AgentProtocolRouter(v1=version_1, v2=Agent).run() if "dual" in sys.argv else v2.run_agent(Agent()))
