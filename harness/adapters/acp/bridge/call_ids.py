"""Which call an agent means by an id. ACP wants each id used once in a session, but agents use them again."""

from collections import Counter

from harness._util.json_values import JsonObject
from harness.adapters.acp.bridge.tool_call import ToolCallState

REMEMBERED_CALLS = 4096


class CallIds:
    """For a session. Within a turn, each call gets an id of its own."""

    def __init__(self) -> None:
        self._latest: dict[str, ToolCallState] = {}  # by the agent's id
        self._taken: set[str] = set()
        self._uses: Counter[str] = Counter()
        self._earlier: dict[str, bool] = {}  # for the ids of past turns, whether the agent ended that call

    def latest(self, given: str) -> ToolCallState | None:
        return self._latest.get(given)

    def begin(self, given: str) -> ToolCallState:
        id = given
        while id in self._taken:
            self._uses[given] += 1
            id = f"{given}-{self._uses[given] + 1}"
        self._taken.add(id)
        call = self._latest[given] = ToolCallState(id)
        return call

    def is_stale(self, update: JsonObject) -> bool:
        """Whether an update is a late word on a call of a past turn."""
        given = update["toolCallId"]
        if update["sessionUpdate"] == "tool_call" or given in self._latest or given not in self._earlier:
            return False
        return not (self._earlier[given] and update.get("status"))

    def end_turn(self) -> None:
        self._earlier |= {given: call.ended for given, call in self._latest.items()}
        for given in list(self._earlier)[:-REMEMBERED_CALLS]:
            del self._earlier[given]
        self._latest, self._taken, self._uses = {}, set(), Counter()


def starts_another(call: ToolCallState, update: JsonObject) -> bool:
    """Whether an update under the id of `call` is about a new call."""
    input = update.get("rawInput")
    other_input = bool(input and call.input and input != call.input)
    announces = update["sessionUpdate"] == "tool_call"
    if call.ended:
        runs_again = bool(input) and update.get("status") in ("pending", "in_progress")
        return other_input or (call.announced if announces else runs_again)
    other_name = update.get("name") and call.fields.get("name") not in (None, update["name"])
    return announces and call.announced and bool(other_name or (call.answered and other_input))
