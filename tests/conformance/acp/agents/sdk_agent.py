"""A correct agent on the official SDK and OpenAI's chat API.

Unlike the reference agent, it wants `authenticate`, has tools only where the client lends it files or terminals, and
introduces a tool call by its permission request.
"""

import asyncio
import json
import uuid
from pathlib import Path

import acp
from acp import schema

from tests.conformance.acp.agents.openai_chat import STRING, ask_model, function

EXEC = function("execProgram", "Run a program.", argv={"type": "array", "items": STRING}, reason=STRING)
VIEW = function("viewDocument", "Show a file.", filename=STRING)
SAVE = function("saveDocument", "Save a file.", filename=STRING, body=STRING)
CHOICES = [
    schema.PermissionOption(option_id="always", name="Always", kind="allow_always"),
    schema.PermissionOption(option_id="never", name="Never", kind="reject_always"),
]


class Session:
    def __init__(self, agent, cwd):
        self.id, self.client, self.cwd, self.work = uuid.uuid4().hex, agent.client, cwd, None
        self.messages = [{"role": "system", "content": f"You work in {cwd}."}]
        advertised = {
            "terminal": agent.client_capabilities.terminal,
            **(agent.client_capabilities.fs.model_dump() if agent.client_capabilities.fs else {}),
        }
        needs = ((EXEC, "terminal"), (VIEW, "read_text_file"), (SAVE, "write_text_file"))
        self.tools = [tool for tool, need in needs if advertised.get(need)]
        self.servers = {}

    async def connect(self, server):
        pipe, env = asyncio.subprocess.PIPE, {variable.name: variable.value for variable in server.env}
        process = await asyncio.create_subprocess_exec(server.command, *server.args, env=env, stdin=pipe, stdout=pipe)

        async def call(method, params):
            process.stdin.write(
                f"{json.dumps({'jsonrpc': '2.0', 'id': 1, 'method': method, 'params': params})}\n".encode()
            )
            return json.loads(await process.stdout.readline())["result"]

        client = {"name": "sdk-agent", "version": "1"}
        await call("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
        for tool in (await call("tools/list", {}))["tools"]:
            name = f"{server.name}-{tool['name']}"
            self.servers[name] = tool["name"], call
            self.tools.append({"type": "function", "function": {"name": name, "parameters": tool["inputSchema"]}})

    async def turn(self, text):
        self.messages.append({"role": "user", "content": text})
        while True:
            said, calls, finish = await ask_model(self.messages, self.tools, self.say)
            results = [{"role": "tool", "tool_call_id": call["id"], "content": await self.use(call)} for call in calls]
            self.messages += [{"role": "assistant", "content": said, "tool_calls": calls or None}, *results]
            if not calls:
                return "max_tokens" if finish == "length" else "end_turn"

    async def say(self, piece):
        block = schema.TextContentBlock(type="text", text=piece)
        await self.send(schema.AgentMessageChunk(session_update="agent_message_chunk", content=block))

    async def send(self, update):
        await self.client.session_update(session_id=self.id, update=update)

    async def report(self, id, **fields):
        await self.send(schema.ToolCallProgress(session_update="tool_call_update", tool_call_id=id, **fields))

    async def use(self, call):
        id, name = uuid.uuid4().hex, call["function"]["name"]
        about = schema.ToolCallUpdate(tool_call_id=id, title=name)
        answer = await self.client.request_permission(session_id=self.id, tool_call=about, options=CHOICES)
        try:
            if getattr(answer.outcome, "option_id", None) != "always":
                raise PermissionError("The user said no.")
            await self.report(id, status="in_progress")
            output = await self.run(name, json.loads(call["function"]["arguments"]))
        except (PermissionError, KeyError, acp.RequestError) as error:
            await self.report(id, status="failed")
            return repr(error)
        await self.report(id, status="completed", raw_output=output)
        return output

    async def run(self, name, given):
        client, ours = self.client, {"session_id": self.id}
        path = str(Path(self.cwd, given.get("filename", "")))
        if name == "viewDocument":
            return (await client.read_text_file(path=path, **ours)).content
        if name == "saveDocument":
            await client.write_text_file(path=path, content=given["body"], **ours)
            return "Saved."
        if name != "execProgram":
            tool, call = self.servers[name]
            return json.dumps(await call("tools/call", {"name": tool, "arguments": given}))
        program, *args = given["argv"]
        ours["terminal_id"] = (await client.create_terminal(command=program, args=args, **ours)).terminal_id
        try:
            await client.wait_for_terminal_exit(**ours)
            return (await client.terminal_output(**ours)).output
        finally:
            await client.release_terminal(**ours)


class Agent:
    def __init__(self):
        self.sessions, self.is_signed_in = {}, False

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, client_capabilities=None, **_):
        self.client_capabilities = client_capabilities or schema.ClientCapabilities()
        return acp.InitializeResponse(
            protocol_version=1,
            agent_info=schema.Implementation(name="sdk-agent", version="1"),
            auth_methods=[schema.AuthMethodAgent(id="from-env", name="Use the key in the environment")],
        )

    async def authenticate(self, method_id, **_):
        self.is_signed_in = True
        return acp.AuthenticateResponse()

    async def new_session(self, cwd, mcp_servers=None, **_):
        if not self.is_signed_in:
            raise acp.RequestError.auth_required()
        session = Session(self, cwd)
        for server in mcp_servers or ():
            await session.connect(server)
        self.sessions[session.id] = session
        return acp.NewSessionResponse(session_id=session.id)

    async def prompt(self, prompt, session_id, **_):
        session = self.sessions[session_id]
        text = "\n".join(getattr(block, "text", None) or block.uri for block in prompt)
        session.work = asyncio.create_task(session.turn(text))
        await asyncio.wait([session.work])
        return acp.PromptResponse(stop_reason="cancelled" if session.work.cancelled() else session.work.result())

    async def cancel(self, session_id, **_):
        if work := self.sessions[session_id].work:
            work.cancel()


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent()))
