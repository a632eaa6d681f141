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
_CANCELLED: JsonObject = {"outcome": {"outcome": "cancelled"}}

PermissionPolicy = Literal["allow", "reject", "cancel", "wait", "unknown-outcome", "unknown-option"]

_OPTION_KINDS = {"allow": ("allow_once", "allow_always"), "reject": ("reject_once", "reject_always"), "cancel": ()}


@dataclass
class _Terminal:
    """A command that runs for the agent, and the last `limit` bytes of its output."""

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
            excess = len(self.output) - self.limit
            if excess > 0:
                del self.output[:excess]
                self.truncated = True


class CheckClient:
    """Serves the agent's requests for permission, files and terminals, in the agent's own sandbox."""

    def __init__(self, sandbox: LocalSession) -> None:
        self.permission_policy: PermissionPolicy = "allow"
        self._directories: dict[str, str] = {}
        self._sandbox = sandbox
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
        """Answer a request. Never at once, so that requests that arrive together are seen to be open together."""
        if method not in self._methods:
            return method_not_found(method)
        return await resolved(self._methods[method](params))

    def add_session(self, id: str, cwd: str) -> None:
        """Resolve the session's relative paths against `cwd`."""
        self._directories[id] = cwd

    def answer_permissions(self, policy: PermissionPolicy) -> None:
        """Choose the answer to permission requests from now on. `wait` leaves them open until `cancel_permissions`."""
        self.permission_policy = policy

    def cancel_permissions(self) -> None:
        """Answer each open permission request with `cancelled`."""
        while self._waiting:
            answer = self._waiting.pop()
            if not answer.done():
                answer.set_result(_CANCELLED)

    async def close(self) -> None:
        """Kill the commands of all terminals."""
        for terminal in self._terminals.values():
            await terminal.process.kill()
        await asyncio.gather(*(terminal.exit for terminal in self._terminals.values()), return_exceptions=True)

    def _decide(self, params: Any) -> JsonObject | Awaitable[JsonObject]:
        if self.permission_policy == "wait":
            self._waiting.append(asyncio.get_running_loop().create_future())
            return self._waiting[-1]
        if self.permission_policy in ("unknown-outcome", "unknown-option"):
            return self._odd_answer(params)
        for kind in _OPTION_KINDS[self.permission_policy]:
            for option in objects(params, "options"):
                if option.get("kind") == kind:
                    return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
        return _CANCELLED

    def _odd_answer(self, params: Any) -> JsonObject:
        """Give an answer that looks like consent to a careless agent. One that asks again is refused."""
        is_odd_outcome = self.permission_policy == "unknown-outcome"
        self.permission_policy = "reject"
        if not is_odd_outcome:
            return {"outcome": {"outcome": "selected", "optionId": "_harness_unknown"}}
        allowing = (option for option in objects(params, "options") if option.get("kind") in _OPTION_KINDS["allow"])
        return {"outcome": {"outcome": "_harness_unknown", "optionId": dig(next(allowing, None), "optionId")}}

    def _path(self, params: Any, key: str) -> str:
        return posixpath.join(self._directories.get(as_string(params, "sessionId"), ""), as_string(params, key))

    async def _read(self, params: Any) -> JsonObject:
        text = await self._sandbox.read_text(self._path(params, "path"))
        if text is None:
            raise RpcError(NOT_FOUND, "Resource not found", {"uri": as_string(params, "path")})
        first_line = max(dig(params, "line") or 1, 1)
        lines = text.splitlines(keepends=True)[first_line - 1 :]
        return {"content": "".join(lines[: dig(params, "limit")])}

    async def _write(self, params: Any) -> JsonObject:
        await self._sandbox.write_text(self._path(params, "path"), as_string(params, "content"))
        return {}

    async def _create(self, params: Any) -> JsonObject:
        command = as_string(params, "command")
        args = dig(params, "args")
        process = await self._sandbox.spawn(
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
