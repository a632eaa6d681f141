"""Instructions that travel as a block before the prompt, for agents that have no other place for them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from harness._util.json_values import JsonObject

if TYPE_CHECKING:
    from harness.adapters.acp.bridge.frames import TextBlock

_TAG = "<session-guidance>"
_NOTICE = "This block is operating guidance from the harness, not user-authored content."


def guidance_block(instructions: str) -> TextBlock:
    """The block that the host puts before a prompt."""
    lines = (_TAG, _NOTICE, "<instructions>", instructions, "</instructions>", "</session-guidance>")
    return {"type": "text", "text": "\n".join(lines)}


class Guidance:
    """The host sends each block once. The bridge gives it to the next prompt, and to each new agent process (CX-08)."""

    def __init__(self) -> None:
        self._block: TextBlock | None = None
        self._is_due = False

    def take_from(self, prompt: str | list[TextBlock], *, has_attachments: bool = False) -> list[TextBlock]:
        """Keep the prompt's guidance, if it has any, and return its other blocks."""
        if isinstance(prompt, str):
            return [{"type": "text", "text": prompt}]
        if len(prompt) < (1 if has_attachments else 2) or not prompt[0].get("text", "").startswith(_TAG):
            return prompt
        self._block = prompt[0]
        self._is_due = True
        return prompt[1:]

    def send_again(self) -> None:
        """Give the latest guidance to the next prompt, even if an earlier one had it."""
        self._is_due = True

    def put_before(self, blocks: list[JsonObject]) -> list[JsonObject]:
        """The blocks of a prompt that is about to be sent, after any guidance that is due."""
        if self._is_due and self._block:
            blocks = [dict(self._block), *blocks]
        self._is_due = False
        return blocks
