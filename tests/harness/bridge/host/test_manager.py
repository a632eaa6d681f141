"""Replacing and ending bridges, with several handles on one session."""

import psutil
import pytest

from harness.errors import BridgeError, SessionStateError
from tests.support.bridge_rig import deltas
from tests.support.engines import eventually


async def test_a_dead_bridge_gives_its_events_then_its_last_words_and_the_next_turn_gets_a_new_one(rig):
    runtime = await rig.open()
    await runtime.play(["count", 2], ["die"])
    assert deltas(await runtime.until("text-end")) == [0, 1]
    with pytest.raises(BridgeError, match="exited with code 7") as caught:
        await runtime.receive()
    assert "last words \\x1b[2J <hidden>" in str(caught.value)
    assert deltas(await runtime.run(["count", 1])) == [0]
    assert runtime.restores == 1


async def test_the_death_of_an_attached_bridge_is_noticed(rig):
    runtime = await rig.open(saved=await (await rig.open()).detach())
    await runtime.play(["die"])
    with pytest.raises(BridgeError, match="has exited"):
        await runtime.receive()


async def test_states_that_do_not_fit_are_refused(rig):
    saved = await (await rig.open()).detach()
    with pytest.raises(SessionStateError, match="belongs to sandbox 'other'"):
        await rig.open(saved={"bridge": saved["bridge"] | {"sandboxId": "other"}})


async def test_a_bridge_that_the_state_does_not_lead_to_is_replaced_only_by_a_prompt(rig):
    saved = await (await rig.open()).detach()
    pid = rig.meta["pid"]
    runtime = await rig.open(saved={"bridge": saved["bridge"] | {"token": "stale"}})
    assert psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    with pytest.raises(BridgeError, match="Another bridge is still running this session"):
        await rig.open()
    assert deltas(await runtime.run(["count", 1])) == [0]
    await eventually(lambda: not psutil.pid_exists(pid))


@pytest.mark.parametrize("ending", ["stop", "destroy"])
@pytest.mark.parametrize("loser_ran_a_turn", [False, True])
async def test_the_bridge_ends_only_for_the_handle_that_last_ran_a_turn(rig, ending, loser_ran_a_turn):
    saved = await (await rig.open()).detach()
    loser, winner, idle = [await rig.open(saved=saved) for _ in range(3)]
    if loser_ran_a_turn:
        await loser.run(["count", 1])
    await winner.run(["count", 1])
    pid = rig.meta["pid"]
    for other in (loser, idle):
        await getattr(other, ending)()
        assert other.taken_over
    assert (deltas(await winner.run(["count", 1])), rig.meta["pid"]) == ([0], pid)
    await getattr(winner, ending)()
    assert not winner.taken_over
    await eventually(lambda: not psutil.pid_exists(pid))


async def test_a_failing_save_is_reported_and_the_bridge_exits_anyway(rig, caplog):
    runtime = await rig.open()
    await runtime.run(["spoil_save"])
    pid = rig.meta["pid"]
    await runtime.stop()
    assert "may not have saved its state: The adapter's save hook failed: disk is full" in caplog.text
    assert not psutil.pid_exists(pid)
