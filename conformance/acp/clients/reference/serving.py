"""How the reference client answers an agent's requests, and takes its notifications."""

import sys
import threading
from itertools import count
from typing import Any

from conformance.acp.clients.reference.faults import has_fault
from conformance.acp.clients.reference.link import AgentLink, Message
from conformance.acp.clients.reference.workspace import ReferenceTerminal, read_file, write_file

_NOT_FOUND, _METHOD_NOT_FOUND, _INVALID_PARAMS, _CANCELLED = -32002, -32601, -32602, -32800


def crash_if(fault: str, condition: object = True) -> None:
    """With that fault on, fail as a client does on what it did not expect."""
    if condition and has_fault(fault):
        raise ValueError(f"The fault {fault} is switched on.")


class ReferenceServer:
    """Allows all but deleting, for which it waits for a user who can only cancel."""

    def __init__(self, executable: str) -> None:
        self.idle = threading.Event()
        """Set when the work ends in version 2, or the agent does."""
        self._has_run = False
        self._is_cancelled = False
        self._questions: list[Message] = []
        self._terminals: dict[str, ReferenceTerminal] = {}
        self._terminal_numbers = count(1)
        self._waits: dict[Any, Message] = {}
        self.link = AgentLink(executable, self._on_call, self.idle.set)

    def cancel(self, session: str) -> None:
        """Stop the turn, as the user wishes."""
        self._is_cancelled = True
        self.link.send(method="session/cancel", params={"sessionId": session})
        while self._questions and not has_fault("cancel.permissions:silent"):
            request = self._questions.pop()
            if has_fault("cancel.permissions"):
                self._select(request, "reject_once")
            else:
                self._answer(request, {"outcome": {"outcome": "cancelled"}})

    def close(self) -> None:
        """End the commands and the agent."""
        for terminal in self._terminals.values():
            terminal.kill()
        self.link.close()

    def _on_call(self, message: Message) -> None:
        if "id" not in message or (message["id"] == 0 and has_fault("rpc.answers:id-0")):
            self._on_notification(message["method"], message.get("params", {}))
            return
        try:
            self._on_request(message, message["method"], message.get("params", {}))
        except (KeyError, FileNotFoundError):
            self._refuse(message, _NOT_FOUND, "Resource not found")

    def _on_request(self, request: Message, method: str, params: Message) -> None:
        if method == "session/request_permission" and not has_fault("permission.served"):
            call = params.get("toolCall") or params.get("subject", {}).get("toolCall", {})
            if not call and has_fault("permission.served:no-subject"):
                self._refuse(request, _INVALID_PARAMS, "Invalid params")
            elif call.get("kind") == "delete":
                self._questions.append(request)
            else:
                self._select(request, "allow_once")
        elif method == "fs/read_text_file":
            self._answer(request, read_file(params))
        elif method == "fs/write_text_file":
            self._answer(request, write_file(params))
        elif method.startswith("terminal/"):
            self._on_terminal(request, method.removeprefix("terminal/"), params)
        elif method == "elicitation/create" and not has_fault("capability.served"):
            self._answer(request, _elicit(params))
        elif method.startswith("_") and has_fault("rpc.unknown-method"):
            self._answer(request, {})
        elif not has_fault("rpc.answers") or not method.startswith("_"):
            crash_if("rpc.answers:exit")
            self._refuse(request, _METHOD_NOT_FOUND, "Method not found")

    def _on_terminal(self, request: Message, action: str, params: Message) -> None:
        if action == "create":
            id = "terminal" if has_fault("terminal.create:same-id") else f"terminal-{next(self._terminal_numbers)}"
            self._terminals[id] = ReferenceTerminal(params)
            if has_fault("terminal.create"):
                self._terminals[id].ended.wait()
            self._answer(request, {"terminalId": id})
            return
        terminal = self._terminals[params["terminalId"]]
        if action == "output":
            self._answer(request, terminal.output())
        elif action == "wait_for_exit":
            self._waits[request["id"]] = request
            threading.Thread(target=self._wait, args=(request["id"], terminal), daemon=True).start()
        else:
            if action == "kill" and self._waits and has_fault("terminal.kill:queues"):
                terminal.ended.wait()
            if not has_fault(f"terminal.{action}"):
                terminal.kill()
            is_forgotten = has_fault("terminal.kill:forgets") or action == "release"
            if is_forgotten and not has_fault("terminal.release:remembers"):
                del self._terminals[params["terminalId"]]
            self._answer(request, {})

    def _wait(self, id: Any, terminal: ReferenceTerminal) -> None:
        terminal.ended.wait()
        if request := self._waits.pop(id, None):
            self._answer(request, terminal.exit_status())

    def _on_notification(self, method: str, params: Message) -> None:
        if method == "session/update":
            self._on_update(params["update"]["sessionUpdate"], params["update"])
        elif method == "$/cancel_request":
            request = self._waits.pop(params["requestId"], None)
            if request and not has_fault("cancel.request"):
                self._refuse(request, _CANCELLED, "Request cancelled")
        elif method == "elicitation/complete":
            crash_if("elicitation.unknown-completion")
        else:
            crash_if("extension.unknown-notification")
            if has_fault("rpc.notification-reply"):
                self._refuse({"id": None}, _METHOD_NOT_FOUND, "Method not found")

    def _on_update(self, kind: str, update: Message) -> None:
        crash_if("turn.updates", kind == "agent_thought_chunk")
        crash_if("turn.unknown-values", kind.startswith("_"))
        crash_if("plan.unknown-removal", kind == "plan_removed")
        if kind == "agent_message_chunk":
            sys.stdout.buffer.write(update["content"].get("text", "").encode())
        elif kind == "tool_call_update":
            crash_if("cancel.late-updates", self._is_cancelled)
            crash_if("diff.without-patch", any("changes" in item for item in update.get("content") or ()))
        elif kind == "terminal_update" and has_fault("tool.cancel"):
            self.link.start("terminal/cancel", {"sessionId": "?", "terminalId": update["terminalId"]})
        elif kind == "state_update":
            if update["state"] != "idle":
                self._has_run = True
            elif self._has_run:
                self.idle.set()

    def _select(self, request: Message, kind: str) -> None:
        ids = [option["optionId"] for option in request["params"]["options"] if option["kind"] == kind]
        if has_fault("permission.option"):
            ids = [kind]
        outcome = {"outcome": "selected", "optionId": ids[0]} if ids else {"outcome": "cancelled"}
        self._answer(request, {"outcome": outcome})

    def _answer(self, request: Message, result: Message) -> None:
        self.link.send(id=request["id"], result=result)

    def _refuse(self, request: Message, code: int, message: str) -> None:
        error = {"code": code} if has_fault("rpc.envelope") else {"code": code, "message": message}
        self.link.send(id=str(request["id"]) if has_fault("rpc.response-id") else request["id"], error=error)


def _elicit(params: Message) -> Message:
    """Fill in what a form requires with the first value that fits, and decline a URL."""
    if params["mode"] != "form":
        if has_fault("elicitation.url"):
            from urllib.request import urlopen  # slow to import

            urlopen(params["url"]).close()
        return {"action": "decline"}
    schema = params["requestedSchema"]
    content = {}
    for name in schema.get("required", ()):
        field = schema["properties"][name]
        least = 0 if has_fault("elicitation.form") else field.get("minimum", 0)
        plain = {"string": "x" * field.get("minLength", 1), "boolean": False, "array": []}.get(field["type"], least)
        content[name] = field.get("enum", [plain])[0]
    return {"action": "accept", "content": content}
