"""Launch, state files, exit and recovery."""

from conformance.bridge.compare.diff import Like, including
from conformance.bridge.rules.expectations import expect
from conformance.bridge.rules.registry import rule
from conformance.bridge.rules.scripted_bridge import ScriptedBridge, of_type, sequenced
from harness.bridge.host.process import parse_object
from harness.sandbox.contract import Process

_FROM_DISK = {"BRIDGE_REPLAY_FROM_DISK": "1"}


@rule("BR-01")
async def _a_state_directory_that_cannot_be_made_is_not_fatal(bridge: ScriptedBridge) -> None:
    await bridge.sandbox.write_text(bridge.state_dir, "a file, where the directory should be")
    host = await bridge.open_socket()
    await bridge.send(host, bridge.start_frame())
    await bridge.wait_until_handled(host)
    await bridge.shut_down(host, "destroy")
    expect(bridge.exit_code, 0, "the exit status")


@rule("BR-02", "BR-03")
async def _it_listens_on_the_requested_port_and_announces_it(bridge: ScriptedBridge) -> None:
    await bridge.shut_down(await bridge.open_socket(), "destroy")
    free = bridge.port
    await bridge.launch({"BRIDGE_WS_PORT": str(free)})
    expect(bridge.port, free, "the port in bridge-ready")
    expect((await bridge.open_socket()).frames[0]["type"], "bridge-hello", "the first frame")


@rule("BR-08")
async def _the_meta_file_follows_the_state(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    pid = Like("a pid", lambda found: isinstance(found, int) and found > 0)
    await bridge.start_turn(host)
    await bridge.wait_for_state_file("bridge-meta.json", state="running")
    await bridge.finish_turn(host)
    await bridge.wait_for_state_file(
        "bridge-meta.json", type=bridge.bridge_type, port=bridge.port, state="waiting", pid=pid
    )


@rule("BR-09", "BR-10")
async def _the_latest_start_and_the_first_are_saved(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.run_turn(host, mark="first")
    for name in ("start-config.json", "rerun-start-config.json"):
        await bridge.wait_for_state_file(name, mark="first")
    await bridge.run_turn(host, mark="second")
    await bridge.wait_for_state_file("start-config.json", **bridge.start_frame(mark="second"))
    await bridge.shut_down(host, "stop")
    await bridge.wait_for_state_file("rerun-start-config.json", **bridge.start_frame(mark="first"))


@rule("BR-11", "BR-43")
async def _the_log_holds_the_last_turn_as_it_was_sent(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    first = await bridge.run_logged_turn(host)
    await bridge.run_logged_turn(host)
    await bridge.shut_down(host, "stop")
    expect(await bridge.read_event_log(), sequenced(host)[first["seq"] :], "event-log.ndjson after a clean exit")


@rule("BR-41", "BR-43")
async def _stop_replies_then_closes_and_exits_even_during_a_turn(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.start_turn(host)
    await bridge.shut_down(host, "stop")
    expect([sorted(frame) for frame in of_type(host, "bridge-stop")], [["data", "type"]], "the fields of bridge-stop")
    expect([host.connection.close_code, host.connection.close_reason], [1000, "stop"], "the close code and reason")
    expect(bridge.exit_code, 0, "the exit status")


@rule("BR-42", "BR-43")
async def _destroy_closes_and_exits_with_no_reply(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.shut_down(host, "destroy")
    expect(host.frames[1:], [], "the frames after destroy")
    expect([host.connection.close_code, host.connection.close_reason], [1000, "destroy"], "the close code and reason")
    expect(bridge.exit_code, 0, "the exit status")


@rule("BR-73")
async def _a_new_process_can_replay_the_log_from_disk(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    end = await bridge.run_logged_turn(host)
    await bridge.shut_down(host, "stop")
    await bridge.launch(_FROM_DISK)
    again = await bridge.open_socket()
    expect(again.frames[0], including({"lastSeq": end["seq"]}), "the hello of the new process")
    await bridge.send(again, {"type": "resume", "lastSeenEventId": 1})
    await bridge.wait_for_frame(again, "finish")
    expect(sequenced(again), sequenced(host)[1:], "the replay")
    expect(await bridge.read_event_log(), sequenced(host), "the log on disk")


@rule("BR-74")
async def _a_new_process_otherwise_counts_from_one(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.run_logged_turn(host)
    await bridge.shut_down(host, "stop")
    await bridge.launch()
    again = await bridge.open_socket()
    await bridge.run_turn(again)
    expect([again.frames[0].get("lastSeq"), sequenced(again)[0]["seq"]], [0, 1], "lastSeq and the first seq")


@rule("BX-08")
async def _a_torn_last_line_costs_only_that_line(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    end = await bridge.run_logged_turn(host)
    await bridge.shut_down(host, "stop")
    await bridge.shell("""printf '{"type":"te' >>state/event-log.ndjson""")
    await bridge.launch(_FROM_DISK)
    expect((await bridge.open_socket()).frames[0], including({"lastSeq": end["seq"]}), "the hello of the new process")


@rule("BX-09")
async def _state_files_are_private_and_whole_at_both_ends(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    # Not waited for: it must be whole by the ready line, and a bridge whose writes race may never put it right.
    meta = await bridge.shell("cat state/bridge-meta.json")
    expect(parse_object(meta.encode()), including({"state": "waiting", "port": bridge.port}), "the first meta file")
    await bridge.run_logged_turn(host)
    await bridge.shut_down(host, "stop")
    meta = await bridge.shell("cat state/bridge-meta.json")
    expect(parse_object(meta.encode()), including({"state": "done"}), "the meta file")
    readable = await bridge.shell("find state -perm -004 -o -perm -040")
    expect(readable.split(), [], "the files that others can read")


@rule("BX-04")
async def _it_does_not_run_without_a_token(bridge: ScriptedBridge) -> None:
    process = await bridge.spawn_bridge({"BRIDGE_CHANNEL_TOKEN": ""})
    printed = bridge.spawn(_first_output(process))
    status = bridge.spawn(process.wait())
    await bridge.until(lambda: printed.done() and (printed.result() or status.done()), "its exit")
    expect(printed.result(), "", "what it prints")
    expect(status.result(), Like("not 0", bool), "the exit status")


async def _first_output(process: Process) -> str:
    return (await anext(process.stdout, b"")).decode(errors="replace")


@rule("BX-04", adapter="acp")
async def _the_agent_does_not_inherit_the_token(bridge: ScriptedBridge) -> None:
    await bridge.run_turn(await bridge.open_socket())
    leaks = [name for name, value in bridge.agents[0].launch["env"].items() if bridge.token in value]
    expect(leaks, [], "the agent's variables that hold the token")
