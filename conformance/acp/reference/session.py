"""A conversation, its settings, and the file in which it outlives the process."""

import asyncio
from collections.abc import Coroutine
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from conformance.acp.reference.faults import has_fault, with_faults
from conformance.acp.shapes import advertised
from harness._util.codec import dumps, loads
from harness._util.json_values import JsonObject
from harness.protocol.jsonrpc import Peer

STORE = Path.home() / ".reference-agent"
CHOICES = {"model": ["claude-sonnet-4-5", "claude-haiku-4-5"], "mode": ["ask", "code"]}


@dataclass
class StoredSession:
    """What is stored of a session."""

    id: str
    cwd: str
    system: str
    title: str = "Untitled"
    settings: JsonObject = field(
        default_factory=lambda: {name: values[0] for name, values in CHOICES.items()} | {"terse": False}
    )
    messages: list[JsonObject] = field(default_factory=list)
    """As the model sees them."""
    updates: list[JsonObject] = field(default_factory=list)
    """As the client saw them."""
    keys: dict[str, str] = field(default_factory=dict)
    """The id of the prompt that came with each idempotency key."""

    @classmethod
    def all(cls) -> dict[str, "StoredSession"]:
        """Read every stored session, by id."""
        return {path.name: cls(**loads(path.read_bytes())) for path in sorted(STORE.glob("*"))}

    def store(self) -> None:
        """Write the session to its file."""
        STORE.mkdir(exist_ok=True)
        (STORE / self.id).write_bytes(dumps(asdict(self)))

    def set_title(self, title: str) -> None:
        """Change the title, and store it."""
        self.title = title
        self.store()

    def add_prompt(self, prompt: list[JsonObject], **fields: str) -> None:
        """Keep a prompt's blocks for a replay."""
        self.updates += [{"sessionUpdate": "user_message_chunk", "content": block, **fields} for block in prompt]

    def add_message(self, role: str, content: list[JsonObject]) -> None:
        """Add to the conversation that the model is shown, leaving out empty text and messages, which it refuses."""
        blocks = [block for block in content if block.get("text") != ""]
        if blocks:
            self.messages.append({"role": role, "content": blocks})

    def forget_messages(self) -> None:
        """Empty the conversation that the model is shown, as some faults demand."""
        self.messages.clear()

    def forget_results(self) -> None:
        """Leave the results of tools out of that conversation, as a fault demands."""
        self.messages = [message for message in self.messages if message["content"][0]["type"] != "tool_result"]


@dataclass
class ReferenceSession:
    """A session that is open on this connection."""

    saved: StoredSession
    peer: Peer
    client_capabilities: JsonObject
    mcp_tools: list[tuple[JsonObject, Peer]]
    work: asyncio.Task[str] | None = None
    is_cancelled: bool = False
    is_closed: bool = False

    def client_has(self, capability: str) -> bool:
        """Whether to use a capability of the client. With its fault on, that is so even if it is not advertised."""
        return advertised(self.client_capabilities, capability) or has_fault(
            f"capability.{capability.partition('.')[0]}"
        )

    def report(self, kind: str, /, **fields: Any) -> None:
        """Send an update, and keep it for a replay if it is part of the conversation."""
        update = with_faults(kind, {"sessionUpdate": kind, **fields})
        if kind not in ("usage_update", "current_mode_update"):
            self.saved.updates.append(update)
        self.send(update)

    def send(self, *updates: JsonObject) -> None:
        """Send updates without keeping them."""
        for update in updates:
            self.peer.notify(
                "session/update", with_faults("session/update", {"sessionId": self.saved.id, "update": update})
            )

    def ask(self, method: str, **params: Any) -> asyncio.Future[Any]:
        """Send the client a request about this session."""
        return self.peer.request(method, with_faults(method, {"sessionId": self.saved.id, **params}))

    def start_turn(self, turn: Coroutine[Any, Any, str]) -> asyncio.Task[str]:
        """Run a turn as the task that `cancel` stops."""
        if not has_fault("cancel.next-turn"):
            self.is_cancelled = False
        self.work = asyncio.create_task(turn)
        return self.work

    def set_option(self, name: str, value: object) -> None:
        """Change a config option, and tell the client if it is the mode."""
        self.saved.settings[name] = value
        if name == "mode":
            self.report("current_mode_update", currentModeId=value)

    def cancel(self) -> None:
        """Stop the running turn, which then ends as `cancelled`."""
        self.is_cancelled = True
        if self.work and not has_fault("cancel.stop-reason:streams-on"):
            self.work.cancel()

    def close(self) -> None:
        """Stop the running turn, for good."""
        self.is_closed = True
        self.cancel()

    def options(self) -> list[JsonObject]:
        """Describe the config options to the client."""
        values = self.saved.settings
        options = []
        for name, choices in CHOICES.items():
            option = {
                "id": name,
                "name": name.title(),
                "category": name,
                "type": "select",
                "currentValue": values[name],
            }
            option["options"] = [{"value": value, "name": value} for value in choices]
            options.append(option)
        if self.takes_flags() or has_fault("capability.boolean-options"):
            options.append({"id": "terse", "name": "Terse", "type": "boolean", "currentValue": values["terse"]})
        return options

    def takes_flags(self) -> bool:
        """Whether the client takes boolean options."""
        return advertised(self.client_capabilities, "session.configOptions.boolean")

    async def follow_command(self, call_id: str, command: str, cwd: str, process: asyncio.subprocess.Process) -> bytes:
        """Return the output of a tool call's command, once it has ended."""
        output, _ = await process.communicate()
        return output

    def state(self) -> JsonObject:
        """Return the modes and options, as in the result of opening the session."""
        available = [{"id": mode, "name": mode.title()} for mode in CHOICES["mode"]]
        modes = {"currentModeId": self.saved.settings["mode"], "availableModes": available}
        return {"modes": modes, "configOptions": self.options()}
