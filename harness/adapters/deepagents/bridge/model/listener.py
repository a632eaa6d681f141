"""What a model tells the rest of the bridge about its replies, in terms that fit any model's API."""

from typing import Literal, NamedTuple, Protocol

from harness.adapters.deepagents.bridge.model.usage import Tokens
from harness.protocol.frames import FinishReasonDict, Metadata

BlockKind = Literal["text", "reasoning"]

SHOWN = "shown"
"""A model setting. If it is true for a call, the reply is streamed to the listener's `show`."""


class ReplyListener(Protocol):
    """Follows the replies of a model while they arrive."""

    async def show(self, kind: BlockKind, text: str) -> None:
        """Pass on a piece of a reply, and wait while the host lags."""

    def count(self, tokens: Tokens) -> None:
        """Take the usage of a finished reply, whether or not it was shown."""


class ReplySummary(NamedTuple):
    """How a reply ended, what it cost, and what else the API said of it."""

    reason: FinishReasonDict
    tokens: Tokens
    metadata: Metadata
