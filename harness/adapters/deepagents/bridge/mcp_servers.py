"""Connections to MCP servers. Only a session that has some imports this."""

import asyncio
import os
import re
import sys
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from harness.adapters.deepagents.bridge.run import McpTool, Outcome
from harness.bridge.guard import Guard
from harness.errors import TurnError
from harness.protocol import codec
from harness.protocol.codec import Frame

CONNECT_SECONDS = 60
CALL_SECONDS = 600


class McpServer:
    """A task of its own holds the connection, because the client must be closed by the task that opened it."""

    def __init__(self, name: str, definition: Frame, work_dir: str, guard: Guard) -> None:
        self.definition = definition
        self.broken = False
        self._name = name
        self._work_dir = work_dir
        self._guard = guard
        self._tools = asyncio.Future[dict[str, McpTool]]()
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._hold())

    async def tools(self) -> dict[str, McpTool]:
        outcomes: list[asyncio.Future[Any]] = [self._tools, self._task]
        await asyncio.wait(outcomes, timeout=CONNECT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not self._tools.done():
            self.broken = True
            cause = self._task.result() if self._task.done() else f"no answer in {CONNECT_SECONDS} s"
            raise TurnError(f"The MCP server {self._name!r} could not be reached: {cause}")
        return self._tools.result()

    async def close(self) -> None:
        self._closing.set()
        if not self._tools.done():
            self._task.cancel()
        await asyncio.wait([self._task])

    async def _hold(self) -> str:
        """Returns why the connection ended."""
        try:
            async with AsyncExitStack() as stack:
                client = await self._connect(stack)
                self._tools.set_result(await self._list_tools(client))
                await self._closing.wait()
        except Exception as error:
            return _cause(error)
        finally:
            self.broken = True
        return "it was closed"

    async def _connect(self, stack: AsyncExitStack) -> Client:
        definition = self.definition

        async def over(transport: Any) -> Client:
            return await stack.enter_async_context(Client(transport, mode="legacy"))

        if "command" in definition:
            self._guard.start()
            server = StdioServerParameters(
                command=definition["command"],
                args=definition.get("args") or [],
                env={**os.environ, **(definition.get("env") or {}), **self._guard.mark},
                cwd=os.path.join(self._work_dir, definition.get("cwd") or ""),
            )
            return await over(stdio_client(server, errlog=sys.__stderr__ or sys.stderr))
        url, headers = definition["url"], definition.get("headers")
        if (definition.get("transport") or definition.get("type")) != "sse":
            statuses: list[int] = []

            async def note(response: httpx2.Response) -> None:
                statuses[:] = [response.status_code]

            timeout = httpx2.Timeout(CONNECT_SECONDS, read=None)
            http = httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks={"response": [note]})
            try:
                return await over(streamable_http_client(url, http_client=await stack.enter_async_context(http)))
            except Exception:
                # These are how a server that has only the older transport answers.
                if statuses not in ([400], [404], [405]) or definition.get("automaticSSEFallback") is False:
                    raise
        return await over(sse_client(url, headers=headers))

    async def _list_tools(self, client: Client) -> dict[str, McpTool]:
        tools, cursor = {}, None
        while True:
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                name = re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{self._name}__{tool.name}")
                tools[name] = McpTool(tool.description or "", tool.input_schema, partial(self._call, client, tool.name))
            if not (cursor := page.next_cursor):
                return tools

    async def _call(self, client: Client, name: str, arguments: Frame) -> Outcome:
        seconds = self.definition.get("defaultToolTimeout", CALL_SECONDS * 1000) / 1000
        try:
            result = await client.call_tool(name, arguments, read_timeout_seconds=seconds)
        except Exception as error:
            self.broken |= getattr(error, "code", types.CONNECTION_CLOSED) == types.CONNECTION_CLOSED
            return f"Error: The MCP server {self._name!r} failed: {_cause(error)}", True
        blocks = [_block(item) for item in result.content]
        if not blocks:
            return codec.dumps_text(result.structured_content), result.is_error
        return blocks[0]["text"] if len(blocks) == 1 and "text" in blocks[0] else blocks, result.is_error


def _block(item: types.ContentBlock) -> Frame:
    match item:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return {"type": "text", "text": text}
        case types.ImageContent():
            return {"type": "image", "base64": item.data, "mime_type": item.mime_type}
        case types.ResourceLink():
            return {"type": "text", "text": item.model_dump_json(by_alias=True, exclude_none=True)}
        case _:
            return {"type": "text", "text": f"[{item.type} content, which the model cannot read]"}


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, httpx2.HTTPStatusError):
        # Its message has the URL, which may hold a key.
        return f"HTTP status {error.response.status_code}"
    return str(error) or type(error).__name__
