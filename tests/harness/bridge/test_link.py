"""Our host against our bridge runtime, in a real sandbox."""

import asyncio
import json
import os
import shlex
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import pytest

from harness.adapter import StartOptions, TurnOptions
from harness.bridge.host.runtime import BridgeRuntime
from harness.bridge.host.settings import BridgeSettings
from harness.errors import BridgeError, LimitError, SessionStateError, TurnError, TurnLostError
from harness.protocol.settings import DebugSettings
from mock_sandbox import LocalSandbox
from tests.support import scripted_bridge
from tests.support.cuttable_proxy import CuttableProxy
from tests.support.engines import eventually

PUPPET = shlex.join([sys.executable, scripted_bridge.__file__])


class PuppetRuntime(BridgeRuntime):
    restores = 0

    async def launch_settings(self, resuming):
        return {}, {"PUPPET_KEY": "a-secret-value"}

    async def start_frame(self, prompt, options):
        return self.shared_start(options) | {"prompt": prompt[0], "headers": {"x-team": "a-secret-value"}}

    async def rerun_frame(self, options):
        return await self.start_frame(['[["count", 2]]'], options)

    async def restore(self):
        self.restores += 1

    def lifecycle_data(self):
        return {}

    async def play(self, *script):
        await self.start_turn([json.dumps(script)], TurnOptions())

    async def until(self, *types):
        events = []
        while not events or not any(event.type in types for event in events[-3:]):
            events += await self.receive()
        return events

    async def run(self, *script):
        await self.play(*script)
        return await self.until("finish", "error")


class Rig:
    def __init__(self, box, stack):
        self.box, self.stack = box, stack
        self.state = Path(box.default_working_directory) / "state"
        self.diagnostics = []

    async def open(self, *, saved=None, continuing=False, rerun=False, debug=None, **settings):
        options = StartOptions(
            session_id="s",
            sandbox=self.box,
            work_dir=self.box.default_working_directory,
            saved=saved,
            continuing=continuing,
            rerun=rerun,
            debug=debug,
            report=self.diagnostics.append,
        )
        settings = BridgeSettings(**{"bridge_command": PUPPET, **settings})
        runtime = await PuppetRuntime("puppet", settings, options, str(self.state)).open()
        self.stack.push_async_callback(runtime.destroy)
        return runtime

    async def open_behind_proxy(self, **reconnect):
        async def port():
            return self.meta["port"]

        proxy = await self.stack.enter_async_context(CuttableProxy(port))
        return await self.open(port_endpoint={"url": proxy.url}, reconnect=reconnect), proxy

    @property
    def meta(self):
        return json.loads((self.state / "bridge-meta.json").read_text())

    async def kill(self):
        pid = self.meta["pid"]
        os.kill(pid, signal.SIGKILL)
        await eventually(lambda: not psutil.pid_exists(pid))


def deltas(events):
    return [int(event.delta) for event in events if event.type == "text-delta"]


@pytest.fixture
async def rig():
    async with LocalSandbox(engine="process").create_session() as box, AsyncExitStack() as stack:
        yield Rig(box, stack)
    assert len(asyncio.all_tasks()) == 1


async def test_turns_follow_each_other_and_stop_ends_the_process(rig):
    runtime = await rig.open()
    assert deltas(await runtime.run(["count", 3])) == [0, 1, 2]
    assert [event.seq for event in await runtime.run()] == [8, 9]
    pid = rig.meta["pid"]
    assert "bridge" not in await runtime.stop()
    assert rig.meta["state"] == "done"
    assert not psutil.pid_exists(pid)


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


async def test_a_reader_that_lags_holds_the_bridge_back_and_loses_nothing(rig):
    runtime = await rig.open(reconnect={"heartbeat_ms": 50, "max_elapsed_ms": 60_000})
    await runtime.play(["count", 5000, 20_000])
    await asyncio.sleep(1)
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


async def test_a_dead_bridge_gives_its_events_then_its_last_words_and_the_next_turn_gets_a_new_one(rig):
    runtime = await rig.open()
    await runtime.play(["count", 2], ["die"])
    assert deltas(await runtime.until("text-end")) == [0, 1]
    with pytest.raises(BridgeError, match="exited with code 7") as caught:
        await runtime.receive()
    assert "last words \\x1b[2J <hidden>" in str(caught.value)
    assert deltas(await runtime.run(["count", 1])) == [0]
    assert runtime.restores == 1


