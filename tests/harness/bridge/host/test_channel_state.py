from functools import reduce

import pytest

from harness.bridge.host.channel_state import IN_TURN, TRANSITIONS, ChannelEvent, ChannelState

TURN = "TURN_OPENED TURN_ENDED"


def after(events):
    return reduce(TRANSITIONS.next_state, (ChannelEvent[name] for name in events.split()), ChannelState.UNSUBSCRIBED)


@pytest.mark.parametrize(
    ("events", "state"),
    [
        ("TURN_ENDED", ChannelState.UNSUBSCRIBED),
        (f"{TURN} {TURN}", ChannelState.IDLE),
        ("TURN_OPENED TURN_OPENED", ChannelState.RUNNING),
        ("TURN_OPENED TURN_ABANDONED TURN_ENDED", ChannelState.IDLE),
        ("TURN_OPENED TURN_ABANDONED WAIT_CANCELLED", ChannelState.RUNNING),
        ("TURN_OPENED TURN_ABANDONED SHUTDOWN_SENT", ChannelState.ENDING_IN_TURN),
        ("TURN_OPENED SHUTDOWN_SENT TURN_ENDED", ChannelState.ENDING),
        (f"{TURN} SHUTDOWN_SENT", ChannelState.ENDING),
        ("SHUTDOWN_SENT TURN_OPENED", ChannelState.ENDING_IN_TURN),
    ],
)
def test_turns_aborts_and_shutdowns_lead_to_their_states(events, state):
    assert after(events) is state


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (f"{TURN} TURN_ABANDONED", "TURN_ABANDONED in the state IDLE"),
        ("TURN_OPENED TURN_ABANDONED TURN_OPENED", "TURN_OPENED in the state ABANDONING"),
        ("SHUTDOWN_SENT SHUTDOWN_SENT", "SHUTDOWN_SENT in the state ENDING"),
        ("CLOSED SHUTDOWN_SENT", "SHUTDOWN_SENT in the state CLOSED"),
    ],
)
def test_an_illegal_transition_raises(events, message):
    with pytest.raises(RuntimeError, match=message):
        after(events)


@pytest.mark.parametrize("state", ChannelState)
def test_whatever_the_state_the_bridge_may_end_a_turn_and_the_channel_may_close(state):
    assert TRANSITIONS.next_state(state, ChannelEvent.TURN_ENDED) not in IN_TURN
    assert TRANSITIONS.next_state(state, ChannelEvent.CLOSED) is ChannelState.CLOSED


def test_nothing_leads_out_of_closed():
    assert set(TRANSITIONS[ChannelState.CLOSED].values()) == {ChannelState.CLOSED}


def test_every_state_has_a_row_and_a_way_in_and_every_event_is_used():
    assert set(TRANSITIONS) == set(ChannelState)
    assert set().union(*(row.values() for row in TRANSITIONS.values())) == set(ChannelState)
    assert set().union(*TRANSITIONS.values()) == set(ChannelEvent)
