"""The client's side of ACP. It serves what it did not advertise too, so that such a call causes no second fault."""

import asyncio
import posixpath
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from harness import limits
from harness._util.asyncs import resolved
from harness._util.json_values import JsonObject, as_string, dig, objects
from harness.protocol.jsonrpc import INVALID_PARAMS, RpcError, method_not_found
from harness.sandbox.contract import Process
from mock_sandbox import LocalSession

NOT_FOUND = -32002
CANCELLED: JsonObject = {"outcome": {"outcome": "cancelled"}}

_OPTION_KINDS = {"allow": ("allow_once", "allow_always"), "reject": ("reject_once", "reject_always"), "cancel": ()}


@dataclass
class _Terminal:
    process: Process
    limit: int
    output: bytearray = field(default_factory=bytearray)
    truncated: bool = False

    def __post_init__(self) -> None:
        self.exit = asyncio.create_task(self._run())

    async def _run(self) -> JsonObject:
        await asyncio.gather(self._collect(self.process.stdout), self._collect(self.process.stderr))
        return {"exitCode": await self.process.wait(), "signal": None}

    async def _collect(self, stream: AsyncIterator[bytes]) -> None:
        async for chunk in stream:
            self.output += chunk
            if (excess := len(self.output) - self.limit) > 0:
                del self.output[:excess]
                self.truncated = True


class CheckClient:
    def __init__(self, box: LocalSession) -> None:
        self.permit: Literal["allow", "reject", "cancel", "wait"] = "allow"
        self.directories: dict[str, str] = {}
        """Each session's `cwd`."""
        self._box = box
        self._waiting: list[asyncio.Future[JsonObject]] = []
        self._terminals: dict[str, _Terminal] = {}
        self._methods: dict[str, Callable[[Any], JsonObject | Awaitable[JsonObject]]] = {
            "session/request_permission": self._decide,
            "elicitation/create": lambda _: {"action": "decline"},
            "fs/read_text_file": self._read,
            "fs/write_text_file": self._write,
            "terminal/create": self._create,
            "terminal/output": self._output,
            "terminal/wait_for_exit": lambda params: asyncio.shield(self._terminal(params).exit),
            "terminal/kill": self._kill,
            "terminal/release": self._kill,
        }

    async def serve(self, method: str, params: Any) -> Any:
        """Never answers at once, so that requests that arrive together are seen to be open together."""
        return await resolved(self._methods[method](params) if method in self._methods else method_not_found(method))

    def cancel_permissions(self) -> None:
        while self._waiting:
            if not (waiting := self._waiting.pop()).done():
                waiting.set_result(CANCELLED)

    async def close(self) -> None:
        for terminal in self._terminals.values():
            await terminal.process.kill()
        await asyncio.gather(*(terminal.exit for terminal in self._terminals.values()), return_exceptions=True)

    def _decide(self, params: Any) -> JsonObject | Awaitable[JsonObject]:
        if self.permit == "wait":
            self._waiting.append(asyncio.get_running_loop().create_future())
            return self._waiting[-1]
        options = objects(params, "options")
        chosen = next((o for kind in _OPTION_KINDS[self.permit] for o in options if o.get("kind") == kind), None)
        return {"outcome": {"outcome": "selected", "optionId": chosen.get("optionId")}} if chosen else CANCELLED

    def _path(self, params: Any, key: str) -> str:
        return posixpath.join(self.directories.get(as_string(params, "sessionId"), ""), as_string(params, key))

    async def _read(self, params: Any) -> JsonObject:
        text = await self._box.read_text(self._path(params, "path"))
        if text is None:
            raise RpcError(NOT_FOUND, "Resource not found", {"uri": as_string(params, "path")})
        lines = text.splitlines(keepends=True)[max(dig(params, "line") or 1, 1) - 1 :]
        return {"content": "".join(lines[: dig(params, "limit")])}

    async def _write(self, params: Any) -> JsonObject:
        await self._box.write_text(self._path(params, "path"), as_string(params, "content"))
        return {}

    async def _create(self, params: Any) -> JsonObject:
        command, args = as_string(params, "command"), dig(params, "args")
        process = await self._box.spawn(
            shlex.join([command, *args]) if args else command,
            working_directory=self._path(params, "cwd") or None,
            env={as_string(variable, "name"): as_string(variable, "value") for variable in objects(params, "env")},
        )
        id = f"terminal-{len(self._terminals) + 1}"
        self._terminals[id] = _Terminal(process, min(dig(params, "outputByteLimit") or limits.MIB, limits.MIB))
        return {"terminalId": id}

    def _terminal(self, params: Any) -> _Terminal:
        if terminal := self._terminals.get(as_string(params, "terminalId")):
            return terminal
        raise RpcError(INVALID_PARAMS, "There is no such terminal")

    def _output(self, params: Any) -> JsonObject:
        terminal = self._terminal(params)
        status = {"exitStatus": terminal.exit.result()} if terminal.exit.done() else {}
        return {"output": terminal.output.decode(errors="ignore"), "truncated": terminal.truncated, **status}

    async def _kill(self, params: Any) -> JsonObject:
        await self._terminal(params).process.kill()
        return {}