async def test_an_aborted_turn_ends_once_and_leaks_nothing_into_the_next(rig):
    runtime = await rig.open()
    await runtime.play(["tool", "c1"])
    await runtime.until("tool-call")
    runtime.abort()
    assert [event.error["name"] for event in await runtime.until("error")] == ["AbortError"]
    await runtime.play(["count", 500], ["tool", "c2"])
    assert [event.type for event in await runtime.run()] == ["finish-step", "finish"]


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


async def test_an_oversized_result_is_refused_and_the_turn_goes_on(rig):
    runtime = await rig.open()
    await runtime.play(["tool", "c1"])
    with pytest.raises(LimitError, match="tool-result frame"):
        runtime.submit_tool_result("c1", "x" * 110_000_000)
    runtime.submit_tool_result("c1", "x" * 10_000_000)
    assert [len(e.result) for e in await runtime.until("finish") if e.type == "tool-result"] == [10_000_000]


async def test_user_messages_are_accepted_or_refused(rig):
    runtime = await rig.open()
    with pytest.raises(TurnError, match="No turn is running"):
        await runtime.send_user_message("yes")
    await runtime.play(["steer"], ["steer"])
    await runtime.send_user_message("yes")
    with pytest.raises(TurnError, match="not that"):
        await runtime.send_user_message("no")


async def test_diagnostics_are_filtered_and_kept_from_the_consumer(rig):
    runtime = await rig.open(debug=DebugSettings(enabled=True, subsystems=["puppet"]))
    events = await runtime.run(["chatter"], ["emit", {"type": "from-the-future"}])
    assert [event.type for event in events] == ["finish-step", "finish"]
    texts = [getattr(item, "line", None) or item.message for item in rig.diagnostics]
    assert texts == ["noted", "printed", "Skipped a frame of unknown type 'from-the-future'"]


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


async def test_an_abandoned_bridge_exits_after_its_idle_timeout(rig):
    await (await rig.open(idle_timeout_ms=2000)).detach()
    pid = rig.meta["pid"]
    await eventually(lambda: not psutil.pid_exists(pid))
    assert rig.meta["state"] == "done"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo hello; echo broken >&2; exit 3", "(?s)exited with code 3 before it was ready.*hello.*broken"),
        (f'BRIDGE_CHANNEL_TOKEN= exec {PUPPET} "$@"', "does not run without a token"),
        (f'BRIDGE_CHANNEL_TOKEN=other exec {PUPPET} "$@"', "refused the session's token"),
    ],
)
async def test_a_bridge_that_does_not_start_says_why(rig, script, message):
    with pytest.raises(BridgeError, match=message):
        await rig.open(bridge_command=shlex.join(["sh", "-c", script, "sh"]))


async def test_a_silent_bridge_is_killed_at_the_deadline(rig):
    with pytest.raises(BridgeError, match="not ready within 2 s") as caught:
        await rig.open(bridge_command="sh -c 'echo $$; exec sleep 600'", startup_timeout_ms=2000)
    assert not psutil.pid_exists(int(str(caught.value).split()[-1]))


async def test_readiness_may_come_from_the_meta_file_alone(rig):
    hushed = shlex.join(["sh", "-c", f'{PUPPET} "$@" >/dev/null; exit', "sh"])
    assert (await (await rig.open(bridge_command=hushed)).run())[-1].type == "finish"


async def test_a_first_connection_that_is_cut_does_not_cost_the_start(rig):
    async def port():
        if proxy.connections == 1:
            raise ConnectionError
        return rig.meta["port"]

    async with CuttableProxy(port) as proxy:
        runtime = await rig.open(port_endpoint={"url": proxy.url})
        assert (await runtime.run(["count", 1]))[-1].type == "finish"
        await runtime.destroy()
    assert proxy.connections == 2


async def test_a_port_that_never_upgrades_gives_a_timeout_and_no_open_socket(rig):
    hung_up = asyncio.Event()

    async def ignore(reader, writer):
        await reader.read()
        writer.close()
        hung_up.set()

    async with await asyncio.start_server(ignore, "127.0.0.1", 0) as server:
        ready = json.dumps({"type": "bridge-ready", "port": server.sockets[0].getsockname()[1]})
        command = shlex.join(["sh", "-c", f"echo '{ready}'; exec sleep 600"])
        with pytest.raises(BridgeError, match=r"cannot be reached in 3 tries .*sent no bridge-hello"):
            await rig.open(bridge_command=command, startup_timeout_ms=2000)
        await hung_up.wait()
