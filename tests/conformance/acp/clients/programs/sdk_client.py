"""A one-shot client on the official Python SDK: `sdk_client.py VERSION AGENT`, with the prompt on standard input."""

import asyncio
import os
import sys
from pathlib import Path

import acp
from acp import schema


class Version1:
    async def request_permission(self, options, **_):
        allow = next(option for option in options if option.kind == "allow_once")
        return schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": allow.option_id})

    async def session_update(self, **_):
        pass

    async def read_text_file(self, path, line=None, limit=None, **_):
        lines = Path(path).read_text().splitlines(keepends=True)
        return schema.ReadTextFileResponse(content="".join(lines[(line or 1) - 1 :][:limit]))

    async def write_text_file(self, path, content, **_):
        Path(path).write_text(content)


async def speak_1(process, prompt):
    agent = acp.connect_to_agent(Version1(), process.stdin, process.stdout)
    capabilities = schema.ClientCapabilities(fs={"readTextFile": True, "writeTextFile": True})
    info = schema.Implementation(name="sdk-client", version="1")
    answer = await agent.initialize(protocol_version=1, client_capabilities=capabilities, client_info=info)
    if answer.protocol_version == 1:
        session = await agent.new_session(cwd=os.getcwd(), mcp_servers=[])
        await agent.prompt(session_id=session.session_id, prompt=[schema.TextContentBlock(type="text", text=prompt)])


async def speak_2(process, prompt):
    from acp.experimental import v2

    idle = asyncio.Event()

    class Version2:
        async def request_permission(self, options, **_):
            return v2.schema.RequestPermissionResponse(
                outcome={"outcome": "selected", "optionId": options[0].option_id}
            )

        async def session_update(self, update, **_):
            if getattr(update, "state", None) == "idle":
                idle.set()

    agent = v2.connect_to_agent(Version2(), process.stdin, process.stdout)
    answer = await agent.initialize(protocol_version=2, info=v2.schema.Implementation(name="sdk-client", version="1"))
    if answer.protocol_version == 2:
        session = await agent.new_session(cwd=os.getcwd())
        await agent.prompt(session_id=session.session_id, prompt=[v2.schema.TextContentBlock(text=prompt)])
        await idle.wait()


async def main(version, executable, prompt):
    process = await asyncio.create_subprocess_exec(executable, stdin=-1, stdout=-1, limit=2**24)
    try:
        await {"1": speak_1, "2": speak_2}[version](process, prompt)
    finally:
        process.stdin.close()


asyncio.run(main(*sys.argv[1:], input()))
