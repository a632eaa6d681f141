"""A conversation, its settings, and the file in which it outlives the process."""

import asyncio
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from conformance.acp.reference.faults import bent, has
from conformance.acp.shapes import advertised
from harness._util.codec import dumps, loads
from harness._util.json_values import JsonObject
from harness.protocol.jsonrpc import Peer

STORE = Path.home() / ".reference-agent"
CHOICES = {"model": ["claude-sonnet-4-5", "claude-haiku-4-5"], "mode": ["ask", "code"]}


@dataclass
class Saved:
    id: str
    cwd: str
    system: str = "You are a coding agent."
    title: str = "Untitled"
    settings: JsonObject = field(
        default_factory=lambda: {name: values[0] for name, values in CHOICES.items()} | {"terse": False}
    )
    messages: list[JsonObject] = field(default_factory=list)
    """As the model sees them."""
    updates: list[JsonObject] = field(default_factory=list)
    """As the client saw them."""

    @classmethod
    def all(cls) -> dict[str, "Saved"]:
        return {path.name: cls(**loads(path.read_bytes())) for path in sorted(STORE.glob("*"))}

    def store(self) -> None:
        STORE.mkdir(exist_ok=True)
        (STORE / self.id).write_bytes(dumps(asdict(self)))


@dataclass
class ReferenceSession:
    saved: Saved
    peer: Peer
    offered: JsonObject
    """The client's capabilities."""
    mcp_tools: list[tuple[JsonObject, Peer]]
    work: asyncio.Task[str] | None = None
    is_cancelled: bool = False

    def client_has(self, capability: str) -> bool:
        return advertised(self.offered, capability) or has(f"capability.{capability.partition('.')[0]}")

    def report(self, kind: str, /, **fields: Any) -> None:
        update = bent(kind, {"sessionUpdate": kind, **fields})
        if kind not in ("usage_update", "current_mode_update"):
            self.saved.updates.append(update)
        self.send(update)

    def send(self, *updates: JsonObject) -> None:
        for update in updates:
            self.peer.notify("session/update", bent("session/update", {"sessionId": self.saved.id, "update": update}))

    def ask(self, method: str, **params: Any) -> asyncio.Future[Any]:
        return self.peer.request(method, bent(method, {"sessionId": self.saved.id, **params}))

    def cancel(self) -> None:
        self.is_cancelled = True
        if self.work and not has("cancel.stop-reason:streams-on"):
            self.work.cancel()

    def options(self) -> list[JsonObject]:
        values = self.saved.settings
        options = [
            {"id": name, "name": name.title(), "category": name, "type": "select", "currentValue": values[name]}
            | {"options": [{"value": value, "name": value} for value in choices]}
            for name, choices in CHOICES.items()
        ]
        if advertised(self.offered, "session.configOptions.boolean") or has("capability.boolean-options"):
            options.append({"id": "terse", "name": "Terse", "type": "boolean", "currentValue": values["terse"]})
        return options

    def state(self) -> JsonObject:
        available = [{"id": mode, "name": mode.title()} for mode in CHOICES["mode"]]
        modes = {"currentModeId": self.saved.settings["mode"], "availableModes": available}
        return {"modes": modes, "configOptions": self.options()}
