"""What the replies of every API have in common, once they have been gathered."""

import json
from abc import ABC, abstractmethod

from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge.model.listener import BlockKind
from harness.adapters.deepagents.bridge.model.usage import Tokens
from harness.errors import TurnError

Piece = tuple[BlockKind, str]


class BrokenReplyError(TurnError):
    """The reply failed after its status of 200, in a way that another try may not."""


class LateRefusalError(TurnError):
    """The API found fault with the request after its status of 200."""


class GatheredReply(ABC):
    """A reply's content, stop reason and usage, so far."""

    def __init__(self) -> None:
        self.stop_reason: str | None = None
        self.tokens = Tokens()
        self.details: JsonObject = {}
        """What the API said besides the content, the stop reason and the token counts, under its own names."""

    @property
    @abstractmethod
    def has_text(self) -> bool:
        """Whether any text or reasoning has arrived."""

    @abstractmethod
    def blocks(self) -> list[JsonObject]:
        """The content as Anthropic's blocks, which LangChain can send to either API.

        A tool call whose input is cut off or malformed keeps it in `partial_json`.
        """

    def check_whole(self) -> None:
        """Raise `TurnError` if the reply has not ended."""
        if not self.stop_reason:
            raise BrokenReplyError("The model's reply broke off before its end")


def parse_input(text: str) -> JsonObject:
    """The fields to add to a tool call's block: `input` if `text` is a JSON object, and else `partial_json`."""
    try:
        # A number past the range of a float would go on as null.
        written = json.dumps(codec.loads(text), ensure_ascii=False, allow_nan=False)
        # The API refuses a request that holds half a character, so one would spoil the conversation for good.
        value = codec.loads_value(codec.mend(written).encode())
    except ValueError:
        value = None
    return {"input": value} if isinstance(value, dict) else {"partial_json": text}
