"""Compaction on request, by the agent's own `compact` command."""

import asyncio
from contextlib import suppress
from typing import Any

from harness._util.json_values import JsonObject, as_object, objects
from harness.errors import BridgeError, CapabilityUnsupportedError

LISTING_SECONDS = 2  # for a session that has just been opened to list its commands
REASON_CHARACTERS = 1000

_REPORTS = ("tool_call", "tool_call_update", "compaction_update")


class AgentCommands:
    """The commands that one agent process has listed."""

    def __init__(self) -> None:
        self._listed: list[JsonObject] = []
        self._has_listed = asyncio.Event()
        self._due = 0.0

    def note_opened(self) -> None:
        """Note that the session is open, so that its list is due."""
        self._due = asyncio.get_running_loop().time() + LISTING_SECONDS

    def note(self, update: JsonObject) -> None:
        """Keep the list in an `available_commands_update`."""
        self._listed = objects(update, "availableCommands")
        self._has_listed.set()

    async def compact_prompt(self, instructions: str | None) -> str:
        """The prompt that runs `compact`. Raises `CapabilityUnsupportedError` if the agent has no such command."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._due):
                await self._has_listed.wait()
        command = next((command for command in self._listed if command.get("name") == "compact"), None)
        if command is None:
            raise CapabilityUnsupportedError("The agent cannot compact its conversation: it lists no compact command")
        if not instructions:
            return "/compact"
        if not command.get("input"):
            raise CapabilityUnsupportedError("The agent's compact command takes no instructions")
        return f"/compact {instructions}"


class CompactionOutcome:
    """Takes the updates of a compaction in place of a turn, and tells whether it worked.

    Agents report the work as a tool call. If it fails they end the prompt as usual, and Codex leaves the call open.
    """

    def __init__(self) -> None:
        self._status = "completed"
        self._said = ""

    def note(self, update: JsonObject) -> None:
        """Look at one update."""
        if update.get("sessionUpdate") in _REPORTS and type(update.get("status")) is str:
            self._status = update["status"]
        blocks = [as_object(update, "content"), *(as_object(item, "content") for item in objects(update, "content"))]
        said = "".join(block["text"] for block in blocks if type(block.get("text")) is str)
        self._said = (self._said + said)[-REASON_CHARACTERS:]

    def check(self, reply: Any) -> None:
        """Raise `BridgeError` unless the agent's `reply` to the prompt, and its updates, show success."""
        stop_reason = as_object(reply).get("stopReason")
        if stop_reason != "end_turn":
            raise BridgeError(f"the agent ended it with the stop reason {stop_reason!r}")
        if self._status != "completed":
            raise BridgeError(self._said.strip() or "the agent gave no reason")
