"""The part of an adapter that runs in the sandbox. This "agent" shouts the prompt back."""

from typing import Any

from harness.bridge.server import Driver, Turn, serve
from harness.protocol.frames import FinishReasonDict, UsageDict


class Shouter(Driver):
    async def run_turn(self, start: dict[str, Any], turn: Turn) -> None:
        turn.emit({"type": "text-start", "id": "reply"})
        for word in start["prompt"].split():
            turn.emit({"type": "text-delta", "id": "reply", "delta": f"{word.upper()}! "})
            await turn.drain()
        turn.emit({"type": "text-end", "id": "reply"})
        reason: FinishReasonDict = {"unified": "stop"}
        usage: UsageDict = {"inputTokens": {}, "outputTokens": {}}
        turn.emit({"type": "finish-step", "finishReason": reason, "usage": usage})
        turn.emit({"type": "finish", "finishReason": reason, "totalUsage": usage})


def main(argv: list[str]) -> None:
    serve("shout", argv[argv.index("--bridge-state-dir") + 1], Shouter())
