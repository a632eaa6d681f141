"""The life of a turn, its order, user messages and diagnostics."""

from typing import Any

from conformance.bridge.compare.diff import containing, including
from conformance.bridge.drivers.bridge_process import Socket
from conformance.bridge.rules.expectations import RuleBrokenError, expect
from conformance.bridge.rules.registry import rule
from conformance.bridge.rules.scripted_bridge import HOST_TOOL, ScriptedBridge, of_type, sequenced
from harness._util.json_values import JsonObject, as_object
from harness.protocol.order import TERMINAL, check_turn

_DIAGNOSTICS = ("debug-event", "sandbox-log")


def _expect_order(host: Socket, *, excused: str = "") -> None:
    for violation in check_turn(sequenced(host)):
        if violation.rule != excused:
            raise RuleBrokenError(str(violation))


async def _call_host_tool(bridge: ScriptedBridge, **answer: Any) -> tuple[Socket, JsonObject]:
    """Start a turn that calls the host tool. Returns the socket, and an answer that has not been sent."""
    host = await bridge.open_socket()
    await bridge.start_turn(host, "host-tool", tools=[HOST_TOOL])
    call = await bridge.wait_for_frame(host, "tool-call")
    return host, {"type": "tool-result", "toolCallId": call["toolCallId"], "output": "found"} | answer


