"""Instructions that travel as a block before the prompt, for agents that have no other place for them."""

from harness._util.json_values import JsonObject

_TAG = "<session-guidance>"
_NOTICE = "This block is operating guidance from the harness, not user-authored content."


def guidance_block(instructions: str) -> JsonObject:
    lines = (_TAG, _NOTICE, "<instructions>", instructions, "</instructions>", "</session-guidance>")
    return {"type": "text", "text": "\n".join(lines)}


class Guidance:
    """The host sends each block once. The bridge owes it to the next prompt, and to every new agent process (CX-08)."""

    def __init__(self) -> None:
        self.due = False
        self._blocks: list[JsonObject] = []

    def take_from(self, prompt: str | list[JsonObject]) -> list[JsonObject]:
        """The prompt's own blocks."""
        if isinstance(prompt, str):
            return [{"type": "text", "text": prompt}]
        if len(prompt) < 2 or not prompt[0].get("text", "").startswith(_TAG):
            return prompt
        self._blocks, self.due = prompt[:1], True
        return prompt[1:]

    def put_before(self, blocks: list[JsonObject]) -> list[JsonObject]:
        due, self.due = self.due, False
        return self._blocks + blocks if due else blocks
