"""The table of a turn's phases."""

from itertools import product

import pytest

from harness.agent.turn.lifecycle import TRANSITIONS, TurnPhase, TurnTrigger

FINAL = {TurnPhase.CLOSED, TurnPhase.SUSPENDED}


def reachable_from(start):
    """The phases after one or more transitions."""
    found = set()
    waiting = [start]
    while waiting:
        new = set(TRANSITIONS[waiting.pop()].values()) - found
        found |= new
        waiting.extend(new)
    return found


def phases_that_allow(trigger):
    return {phase for phase in TurnPhase if TRANSITIONS.allows(phase, trigger)}


@pytest.mark.parametrize(
    ("triggers", "phases"),
    [
        ("CONNECT CONNECT_DONE LAST_PART_MADE LAST_PART_TAKEN", "CONNECTING RUNNING ENDED CLOSED"),
        ("CONNECT LAST_PART_MADE", "CONNECTING ENDED"),
        ("CONNECT CONNECT_CANCELLED", "CONNECTING DISCONNECTED"),
        ("CONNECT CONNECT_DONE CONNECT CONNECT_DONE", "CONNECTING RUNNING CLAIMING RUNNING"),
        ("CONNECT CONNECT_DONE CONNECT CONNECT_CANCELLED", "CONNECTING RUNNING CLAIMING RUNNING"),
        ("CONNECT CONNECT_DONE SUSPEND SUSPEND_DONE", "CONNECTING RUNNING SUSPENDING SUSPENDED"),
        ("SUSPEND LAST_PART_MADE SUSPEND_DONE", "SUSPENDING ENDED SUSPENDED"),
        ("LAST_PART_MADE SUSPEND SUSPEND_DONE", "ENDED ENDED SUSPENDED"),
        ("CONNECT ABORT LAST_PART_TAKEN", "CONNECTING CLOSED CLOSED"),
    ],
)
def test_a_turn_goes_through_its_phases(triggers, phases):
    phase = TurnPhase.DISCONNECTED
    for trigger, expected in zip(triggers.split(), phases.split(), strict=True):
        phase = TRANSITIONS.next_state(phase, TurnTrigger[trigger])
        assert phase is TurnPhase[expected]


def test_every_phase_can_be_reached_and_every_trigger_is_used():
    assert reachable_from(TurnPhase.DISCONNECTED) == set(TurnPhase)
    assert all(phases_that_allow(trigger) for trigger in TurnTrigger)


@pytest.mark.parametrize("phase", TurnPhase)
def test_a_turn_can_always_reach_a_final_phase_and_never_leaves_one(phase):
    if phase in FINAL:
        assert reachable_from(phase) <= {phase}
    else:
        assert reachable_from(phase) >= FINAL


def test_a_turn_that_has_ended_or_is_being_saved_never_runs_again():
    assert reachable_from(TurnPhase.ENDED) == {TurnPhase.ENDED, *FINAL}
    assert reachable_from(TurnPhase.SUSPENDING) == {TurnPhase.ENDED, *FINAL}


def test_an_abort_closes_any_turn_that_is_neither_over_nor_being_saved():
    abortable = phases_that_allow(TurnTrigger.ABORT)
    assert abortable == set(TurnPhase) - {TurnPhase.SUSPENDING, *FINAL}
    assert {TRANSITIONS.next_state(phase, TurnTrigger.ABORT) for phase in abortable} == {TurnPhase.CLOSED}


def test_a_turn_can_fail_in_any_phase_until_it_has_ended():
    assert phases_that_allow(TurnTrigger.LAST_PART_MADE) == set(TurnPhase) - {TurnPhase.ENDED, *FINAL}


def test_a_transition_that_is_not_in_the_table_is_refused_by_name():
    for phase, trigger in product(TurnPhase, TurnTrigger):
        if not TRANSITIONS.allows(phase, trigger):
            with pytest.raises(RuntimeError, match=f"cannot take {trigger.name} in the state {phase.name}"):
                TRANSITIONS.next_state(phase, trigger)
