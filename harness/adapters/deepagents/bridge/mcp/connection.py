"""The connection to one MCP server. Only a session that has a server imports this."""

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
from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge.mcp.results import content_of, keep_readable
from harness.adapters.deepagents.bridge.mcp.tool import McpTool
from harness.adapters.deepagents.bridge.outcome import CallOutcome
from harness.bridge.reaper import Reaper
from harness.errors import TurnError

_CONNECT_SECONDS = 60
_CALL_SECONDS = 600
_EVENT_BYTES = limits.LINE_BYTES  # the SDK's own limit, 1 MiB, is less than many an image
_SSE_ONLY_STATUSES = (400, 404, 405)  # how a server that has only the older transport answers


class McpConnection:
    """Connects at once, in a task of its own, because the SDK's client must be closed by the task that opened it."""

    def __init__(self, name: str, definition: JsonObject, work_dir: str, reaper: Reaper) -> None:
        self.definition = definition
        self.broken = False
        """Whether the connection has failed or ended, so that a new one is needed."""
        self._name = name
        self._work_dir = work_dir
        self._reaper = reaper
        self._tools = asyncio.Future[dict[str, McpTool]]()
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._hold())

    async def tools(self) -> dict[str, McpTool]:
        """Wait for the server's tools, by its own names. Raises `TurnError` if it cannot be reached."""
        outcomes: list[asyncio.Future[Any]] = [self._tools, self._task]
        await asyncio.wait(outcomes, timeout=_CONNECT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not self._tools.done():
            self.broken = True
            cause = self._task.result() if self._task.done() else f"no answer in {_CONNECT_SECONDS} s"
            raise TurnError(f"The MCP server {self._name!r} could not be reached: {cause}")
        return self._tools.result()

    async def close(self) -> None:
        """End the connection, or the attempt to make it, and wait for that."""
        self._closing.set()
        if not self._tools.done():
            self._task.cancel()
        await asyncio.wait([self._task])

    async def _hold(self) -> str:
        """Connect, stay connected until `close`, and return why the connection ended."""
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
        if "command" in self.definition:
            return await self._connect_stdio(stack)
        transport = self.definition.get("transport") or self.definition.get("type")
        if transport == "sse":
            return await self._connect_sse(stack)
        return await self._connect_http(stack)

    async def _connect_stdio(self, stack: AsyncExitStack) -> Client:
        definition = self.definition
        self._reaper.start()
        os.makedirs(self._work_dir, exist_ok=True)  # a command may have removed it
        server = StdioServerParameters(
            command=definition["command"],
            args=definition.get("args") or [],
            env={**os.environ, **(definition.get("env") or {}), **self._reaper.mark},
            cwd=os.path.join(self._work_dir, definition.get("cwd") or ""),
            encoding=definition.get("encoding") or "utf-8",
        )
        return await _open(stack, partial(stdio_client, server, errlog=sys.__stderr__ or sys.stderr))

    async def _connect_http(self, stack: AsyncExitStack) -> Client:
        """Connect by streamable HTTP, or by SSE if the server turns out to have only that."""
        last_status = None

        async def note_status(response: httpx2.Response) -> None:
            nonlocal last_status
            last_status = response.status_code

        http = httpx2.AsyncClient(
            headers=self.definition.get("headers"),
            timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None),
            event_hooks={"response": [note_status]},
        )
        await stack.enter_async_context(http)
        url = self.definition["url"]
        transport = partial(streamable_http_client, url, http_client=http, max_sse_event_size=_EVENT_BYTES)
        try:
            return await _open(stack, transport)
        except Exception:
            if last_status not in _SSE_ONLY_STATUSES or self.definition.get("automaticSSEFallback") is False:
                raise
        return await self._connect_sse(stack)

    async def _connect_sse(self, stack: AsyncExitStack) -> Client:
        url = self.definition["url"]
        headers = self.definition.get("headers")
        transport = partial(sse_client, url, headers, sse_read_timeout=math.inf, max_sse_event_size=_EVENT_BYTES)
        return await _open(stack, transport)

    async def _list_tools(self, client: Client) -> dict[str, McpTool]:
        tools = {}
        cursor = None
        asked: set[str | None] = set()
        # The last page has no cursor, as the first had. A server that repeats one would be asked for ever.
        while cursor not in asked:
            asked.add(cursor)
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                call = partial(self._call, client, tool.name)
                tools[tool.name] = McpTool(tool.description or tool.title or "", tool.input_schema, call)
            cursor = page.next_cursor
        return tools

    async def _call(self, client: Client, name: str, arguments: JsonObject) -> tuple[CallOutcome, JsonObject | None]:
        seconds = self.definition.get("defaultToolTimeout", _CALL_SECONDS * 1000) / 1000
        try:
            result = await client.call_tool(name, arguments, read_timeout_seconds=seconds)
        except ValidationError as error:
            return self._failure(f"gave a malformed result: {error}"), None
        except Exception as error:
            # An error with any other code is an answer or a timeout, after which the connection still works.
            if getattr(error, "code", types.CONNECTION_CLOSED) == types.CONNECTION_CLOSED:
                self.broken = True
            return self._failure(f"failed: {_cause(error)}"), None
        outcome = CallOutcome(content_of(result), failed=result.is_error)
        return outcome, result.model_dump(by_alias=True, exclude_unset=True)

    def _failure(self, what_happened: str) -> CallOutcome:
        return CallOutcome(f"Error: The MCP server {self._name!r} {what_happened}", failed=True)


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
