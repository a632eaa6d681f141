from functools import reduce

import pytest

from harness.adapters.acp.bridge.driver_state import TRANSITIONS, DriverEvent, DriverState

START = "AGENT_SPAWNED SESSION_OPENED MODE_SET"
TURN = "PROMPT_SENT PROMPT_ENDED"


def after(events):
    return reduce(TRANSITIONS.next_state, (DriverEvent[name] for name in events.split()), DriverState.NO_AGENT)


@pytest.mark.parametrize(
    ("events", "state"),
    [
        (f"{START} {TURN} {TURN}", DriverState.IDLE),
        (f"{START} {TURN} {START}", DriverState.READY),
        (f"{START} {START} PROMPT_SENT", DriverState.PROMPTING),
        ("AGENT_SPAWNED START_FAILED", DriverState.NO_AGENT),
        (f"AGENT_SPAWNED SESSION_OPENED START_FAILED {START}", DriverState.READY),
        ("AGENT_SPAWNED SESSION_OPENED MODE_REFUSED", DriverState.FAILED),
    ],
)
def test_turns_restarts_and_failed_starts_lead_to_their_states(events, state):
    assert after(events) is state


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ("PROMPT_SENT", "PROMPT_SENT in the state NO_AGENT"),
        ("AGENT_SPAWNED SESSION_OPENED PROMPT_SENT", "PROMPT_SENT in the state SETTING_MODE"),
        (f"{START} PROMPT_SENT PROMPT_SENT", "PROMPT_SENT in the state PROMPTING"),
        (f"{START} PROMPT_SENT AGENT_SPAWNED", "AGENT_SPAWNED in the state PROMPTING"),
        ("AGENT_SPAWNED SESSION_OPENED MODE_REFUSED AGENT_SPAWNED", "AGENT_SPAWNED in the state FAILED"),
    ],
)
def test_an_illegal_transition_raises(events, message):
    with pytest.raises(RuntimeError, match=message):
        after(events)


def test_every_state_has_a_row_and_a_way_in_and_every_event_is_used():
    assert set(TRANSITIONS) == set(DriverState)
    assert set().union(*(row.values() for row in TRANSITIONS.values())) == set(DriverState)
    assert set().union(*TRANSITIONS.values()) == set(DriverEvent)
