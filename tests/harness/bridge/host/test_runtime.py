"""Whole turns through `BridgeRuntime`."""

import psutil

from harness.protocol.settings import DebugSettings
from tests.support.bridge_rig import deltas


async def test_turns_follow_each_other_and_stop_ends_the_process(rig):
    runtime = await rig.open()
    assert deltas(await runtime.run(["count", 3])) == [0, 1, 2]
    assert [event.seq for event in await runtime.run()] == [8, 9]
    pid = rig.meta["pid"]
    assert "bridge" not in await runtime.stop()
    assert rig.meta["state"] == "done"
    assert not psutil.pid_exists(pid)


async def test_diagnostics_are_filtered_and_kept_from_the_consumer(rig):
    runtime = await rig.open(debug=DebugSettings(enabled=True, subsystems=["scripted"]))
    events = await runtime.run(["chatter"], ["emit", {"type": "from-the-future"}])
    assert [event.type for event in events] == ["finish-step", "finish"]
    texts = [getattr(item, "line", None) or item.message for item in rig.diagnostics]
    assert texts == ["noted", "printed", "Skipped a frame of unknown type 'from-the-future'"]
