"""Which call an agent means by an id. ACP wants each id used once in a session, but agents use them again."""

from collections import Counter
from itertools import islice

from harness._util.json_values import JsonObject
from harness.adapters.acp.bridge.tool_call import ToolCallState

REMEMBERED_CALLS = 4096


class CallIds:
    """Tracks the ids of one session, and gives each call an id that is unique within its turn."""

    def __init__(self) -> None:
        self._latest: dict[str, ToolCallState] = {}  # by the agent's id
        self._taken: set[str] = set()
        self._uses: Counter[str] = Counter()
        self._earlier: dict[str, bool] = {}  # for the ids of past turns, whether the agent ended that call

    def latest(self, given: str) -> ToolCallState | None:
        """The newest call of this turn to which the agent gave this id."""
        return self._latest.get(given)

    def begin(self, given: str) -> ToolCallState:
        """Start a call. If the turn has had this id before, the new call's ends in `-2`, `-3` and so on."""
        id = given
        while id in self._taken:
            self._uses[given] += 1
            id = f"{given}-{self._uses[given] + 1}"
        self._taken.add(id)
        self._latest[given] = ToolCallState(id)
        return self._latest[given]

    def is_stale(self, update: JsonObject) -> bool:
        """Whether an update is about a call of a past turn, and so comes too late to be shown."""
        given = update["toolCallId"]
        if update["sessionUpdate"] == "tool_call" or given in self._latest or given not in self._earlier:
            return False
        # A status for a call that had ended means that the id is being used again.
        return not (self._earlier[given] and update.get("status"))

    def end_turn(self) -> None:
        """Forget the turn's calls, and remember only their ids."""
        for given, call in self._latest.items():
            self._earlier[given] = call.ended
        surplus = max(len(self._earlier) - REMEMBERED_CALLS, 0)
        for given in list(islice(self._earlier, surplus)):
            del self._earlier[given]
        self._latest.clear()
        self._taken.clear()
        self._uses.clear()


def starts_another(call: ToolCallState, update: JsonObject) -> bool:
    """Whether an update under the id of `call` is about a new call."""
    input = update.get("rawInput")
    other_input = bool(input and call.input and input != call.input)
    announces = update["sessionUpdate"] == "tool_call"
    if call.ended:
        if announces:
            return other_input or call.announced
        runs_again = bool(input) and update.get("status") in ("pending", "in_progress")
        return other_input or runs_again
    other_name = update.get("name") and call.fields.get("name") not in (None, update["name"])
    return announces and call.announced and bool(other_name or (call.answered and other_input))
