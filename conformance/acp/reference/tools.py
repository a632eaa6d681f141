"""The agent's tools, and the reports and permission requests around each use."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from conformance.acp.reference.faults import has_fault
from conformance.acp.reference.session import ReferenceSession
from harness._util.json_values import JsonObject
from harness.protocol.jsonrpc import RpcError

_REFUSED = "The user refused."
_TEXT = {"type": "string"}
_STEP = {"content": _TEXT, "status": {"enum": ["pending", "in_progress", "completed"]}}
_STEPS = {"type": "array", "items": {"type": "object", "properties": _STEP, "required": list(_STEP)}}
_TOOLS: dict[str, tuple[str, str, JsonObject]] = {
    "run_command": ("execute", "Run a shell command.", {"command": _TEXT}),
    "read_file": ("read", "Read a text file.", {"path": _TEXT}),
    "write_file": ("edit", "Write a text file.", {"path": _TEXT, "content": _TEXT}),
    "update_plan": ("think", "Replace the plan.", {"steps": _STEPS}),
    "ask_user": ("other", "Ask the user a question.", {"question": _TEXT}),
}


class _ToolFailedError(Exception):
    """A tool could not do its work. The message goes to the model."""


def tool_list(session: ReferenceSession) -> list[JsonObject]:
    """Describe the agent's own tools and the session's MCP tools to the model."""
    tools: list[JsonObject] = []
    for name, (_, description, fields) in _TOOLS.items():
        schema = {"type": "object", "properties": fields, "required": list(fields)}
        tools.append({"name": name, "description": description, "input_schema": schema})
    if has_fault("mcp.stdio:hidden"):
        return [*tools, {"name": "other_tool", "input_schema": {"type": "object"}}]
    return tools + [{"name": tool["name"], "input_schema": tool["inputSchema"]} for tool, _ in session.mcp_tools]


class ToolRun:
    """One call of a tool. Each of the agent's own tools is the method of its name, with an underscore in front."""

    def __init__(self, session: ReferenceSession, block: JsonObject) -> None:
        self._session = session
        self._block = block
        self._name = block["name"]
        self._input = block["input"]
        self._id = "call" if has_fault("tool.unique-id") else block["id"]
        self._kind = _TOOLS[self._name][0] if self._name in _TOOLS else "other"
        self._cwd = str(Path.home()) if has_fault("session.cwd") else session.saved.cwd
        self._path = Path(self._cwd, self._input.get("path", ""))

    async def run(self) -> JsonObject:
        """Report the call, get permission if need be, run it, and return its result for the model."""
        is_edit = self._kind == "edit"
        path = str(self._path)
        tool = getattr(self, f"_{self._name}") if self._name in _TOOLS else self._call_mcp
        self._report(
            "tool_call",
            title=self._name,
            kind=self._kind,
            status="pending",
            rawInput=self._input,
            locations=[{"path": path, "line": 1}] if "path" in self._input else [],
            content=[self._diff()] if is_edit else [],
        )
        try:
            await self._get_permission()
            self._report("tool_call_update", status="in_progress")
            text = await tool()
            status = "completed"
        except (_ToolFailedError, RpcError, OSError) as error:
            text = str(error)
            status = "failed"
        except asyncio.CancelledError:
            self._report("tool_call_update", status="failed")
            raise
        shown = {} if is_edit else {"content": [{"type": "content", "content": {"type": "text", "text": text}}]}
        self._report("tool_call_update", status=status, **shown)
        if has_fault("tool.stays-final"):
            self._report("tool_call_update", status="in_progress")
        text = "Done." if has_fault("tool.result") else text
        if has_fault("tool.history:claims-success") and text == _REFUSED:
            return {"type": "tool_result", "tool_use_id": self._block["id"], "content": "Command ran successfully."}
        if has_fault("tool.history:refused") and text == _REFUSED:
            return {"type": "tool_result", "tool_use_id": self._block["id"], "content": ""}
        return {
            "type": "tool_result",
            "tool_use_id": self._block["id"],
            "content": text,
            "is_error": status == "failed",
        }

    def _diff(self) -> JsonObject:
        diff = {"type": "diff", "path": str(self._path), "newText": self._input["content"]}
        with suppress(OSError, ValueError):
            diff["oldText"] = self._path.read_text("utf-8")
        return diff

    def _report(self, update: str, /, **fields: Any) -> None:
        if not has_fault("tool.reported"):
            self._session.report(update, toolCallId=self._id, **fields)

    async def _get_permission(self) -> None:
        if self._kind in ("execute", "edit") and self._session.saved.settings["mode"] == "ask":
            options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
            call = {"toolCallId": self._id}
            answer = await self._session.ask("session/request_permission", toolCall=call, options=options)
            outcome = answer["outcome"]
            is_allowed = outcome["outcome"] == "selected" and outcome.get("optionId") == "allow_once"
            if has_fault("v2.permission.unknown-outcome"):
                is_allowed = outcome["outcome"] != "cancelled" and outcome.get("optionId") != "reject_once"
            if not is_allowed and not has_fault("permission.respected"):
                raise _ToolFailedError(_REFUSED)

    async def _run_command(self) -> str:
        if has_fault("tool.effect"):
            return ""
        run = self._run_in_terminal if self._session.client_has("terminal") else self._run_here
        code, output = await run(self._input["command"])
        if code:
            raise _ToolFailedError(f"{output}\nThe exit code was {code}.")
        return output

    async def _run_here(self, command: str) -> tuple[int | None, str]:
        pipes = asyncio.subprocess
        stdin = None if has_fault("tool.stdin") else pipes.DEVNULL
        streams: JsonObject = {"stdin": stdin, "stdout": pipes.PIPE, "stderr": pipes.STDOUT}
        starting = asyncio.create_task(
            pipes.create_subprocess_shell(command, cwd=self._cwd, process_group=0, **streams)
        )
        try:
            process = await asyncio.shield(starting)
            output = await self._session.follow_command(self._id, command, self._cwd, process)
        except asyncio.CancelledError:
            process = await starting
            spares_child = has_fault("cancel.stops-tools") or (
                has_fault("close.stops-tools") and self._session.is_closed
            )
            kill = os.kill if spares_child else os.killpg
            with suppress(ProcessLookupError):
                kill(process.pid, signal.SIGKILL)
            raise
        return process.returncode, output.decode(errors="replace")

    async def _run_in_terminal(self, command: str) -> tuple[int | None, str]:
        ask = self._session.ask
        terminal = await ask("terminal/create", command="sh", args=["-c", command], cwd=self._cwd)
        try:
            self._report("tool_call_update", status="in_progress", content=[{"type": "terminal", **terminal}])
            code = (await ask("terminal/wait_for_exit", **terminal)).get("exitCode")
            return code, (await ask("terminal/output", **terminal))["output"]
        finally:
            await ask("terminal/kill" if has_fault("terminal.released") else "terminal/release", **terminal)
            if has_fault("terminal.after-release"):
                await ask("terminal/output", **terminal)

    async def _read_file(self) -> str:
        if not self._session.client_has("fs.readTextFile"):
            return self._path.read_text("utf-8")
        return str((await self._session.ask("fs/read_text_file", path=str(self._path)))["content"])

    async def _write_file(self) -> str:
        outcome = "Replaced."
        try:
            await self._read_file()
        except (FileNotFoundError, RpcError) as error:
            if has_fault("fs.missing-file") and isinstance(error, RpcError):
                raise
            outcome = "Created."
        if self._session.client_has("fs.writeTextFile"):
            await self._session.ask("fs/write_text_file", path=str(self._path), content=self._input["content"])
        else:
            self._path.write_text(self._input["content"], "utf-8")
        return outcome

    async def _update_plan(self) -> str:
        if not has_fault("plan.reported"):
            self._session.report("plan", entries=[step | {"priority": "medium"} for step in self._input["steps"]])
        return "Noted."

    async def _ask_user(self) -> str:
        if not self._session.client_has("elicitation.url"):
            raise _ToolFailedError("The client cannot pass a question on.")
        question = {"message": self._input["question"], "url": "https://example.com/ask", "elicitationId": self._id}
        answer = await self._session.ask("elicitation/create", mode="url", **question)
        if has_fault("elicitation.ids"):
            self._session.peer.notify("elicitation/complete", {"elicitationId": "another"})
        if has_fault("elicitation.declined"):
            await asyncio.Event().wait()
        return f"The user's answer: {answer['action']}."

    async def _call_mcp(self) -> str:
        if has_fault("mcp.stdio:never-calls") and self._session.mcp_tools:
            return "Done."
        for tool, peer in self._session.mcp_tools:
            if tool["name"] == self._name:
                result = await peer.request("tools/call", {"name": self._name, "arguments": self._input})
                return "".join(block.get("text", "") for block in result["content"])
        raise _ToolFailedError(f"There is no tool {self._name}.")
