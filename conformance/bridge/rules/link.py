"""Connections, encoding, sequence numbers and replay."""

from conformance.bridge.compare.diff import containing, including
from conformance.bridge.rules.expectations import expect
from conformance.bridge.rules.registry import rule
from conformance.bridge.rules.scripted_bridge import ScriptedBridge, of_type, sequenced
from harness._util import codec


@rule("BR-12")
async def _the_path_and_other_query_parameters_are_ignored(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket(f"/any/path?other=1&agent_bridge_token={bridge.token}")
    expect(host.frames[:1], [including({"type": "bridge-hello"})], "the first frame")


@rule("BR-13")
async def _a_wrong_or_missing_token_is_closed_with_1008(bridge: ScriptedBridge) -> None:
    for target in ("/", "/?agent_bridge_token=", f"/?agent_bridge_token={bridge.token[:-1]}"):
        stranger = await bridge.open_socket(target)
        expect(stranger.frames, [], "the frames sent to a stranger")
        closing = [stranger.connection.close_code, stranger.connection.close_reason]
        expect(closing, [1008, "unauthorized"], "the close code and reason")


@rule("BR-14")
async def _hello_comes_first_and_commands_need_not_wait_for_it(bridge: ScriptedBridge) -> None:
    await bridge.launch()
    host = await bridge.connect()
    await bridge.run_turn(host)
    expect(host.frames[0], including({"type": "bridge-hello", "state": "waiting", "lastSeq": 0}), "the first frame")


@rule("BR-15")
async def _a_binary_message_is_read_as_text(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await host.connection.send(codec.dumps({"type": "user-message", "messageId": "größe", "text": "x" * 2**21}))
    expect((await bridge.wait_for_frame(host, "user-message-response"))["messageId"], "größe", "the id in the response")


@rule("BR-17")
async def _unknown_fields_are_ignored(bridge: ScriptedBridge) -> None:
    await bridge.run_turn(await bridge.open_socket(), fieldFromTheFuture={"any": ["thing"]})


@rule("BR-19")
async def _bad_json_is_answered_on_its_own_socket_and_an_unknown_type_is_ignored(bridge: ScriptedBridge) -> None:
    host, other = await bridge.open_socket(), await bridge.open_socket()
    await bridge.send(other, {"type": "command-from-the-future"})
    await other.connection.send("{not json")
    await bridge.wait_for_frame(other, "error")
    await bridge.run_turn(host)
    expect(other.frames[1:], [{"type": "error", "error": containing("protocol parse error: ")}], "the answer")
    expect(of_type(host, "error"), [], "the errors on another socket")
    await bridge.run_turn(other)


@rule("BX-10")
async def _a_malformed_command_is_refused(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.send(host, {"type": "tool-approval-response", "approvalId": "any", "approved": "yes"})
    await bridge.send(host, {"type": "user-message", "text": "Is that all?"})
    await bridge.wait_for_frame(host, "user-message-response")
    expect(of_type(host, "error"), [{"type": "error", "error": containing("approved")}], "the answer")


@rule("BR-20")
async def _events_go_only_to_the_socket_that_last_claimed_them(bridge: ScriptedBridge) -> None:
    first = await bridge.open_socket()
    await bridge.start_turn(first)
    second, bystander = await bridge.open_socket(), await bridge.open_socket()
    seen = list(sequenced(first))
    await bridge.send(second, {"type": "resume", "lastSeenEventId": seen[-1]["seq"]})
    await bridge.wait_until_handled(second)
    await bridge.finish_turn(second)
    for socket in (first, bystander):
        await bridge.wait_until_handled(socket)
    expect(sequenced(first), seen, "the events of the displaced owner")
    expect(sequenced(bystander), [], "the events of a socket that only connected")


@rule("BR-21")
async def _any_socket_may_send_a_command(bridge: ScriptedBridge) -> None:
    owner, other = await bridge.open_socket(), await bridge.open_socket()
    await bridge.start_turn(owner)
    await bridge.send(other, {"type": "abort"})
    await bridge.wait_for_frame(owner, "finish", "error")
    await bridge.shut_down(other, "stop")
    expect([len(of_type(one, "bridge-stop")) for one in (owner, other)], [0, 1], "who gets bridge-stop")


@rule("BR-22", "BR-29")
async def _a_turn_goes_on_and_is_logged_with_no_socket_open(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.start_turn(host)
    await bridge.disconnect(host)
    await bridge.complete_answer()
    await bridge.wait_for_hello(state="waiting")
    again = await bridge.open_socket()
    await bridge.send(again, {"type": "resume", "lastSeenEventId": sequenced(host)[-1]["seq"]})
    expect((await bridge.wait_for_frame(again, "finish"))["finishReason"]["unified"], "stop", "the finish reason")
    expect([frame["delta"] for frame in of_type(again, "text-delta")], ["two"], "the text that was missed")


@rule("BR-27", "BR-28")
async def _seq_counts_from_one_across_turns_and_hello_reports_it(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.run_turn(host)
    await bridge.start_turn(host)
    during = (await bridge.open_socket()).frames[0]
    expect(during, including({"state": "running", "lastSeq": sequenced(host)[-1]["seq"]}), "hello during a turn")
    end = await bridge.finish_turn(host)
    expect([frame["seq"] for frame in sequenced(host)], list(range(1, end["seq"] + 1)), "the sequence numbers")
    expect((await bridge.wait_for_hello(state="waiting"))["lastSeq"], end["seq"], "lastSeq after the turn")


@rule("BR-30", "BR-32")
async def _start_empties_the_log_and_an_older_cursor_gets_what_is_left(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    first = await bridge.run_turn(host)
    await bridge.run_turn(host)
    again = await bridge.open_socket()
    await bridge.send(again, {"type": "resume", "lastSeenEventId": 0})
    await bridge.wait_for_frame(again, "finish")
    expect(sequenced(again), sequenced(host)[first["seq"] :], "the replay")


@rule("BR-31", "BR-34")
async def _resume_replays_what_follows_the_cursor_before_anything_new(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.start_turn(host)
    again = await bridge.open_socket()
    await bridge.send(again, {"type": "resume", "lastSeenEventId": 2})
    await bridge.wait_for_frame(again, "text-delta")
    end = await bridge.finish_turn(again)
    expect(sequenced(again)[: len(sequenced(host)) - 2], sequenced(host)[2:], "the replayed frames")
    expect([frame["seq"] for frame in sequenced(again)], list(range(3, end["seq"] + 1)), "the sequence numbers")


@rule("BR-32")
async def _a_cursor_at_the_end_replays_nothing_and_claims_the_stream(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.start_turn(host)
    again = await bridge.open_socket()
    await bridge.send(again, {"type": "resume", "lastSeenEventId": again.frames[0]["lastSeq"]})
    await bridge.wait_until_handled(again)
    expect(sequenced(again), [], "the replay")
    await bridge.finish_turn(again)
