"""Connections to MCP servers. Only a session that has some imports this."""

import asyncio
import math
import os
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from pydantic import ValidationError

from harness import limits
from harness.adapters.deepagents.bridge.mcp.results import content_of, keep_readable
from harness.adapters.deepagents.bridge.run import McpTool, Outcome
from harness.bridge.reaper import Guard
from harness.errors import TurnError
from harness.protocol.frames import Frame

CONNECT_SECONDS = 60
CALL_SECONDS = 600


class McpConnection:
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

        if "command" in definition:
            self._guard.start()
            os.makedirs(self._work_dir, exist_ok=True)  # a command may have removed it
            server = StdioServerParameters(
                command=definition["command"],
                args=definition.get("args") or [],
                env={**os.environ, **(definition.get("env") or {}), **self._guard.mark},
                cwd=os.path.join(self._work_dir, definition.get("cwd") or ""),
                encoding=definition.get("encoding") or "utf-8",
            )
            return await _open(stack, lambda: stdio_client(server, errlog=sys.__stderr__ or sys.stderr))
        # The SDK's limit on an event, 1 MiB, is less than many an image.
        longest = limits.LINE_BYTES
        url, headers = definition["url"], definition.get("headers")
        if (definition.get("transport") or definition.get("type")) != "sse":
            statuses: list[int] = []

            async def note(response: httpx2.Response) -> None:
                statuses[:] = [response.status_code]

            timeout = httpx2.Timeout(CONNECT_SECONDS, read=None)
            http = httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks={"response": [note]})
            await stack.enter_async_context(http)
            try:
                return await _open(
                    stack, lambda: streamable_http_client(url, http_client=http, max_sse_event_size=longest)
                )
            except Exception:
                # These are how a server that has only the older transport answers.
                if statuses not in ([400], [404], [405]) or definition.get("automaticSSEFallback") is False:
                    raise
        return await _open(
            stack, lambda: sse_client(url, headers, sse_read_timeout=math.inf, max_sse_event_size=longest)
        )

    async def _list_tools(self, client: Client) -> dict[str, McpTool]:
        """By the server's own names."""
        tools = {}
        cursor, asked = None, set[str | None]()
        # The last page has no cursor, as the first had. A server that repeats one would be asked for ever.
        while cursor not in asked:
            asked.add(cursor)
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                call = partial(self._call, client, tool.name)
                tools[tool.name] = McpTool(tool.description or tool.title or "", tool.input_schema, call)
            cursor = page.next_cursor
        return tools

    async def _call(self, client: Client, name: str, arguments: Frame) -> tuple[Outcome, Frame | None]:
        seconds = self.definition.get("defaultToolTimeout", CALL_SECONDS * 1000) / 1000
        try:
            result = await client.call_tool(name, arguments, read_timeout_seconds=seconds)
        except ValidationError as error:
            return (f"Error: The MCP server {self._name!r} gave a malformed result: {error}", True), None
        except Exception as error:
            self.broken |= getattr(error, "code", types.CONNECTION_CLOSED) == types.CONNECTION_CLOSED
            return (f"Error: The MCP server {self._name!r} failed: {_cause(error)}", True), None
        return (content_of(result), result.is_error), result.model_dump(by_alias=True, exclude_unset=True)


async def _open(stack: AsyncExitStack, transport: Callable[[], Any]) -> Client:
    """The handshake is tried first, because some older servers exit or stay silent at any other first request."""
    # The tool has run by the time that its result misses its schema, so the model should still see it.
    client = partial(Client, validate_tool_results=False, middleware=[keep_readable])
    with suppress(Exception):
        return await stack.enter_async_context(client(transport(), mode="legacy"))
    return await stack.enter_async_context(client(transport(), mode="auto"))


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, httpx2.HTTPStatusError):
        # Its message has the URL, which may hold a key.
        return f"HTTP status {error.response.status_code}"
    return str(error) or type(error).__name__
