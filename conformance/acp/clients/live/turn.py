"""The agent's side of one turn, in either version."""

import secrets
from typing import Any

from conformance.acp.clients.live.connection import CheckedConnection
from conformance.acp.clients.rules.answers import PERMISSION
from conformance.acp.traffic import TrafficEntry
from harness._util.json_values import JsonObject, as_string, objects

LONG_TEXT = f"{'€' * 70}\u2028😀\n" * 1000
"""Several reads from a pipe, which end inside characters. U+2028 ends a line for some readers, but not in ACP."""


class AgentTurn:
    """What the agent can say and ask in answer to a prompt."""

    def __init__(self, connection: CheckedConnection, prompt: TrafficEntry, version: int, cwd: str) -> None:
        self.connection = connection
        self.prompt = prompt
        self.version = version
        self.cwd = cwd
        self.session = as_string(prompt.params, "sessionId")
        self.is_over = False

    def begin(self) -> None:
        """In version 2, acknowledge the prompt and start the work."""
        if self.version == 2:
            id = new_id("message")
            self.connection.answer(self.prompt, {"messageId": id})
            self.update("user_message", messageId=id, content=objects(self.prompt.params, "prompt"))
            self.state("running")

    def end(self) -> None:
        """End the turn, unless it has ended."""
        if self.is_over:
            return
        self.is_over = True
        reason = "cancelled" if self.later("session/cancel", "session/close") else "end_turn"
        if self.version == 1:
            self.connection.answer(self.prompt, {"stopReason": reason})
        else:
            self.update("state_update", state="idle", stopReason=reason)

    def later(self, *methods: str) -> TrafficEntry | None:
        """The client's first call of one of these methods for this session, since the prompt."""
        for entry in self.connection.traffic.entries[self.prompt.index :]:
            if entry.sender == "client" and entry.method in methods and entry.session == self.session:
                return entry
        return None

    def update(self, update_kind: str, /, **fields: Any) -> TrafficEntry:
        """Send a session update."""
        update = {"sessionUpdate": update_kind, **fields}
        return self.connection.notify("session/update", {"sessionId": self.session, "update": update})

    def state(self, state: str) -> None:
        """In version 2, say what the session is doing."""
        if self.version == 2:
            self.update("state_update", state=state)

    def say(self, text: str, update_kind: str = "agent_message_chunk") -> TrafficEntry:
        """Send a message of text."""
        id = {"messageId": new_id("message")} if self.version == 2 else {}
        return self.update(update_kind, content={"type": "text", "text": text}, **id)

    def start_tool(self, title: str, kind: str, **fields: Any) -> JsonObject:
        """Announce a tool call, and return it."""
        call = {"toolCallId": new_id("call"), "title": title, "kind": kind, "status": "pending", **fields}
        self.update("tool_call" if self.version == 1 else "tool_call_update", **call)
        return call

    def update_tool(self, call: JsonObject, **fields: Any) -> TrafficEntry:
        """Change a tool call."""
        return self.update("tool_call_update", toolCallId=call["toolCallId"], **fields)

    def request(self, method: str, **params: Any) -> TrafficEntry:
        """Send a request about this session."""
        return self.connection.request(method, {"sessionId": self.session, **params})

    def ask_permission(self, call: JsonObject, *, with_subject: bool = True) -> TrafficEntry:
        """Ask for leave to make a tool call. The options' ids cannot be guessed, and their order is unusual."""
        kinds = ("reject_once", "allow_once", "allow_always", "reject_always")
        options = [
            {"optionId": new_id("Option"), "name": kind.replace("_", " ").title(), "kind": kind} for kind in kinds
        ]
        if self.version == 1:
            return self.request(PERMISSION, toolCall=call, options=options)
        self.state("requires_action")
        about = {"subject": {"type": "tool_call", "toolCall": call}} if with_subject else {}
        return self.request(PERMISSION, title=call["title"], options=options, **about)


def new_id(kind: str) -> str:
    """Make an id that no earlier run has used."""
    return f"{kind}-{secrets.token_hex(4)}"