@rule("BR-16", "BR-18", "BR-23", "BR-24", "BR-25", "BR-45", "BR-46", "BR-52", "BR-54")
async def _a_text_turn_is_well_formed_and_in_order(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.run_turn(host)
    expect([frame["delta"] for frame in of_type(host, "text-delta")], ["one", "two"], "the text")
    _expect_order(host)


@rule("BR-26", "BR-37")
async def _a_failed_turn_ends_in_a_sequenced_error_and_another_can_start(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.start_turn(host, "fail")
    error = including({"name": containing(), "message": containing("It broke")})
    end = await bridge.wait_for_frame(host, *TERMINAL)
    expect(end, {"type": "error", "error": error, "seq": len(sequenced(host))}, "the end")
    await bridge.wait_for_hello(state="waiting")
    await bridge.run_turn(host)


@rule("BR-35", "BR-39")
async def _abort_ends_a_running_turn_and_does_nothing_between_turns(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.send(host, {"type": "abort"})
    await bridge.wait_until_handled(host)
    expect(host.frames[1:], [], "the answer to an abort between turns")
    await bridge.start_turn(host)
    await bridge.send(host, {"type": "abort"})
    await bridge.wait_for_frame(host, *TERMINAL)
    await bridge.wait_for_hello(state="waiting")
    await bridge.run_turn(host)


@rule("BR-36")
async def _a_start_during_a_turn_replaces_it(bridge: ScriptedBridge) -> None:
    first, second = await bridge.open_socket(), await bridge.open_socket()
    await bridge.start_turn(first)
    await bridge.start_turn(second)
    await bridge.finish_turn(second)
    await bridge.wait_until_handled(first)
    expect(len(of_type(first, *TERMINAL)), 1, "how many ends the replaced turn has on its own socket")
    expect([frame["delta"] for frame in of_type(second, "text-delta")], ["one", "two"], "the new turn's text")


@rule("BR-40", "BR-47", "BR-48", "BR-53")
async def _a_host_tool_waits_for_its_own_result_and_takes_it_once(bridge: ScriptedBridge) -> None:
    host, answer = await _call_host_tool(bridge)
    expect(bool(of_type(host, "tool-call")[0].get("providerExecuted")), False, "providerExecuted on a host tool's call")
    for command in (answer | {"toolCallId": "unknown", "output": "stray"}, answer, answer | {"output": "repeat"}):
        await bridge.send(host, command)
    told = await bridge.until(lambda: bridge.times_passed_on("found"), "passing the result on")
    expect(
        [told, bridge.times_passed_on("stray"), bridge.times_passed_on("repeat")],
        [1, 0, 0],
        "how often each result is passed on",
    )
    await bridge.finish_turn(host)
    _expect_order(host, excused="BR-51")


@rule("BR-40")
async def _a_wait_survives_a_reconnect(bridge: ScriptedBridge) -> None:
    host, answer = await _call_host_tool(bridge)
    await bridge.disconnect(host)
    await bridge.send(await bridge.open_socket(), answer)
    await bridge.until(lambda: bridge.times_passed_on("found"), "passing the result on")


@rule("BR-49", "BR-51", adapter="acp")
async def _a_host_result_is_echoed_before_its_step_ends(bridge: ScriptedBridge) -> None:
    host, answer = await _call_host_tool(bridge, isError=True)
    await bridge.send(host, answer)
    echo = {"toolCallId": answer["toolCallId"], "toolName": "lookup", "result": "found", "isError": True}
    expect(await bridge.wait_for_frame(host, "tool-result"), including(echo), "the echo")
    await bridge.finish_turn(host)
    _expect_order(host)


@rule("BR-75")
async def _a_result_may_carry_the_callers_own_part(bridge: ScriptedBridge) -> None:
    host, answer = await _call_host_tool(bridge)
    part = answer | {"toolName": "lookup", "output": {"type": "text", "value": "found"}}
    await bridge.send(host, answer | {"toolResult": part})
    await bridge.until(lambda: bridge.times_passed_on("found"), "passing the result on")


@rule("BR-50")
async def _an_approval_request_follows_the_call_that_it_names(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.start_turn(host, "approval", permissionMode="allow-reads")
    request = await bridge.wait_for_frame(host, "tool-approval-request")
    call = including({"toolCallId": request["toolCallId"], "providerExecuted": True})
    expect(of_type(host, "tool-call"), [call], "the calls before the request")
    await bridge.send(host, {"type": "tool-approval-response", "approvalId": request["approvalId"], "approved": True})
    await bridge.wait_for_frame(host, "tool-result")
    await bridge.finish_turn(host)
    _expect_order(host, excused="BR-51")


@rule("BX-07")
async def _an_abort_ends_the_waits_and_the_turn_has_one_end(bridge: ScriptedBridge) -> None:
    host, _ = await _call_host_tool(bridge)
    await bridge.send(host, {"type": "abort"})
    await bridge.wait_for_frame(host, *TERMINAL)
    await bridge.wait_until_handled(host)
    _expect_order(host)


@rule("BR-55", "BR-56")
async def _a_user_message_is_refused_between_turns_and_from_another_socket(bridge: ScriptedBridge) -> None:
    host, other = await bridge.open_socket(), await bridge.open_socket()
    refusal = {"type": "user-message-response", "accepted": False, "error": including({"message": containing()})}
    await bridge.send(host, {"type": "user-message", "text": "Too early."})
    expect(
        await bridge.wait_for_frame(host, "user-message-response"),
        refusal | {"messageId": containing()},
        "the response",
    )
    await bridge.start_turn(host)
    await bridge.send(other, {"type": "user-message", "messageId": "m", "text": "Not mine."})
    expect(await bridge.wait_for_frame(other, "user-message-response"), refusal | {"messageId": "m"}, "the response")


@rule("BR-57", "BR-58", "BR-59")
async def _each_user_message_gets_one_response_and_those_left_over_come_after_finish(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.start_turn(host)
    extensions = as_object(host.frames[0], "capabilities").get("extensions", ())
    if "steering" in extensions and bridge.adapter != "acp":  # the kit's ACP agent cannot be steered
        await _expect_responses_during_the_turn(bridge, host)
        return
    for message_id in ("a", "a", "b"):
        await bridge.send(host, {"type": "user-message", "messageId": message_id, "text": "Steer."})
    await bridge.wait_until_handled(host)
    end = await bridge.finish_turn(host)
    await bridge.wait_for_frame(host, "user-message-response", number=2)
    await bridge.wait_until_handled(host)
    refusals = [{"messageId": one, "accepted": False, "seq": end["seq"] + n} for n, one in enumerate("ab", start=1)]
    expect(of_type(host, "user-message-response"), list(map(including, refusals)), "the responses")


async def _expect_responses_during_the_turn(bridge: ScriptedBridge, host: Socket) -> None:
    """A bridge that can be steered leaves none over. It answers a repeat as it did the first, and nothing twice."""
    for number, message_id in enumerate("aab", start=1):
        await bridge.send(host, {"type": "user-message", "messageId": message_id, "text": "Steer."})
        await bridge.wait_for_frame(host, "user-message-response", number=number)
    await bridge.send(host, {"type": "abort"})
    await bridge.complete_answer()
    await bridge.wait_for_frame(host, *TERMINAL)
    await bridge.wait_until_handled(host)
    responses = of_type(host, "user-message-response")
    first = {key: value for key, value in responses[0].items() if key != "seq"} | {"messageId": "a"}
    expect(responses, [including(first), including(first), including({"messageId": "b"})], "the responses")
    expect(len({response["seq"] for response in responses if "seq" in response}), 3, "the number of their own `seq`s")


@rule("BR-61", "BR-63")
async def _start_can_turn_off_the_diagnostics_that_the_environment_asks_for(bridge: ScriptedBridge) -> None:
    await bridge.launch({"HARNESS_DEBUG": "1", "HARNESS_DEBUG_LEVEL": "trace"})
    host = await bridge.open_socket()
    await bridge.run_turn(host, debug={"enabled": False})
    expect(of_type(host, *_DIAGNOSTICS), [], "the diagnostics")


@rule("BR-61", "BR-62", adapter="acp")
async def _diagnostics_pass_by_level_and_subsystem(bridge: ScriptedBridge) -> None:
    await bridge.launch({"HARNESS_DEBUG": "Yes", "HARNESS_DEBUG_SUBSYSTEMS": " acp.agent , ,"})
    host = await bridge.open_socket()
    for text, debug, passed in (
        ("a", {}, 1),
        ("b", {"level": "error"}, 0),
        ("c", {"subsystems": ["acp.ag"]}, 0),
        ("d", {"level": "warn", "subsystems": ["acp.agent.stderr"]}, 2),
    ):
        await bridge.start_turn(host, debug=debug)
        bridge.agents[-1].write_stderr(text)
        if passed:
            await bridge.wait_for_frame(host, "debug-event", number=passed)
        await bridge.finish_turn(host)
    warnings = [including({"level": "warn", "subsystem": "acp.agent.stderr"})] * 2
    expect(of_type(host, "debug-event"), warnings, "the diagnostics")


@rule("BR-64", adapter="acp")
async def _an_adapters_warning_goes_to_stderr_and_not_to_the_host(bridge: ScriptedBridge) -> None:
    host = await bridge.open_socket()
    await bridge.start_turn(host, "approval-without-options", debug={"enabled": True})
    await bridge.wait_for_reply("bridge>agent", "ask")
    await bridge.finish_turn(host)
    prefix = f"[harness:{bridge.bridge_type}:warn]"
    expect(await bridge.stderr(), containing(prefix), "stderr")
    expect([frame for frame in of_type(host, "sandbox-log") if prefix in frame["line"]], [], "the logged lines")
