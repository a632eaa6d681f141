"""The table of a state machine."""

from enum import Enum
from typing import TypeVar

StateT = TypeVar("StateT", bound=Enum)
EventT = TypeVar("EventT", bound=Enum)


class Transitions(dict[StateT, dict[EventT, StateT]]):
    """For each state, the events that it takes and the state that each leads to."""

    def allows(self, state: StateT, event: EventT) -> bool:
        """Whether the table has this transition. It is for what may come too late, such as a second abort."""
        return event in self[state]

    def next_state(self, state: StateT, event: EventT) -> StateT:
        """The state that `event` leads to. Raises `RuntimeError` if the table has none, which is a bug of ours."""
        try:
            return self[state][event]
        except KeyError:
            raise RuntimeError(f"{type(state).__name__} cannot take {event.name} in the state {state.name}") from None
