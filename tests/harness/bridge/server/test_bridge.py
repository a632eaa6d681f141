"""The bridge server, as our host sees it."""

import psutil
import pytest

from tests.support.engines import eventually


async def test_state_is_private_and_holds_no_secret(rig):
    runtime = await rig.open()
    seen = (await runtime.run(["environment"]))[0].raw_value
    assert not [name for name in seen["names"] if name.startswith("BRIDGE_")]
    listening = [c.laddr.ip for c in psutil.Process(seen["pid"]).net_connections() if c.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    await runtime.stop()
    assert rig.state.stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o777 for path in rig.state.iterdir()} == {0o600}
    assert "a-secret-value" not in (rig.state / "start-config.json").read_text()


@pytest.mark.parametrize(("fault", "name"), [("throw", "KeyError"), ("throw_elsewhere", "ZeroDivisionError")])
async def test_an_exception_fails_its_turn_only(rig, fault, name):
    runtime = await rig.open()
    assert [event.error["name"] for event in await runtime.run([fault])] == [name]
    assert (await runtime.run())[-1].type == "finish"


async def test_a_result_that_comes_before_its_call_is_kept(rig):
    runtime = await rig.open()
    await runtime.play(["tool", "first"], ["tool", "second"])
    runtime.submit_tool_result("second", 2)
    runtime.submit_tool_result("first", 1)
    assert [event.result for event in await runtime.until("finish") if event.type == "tool-result"] == [1, 2]


async def test_an_abandoned_bridge_exits_after_its_idle_timeout(rig):
    await (await rig.open(idle_timeout_ms=2000)).detach()
    pid = rig.meta["pid"]
    await eventually(lambda: not psutil.pid_exists(pid))
    assert rig.meta["state"] == "done"
