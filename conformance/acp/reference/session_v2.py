"""A session on ACP v2. Turns and tools report as in v1, and it says the same in v2."""

import asyncio
import os
import signal
from asyncio.subprocess import Process
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import unified_diff
from functools import partial
from typing import Any

from conformance.acp.reference.faults import has_fault, with_faults
from conformance.acp.reference.faults_v2 import with_v2_faults
from conformance.acp.reference.session import ReferenceSession
from harness._util.json_values import JsonObject
from harness.protocol.jsonrpc import CHUNK_BYTES, INVALID_PARAMS, RpcError

_COMMANDS = [{"type": "command", "name": "plan", "description": "Ask the model for a plan."}]
_CANCELLABLE: JsonObject = {"capabilities": {"cancel": {}}}


def _new_id() -> str:
    return os.urandom(6).hex()


@dataclass
class Version2Session(ReferenceSession):
    """Adds the ids of messages, the foreground state, and a terminal for each command."""

    foreground_state: str = "idle"
    _message_id: str = field(default_factory=_new_id)
    _begun: set[tuple[str, str]] = field(default_factory=set)
    """The kind and id of each message that the client has been sent."""
    _terminal_of_call: dict[str, str] = field(default_factory=dict)
    _running: dict[str, Process] = field(default_factory=dict)
    """By terminal."""
    _cancelled_calls: set[str] = field(default_factory=set)

    def insert(self, prompt: list[JsonObject], key: str | None) -> str:
        """Add a prompt to the conversation, echo it, and return its id."""
        id = "prompt" if has_fault("v2.prompt.message-id") else _new_id()
        self.saved.add_prompt(prompt, messageId=_new_id() if has_fault("v2.replay.message-ids") else id)
        if key:
            self.saved.keys[key] = id
        self.saved.store()
        self.send({"sessionUpdate": "user_message", "messageId": id, "content": prompt})
        return id

    def set_state(self, state: str, **fields: Any) -> None:
        """Report the state of the foreground work. This agent has no other."""
        is_resuming = self.foreground_state == "requires_action" and state == "running"
        self.foreground_state = state
        withholding = {
            "running": "v2.state.running-again" if is_resuming else "v2.state.running",
            "requires_action": "v2.state.requires-action",
            "idle": "v2.state.idle" if fields else "",
        }
        if not has_fault(withholding[state]):
            self.send({"sessionUpdate": "state_update", "state": state, "background": [], **fields})

    def restart_messages(self) -> None:
        """Begin each message anew when it is next sent, as a replay must."""
        self._begun.clear()

    def report(self, kind: str, /, **fields: Any) -> None:
        """Send an update and keep it. Text that follows anything else begins a message."""
        if kind == "agent_message_chunk":
            if self.saved.updates[-1]["sessionUpdate"] != kind and not has_fault("v2.message.unique-id"):
                self._message_id = _new_id()
            fields["messageId"] = self._message_id
        was_stopped = self.is_cancelled or fields.get("toolCallId") in self._cancelled_calls
        if was_stopped and fields.get("status") == "failed":
            fields["status"] = "cancelled"
        super().report(kind, **fields)

    def send(self, *updates: JsonObject) -> None:
        """Send updates in the form of v2, without keeping them."""
        for update in updates:
            super().send(*(with_v2_faults(each["sessionUpdate"], each) for each in self._translated(dict(update))))

    def ask(self, method: str, **params: Any) -> asyncio.Future[Any]:
        """Send the client a request, and report that the work waits for it."""
        params = with_faults(method, {"sessionId": self.saved.id, **params})
        if "toolCall" in params:
            params |= {"title": "Run this tool?", "subject": {"type": "tool_call", "toolCall": params.pop("toolCall")}}
        self.set_state("requires_action")
        id = _new_id()
        answer = self.peer.request(method, params, id=id)
        answer.add_done_callback(partial(self._stop_waiting, id))
        return answer

    def options(self) -> list[JsonObject]:
        """Describe the config options to the client."""
        return [{"configId": option.pop("id")} | option for option in super().options()]

    def takes_flags(self) -> bool:
        """Every client of v2 takes boolean options."""
        return True

    def state(self) -> JsonObject:
        """Return the options and commands, as in the result of opening the session."""
        return {"configOptions": self.options(), "availableCommands": _COMMANDS}

    async def follow_command(self, call_id: str, command: str, cwd: str, process: Process) -> bytes:
        """Show a running command in a terminal, and return its output once it has ended."""
        if any(map(has_fault, ("tool.reported", "tool.output", "tool.output-in-meta"))):
            return await super().follow_command(call_id, command, cwd, process)
        id = self._terminal_of_call[call_id] = "terminal" if has_fault("v2.terminal.unique-id") else _new_id()
        self._running[id] = process
        terminal = {"sessionUpdate": "terminal_update", "terminalId": id}
        self.send(terminal | {"command": command, "cwd": cwd, "output": None} | _CANCELLABLE)
        self.send({"sessionUpdate": "tool_call_update", "toolCallId": call_id, "content": []} | _CANCELLABLE)
        output = bytearray()
        code = -signal.SIGKILL.value  # which is what a cancelled turn does to it
        try:
            while process.stdout and (chunk := await process.stdout.read(CHUNK_BYTES)):
                output += chunk
                data = b64encode(chunk).decode()
                self.send({"sessionUpdate": "terminal_output_chunk", "terminalId": id, "data": data})
            code = await process.wait()
        finally:
            del self._running[id]
            status = {"exitCode": code} if code >= 0 else {"signal": signal.Signals(-code).name}
            self.send(terminal | {"exitStatus": status, "capabilities": None})
        return bytes(output)

    def cancel_call(self, id: str) -> None:
        """Stop a call's command. Raises `RpcError` if it has none that runs."""
        self._kill(self._terminal_of_call.get(id, ""), "v2.tool.cancel")
        self._cancelled_calls.add(id)

    def cancel_terminal(self, id: str) -> None:
        """Stop a terminal's command. Raises `RpcError` if it does not run."""
        self._kill(id, "v2.terminal.cancel")

    def _kill(self, terminal_id: str, fault: str) -> None:
        if terminal_id not in self._running:
            raise RpcError(INVALID_PARAMS, "No such command is running")
        if not has_fault(fault):
            with suppress(ProcessLookupError):
                os.killpg(self._running[terminal_id].pid, signal.SIGKILL)

    def _stop_waiting(self, id: str, answer: asyncio.Future[Any]) -> None:
        if answer.cancelled():
            self.peer.notify("$/cancel_request", {"requestId": id})
        elif not self.is_cancelled:
            self.set_state("running")

    def _translated(self, update: JsonObject) -> list[JsonObject]:
        match update["sessionUpdate"]:
            case "user_message_chunk" | "agent_message_chunk" | "agent_thought_chunk" as kind:
                id = update.setdefault("messageId", self._message_id)
                if (kind, id) not in self._begun:  # a client may still have it from before a replay
                    self._begun.add((kind, id))
                    return [{"sessionUpdate": kind.removesuffix("_chunk"), "messageId": id, "content": []}, update]
            case "tool_call" | "tool_call_update":
                return [self._call_update(update)]
            case "plan":
                plan = {"type": "items", "planId": "plan", "entries": update["entries"]}
                return [{"sessionUpdate": "plan_update", "plan": plan}]
            case "current_mode_update":
                return []
        return [update]

    def _call_update(self, update: JsonObject) -> JsonObject:
        terminal = self._terminal_of_call.get(update["toolCallId"])
        if "content" in update:
            update["content"] = [_diff(item) if item["type"] == "diff" else item for item in update["content"]]
            if terminal:
                update["content"].append({"type": "terminal", "terminalId": terminal})
        if terminal and terminal not in self._running and not has_fault("v2.tool.cancel-withdrawn"):
            update["capabilities"] = None
        return update | {"sessionUpdate": "tool_call_update"}


def _diff(item: JsonObject) -> JsonObject:
    path = item["path"]
    old = item.get("oldText")
    lines = [f"diff --git {path} {path}\n", "new file mode 100644\n" if old is None else ""]
    old_path = "/dev/null" if old is None else path
    for line in unified_diff((old or "").splitlines(True), item["newText"].splitlines(True), old_path, path):
        lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    change = {"operation": "add" if old is None else "modify", "path": path}
    return {"type": "diff", "changes": [change], "patch": {"format": "git_patch", "text": "".join(lines)}}
