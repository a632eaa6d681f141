"""An agent on the official SDK, which validates all that the bridge sends it."""

import asyncio

from acp import run_agent, schema


class Agent:
    def on_connect(self, conn):
        self.client = conn
        self.cancelled = asyncio.Event()

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, mcp_servers, **_):
        self.servers = [f"{type(server).__name__} {server.name}" for server in mcp_servers]
        return schema.NewSessionResponse(session_id="s")

    async def prompt(self, session_id, prompt, **_):
        if prompt[0].text == "wait":
            await self.say("waiting")
            await self.cancelled.wait()
            return schema.PromptResponse(stop_reason="cancelled")
        call = schema.ToolCallUpdate(tool_call_id="c", title="Run make", kind="execute", raw_input={"command": "make"})
        options = [
            schema.PermissionOption(option_id=kind, name=kind, kind=kind) for kind in ("allow_once", "reject_once")
        ]
        answer = await self.client.request_permission(session_id="s", tool_call=call, options=options)
        done = schema.ToolCallProgress(session_update="tool_call_update", tool_call_id="c", status="completed")
        await self.client.session_update(session_id="s", update=done)
        await self.say(f"{answer.outcome.option_id} with {self.servers[0]}")
        return schema.PromptResponse(stop_reason="end_turn")

    async def cancel(self, session_id, **_):
        self.cancelled.set()

    async def say(self, text):
        content = schema.TextContentBlock(type="text", text=text)
        chunk = schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)
        await self.client.session_update(session_id="s", update=chunk)


asyncio.run(run_agent(Agent()))
