"""The channel to a real bridge: lagging readers, dropped sockets and refused commands."""

import asyncio

import pytest

from harness.adapter import TurnOptions
from harness.bridge.host.connection import dial
from harness.errors import BridgeError, LimitError, TurnError
from tests.support.bridge_rig import deltas


async def hello_once_still(rig, token):
    """The bridge's hello, once it has answered many connections in a row without numbering another event.

    Each takes several passes of both event loops, so a bridge that is merely slow does not look held back.
    """
    endpoint = await rig.box.port_endpoint(rig.meta["port"], "ws")
    seen = []
    while not (any(seen) and seen[-30:] == [seen[-1]] * 30):
        connection, hello = await dial(endpoint, token, 30)
        connection.close()
        await connection.closed
        seen.append(hello.last_seq)
    return hello


async def test_a_command_that_the_bridge_refuses_fails_only_its_own_turn(rig):
    runtime = await rig.open()
    await runtime.play(["tool", "c1"])
    await runtime.until("tool-call")
    runtime.submit_approval("c1", "not a boolean")
    assert "invalid tool-approval-response" in (await runtime.until("error"))[-1].error
    assert deltas(await runtime.run(["count", 2])) == [0, 1]
    await runtime.start_turn([None], TurnOptions())
    assert "invalid start" in (await runtime.until("error"))[-1].error
    assert deltas(await runtime.run(["count", 3])) == [0, 1, 2]


async def test_a_reader_that_lags_holds_the_bridge_back_and_loses_nothing(rig):
    runtime = await rig.open(reconnect={"heartbeat_ms": 50, "max_elapsed_ms": 60_000}, mint_bridge_token=lambda _: "t")
    await runtime.play(["count", 5000, 20_000])
    assert (await hello_once_still(rig, "t")).state == "running"
    await asyncio.sleep(0.5)  # more than four heartbeats
    assert (rig.state / "event-log.ndjson").stat().st_size < 50_000_000
    assert deltas(await runtime.until("finish")) == list(range(5000))


async def test_cutting_the_link_again_and_again_loses_and_repeats_nothing(rig):
    runtime, proxy = await rig.open_behind_proxy()
    await runtime.play(["count", 3000, 10_000])
    events = []
    while not events or events[-1].type not in ("finish", "error"):
        before = len(events) // 500
        events += await runtime.receive()
        if len(events) // 500 > before:
            proxy.cut()
    assert deltas(events) == list(range(3000))
    assert proxy.connections > 1


async def test_commands_written_to_a_silent_link_are_sent_again(rig):
    runtime, proxy = await rig.open_behind_proxy(heartbeat_ms=100)
    proxy.silence()
    await runtime.play(["tool", "c1"])
    assert [event.type for event in await runtime.until("tool-call")] == ["tool-call"]
    proxy.silence()
    runtime.submit_tool_result("c1", {"n": 1})
    events = await runtime.until("finish")
    assert [event.result for event in events if event.type == "tool-result"] == [{"n": 1}]


async def test_a_stop_written_to_a_dying_link_is_sent_again(rig, caplog):
    runtime, proxy = await rig.open_behind_proxy()
    proxy.cut()
    await runtime.stop()
    assert (rig.meta["state"], caplog.text) == ("done", "")


async def test_reconnecting_has_a_deadline(rig):
    runtime, proxy = await rig.open_behind_proxy(max_elapsed_ms=300)
    await runtime.play(["tool", "c1"])
    await runtime.until("tool-call")
    proxy.refuse()
    with pytest.raises(BridgeError, match=r"Could not reconnect to the bridge within 0\.3 s"):
        await runtime.receive()


async def test_an_aborted_turn_ends_once_and_leaks_nothing_into_the_next(rig):
    runtime = await rig.open()
    await runtime.play(["tool", "c1"])
    await runtime.until("tool-call")
    runtime.abort()
    assert [event.error["name"] for event in await runtime.until("error")] == ["AbortError"]
    await runtime.play(["count", 500], ["tool", "c2"])
    assert [event.type for event in await runtime.run()] == ["finish-step", "finish"]


async def test_an_oversized_result_is_refused_and_the_turn_goes_on(rig):
    runtime = await rig.open()
    await runtime.play(["tool", "c1"])
    with pytest.raises(LimitError, match="tool-result frame"):
        runtime.submit_tool_result("c1", "x" * 110_000_000)
    runtime.submit_tool_result("c1", "x" * 10_000_000)
    assert [len(e.result) for e in await runtime.until("finish") if e.type == "tool-result"] == [10_000_000]


async def test_a_user_message_that_is_left_at_the_end_of_the_turn_is_refused(rig):
    runtime = await rig.open()
    await runtime.play(["tool", "c1"])
    await runtime.until("tool-call")
    sending = asyncio.create_task(runtime.send_user_message("yes"))
    await asyncio.sleep(0)
    runtime.submit_tool_result("c1", "done")
    with pytest.raises(TurnError, match="The turn ended before the message was taken"):
        await sending


async def test_user_messages_are_accepted_or_refused(rig):
    runtime = await rig.open()
    with pytest.raises(TurnError, match="No turn is running"):
        await runtime.send_user_message("yes")
    await runtime.play(["steer"], ["steer"])
    await runtime.send_user_message("yes")
    with pytest.raises(TurnError, match="not that"):
        await runtime.send_user_message("no")
