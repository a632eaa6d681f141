"""Taking up a turn that was unfinished when its session was saved."""

import pytest

from harness.adapter import TurnOptions
from harness.errors import TurnLostError
from tests.support.bridge_rig import deltas


async def test_attaching_goes_on_after_the_last_event_consumed(rig):
    runtime = await rig.open()
    await runtime.play(["count", 5], ["tool", "c1"])
    await runtime.until("tool-call")
    runtime = await rig.open(saved=await runtime.detach(cursor=3), continuing=True)
    await runtime.continue_turn(TurnOptions())
    runtime.submit_tool_result("c1", None)
    assert deltas(await runtime.until("finish")) == [2, 3, 4]
    assert (runtime.recovery, runtime.restores) == ("attach", 0)


async def test_a_finished_turn_is_replayed_from_disk_and_the_session_goes_on(rig):
    runtime = await rig.open()
    await runtime.run(["count", 5])
    saved = await runtime.detach(cursor=3)
    await rig.kill()
    runtime = await rig.open(saved=saved, continuing=True)
    await runtime.continue_turn(TurnOptions())
    assert deltas(await runtime.until("finish")) == [2, 3, 4]
    assert runtime.recovery == "disk-replay"
    assert deltas(await runtime.run(["count", 1])) == [0]
    assert runtime.restores == 1


@pytest.mark.parametrize("rerun", [False, True])
async def test_a_lost_turn_runs_again_only_on_request(rig, rerun):
    runtime = await rig.open()
    await runtime.play(["tool", "c1"])
    await runtime.until("tool-call")
    saved = await runtime.stop(cursor=1)
    runtime = await rig.open(saved=saved, continuing=True, rerun=rerun)
    if rerun:
        await runtime.continue_turn(TurnOptions())
        assert deltas(await runtime.until("finish")) == [0, 1]
    else:
        with pytest.raises(TurnLostError, match="rerun=True"):
            await runtime.continue_turn(TurnOptions())
        assert deltas(await runtime.run(["count", 1])) == [0]
