"""The protocol's rules for a host, checked on ours against a fake bridge."""

import logging
from typing import Any

from conformance.bridge.compare.diff import containing, including
from conformance.bridge.rules.expectations import RuleBrokenError, expect
from conformance.bridge.rules.host_under_test import HostUnderTest
from conformance.bridge.rules.registry import HOST_RULES, rule
from harness import is_step_count
from harness._util import codec
from harness._util.json_values import JsonObject
from harness.bridge.host.process import logger, parse_object
from harness.errors import BridgeError, HarnessError, ProtocolError

_ENDING = {"finishReason": {"unified": "stop"}}
_NO_USAGE: JsonObject = {"inputTokens": {}, "outputTokens": {}}
_STEP = {"type": "finish-step", "usage": _NO_USAGE} | _ENDING
_FINISH = {"type": "finish", "totalUsage": _NO_USAGE} | _ENDING


def _block(kind: str, text: str) -> list[JsonObject]:
    parts = ({"type": f"{kind}-start"}, {"type": f"{kind}-delta", "delta": text}, {"type": f"{kind}-end"})
    return [part | {"id": text} for part in parts]


def _expect_error(outcome: Any, kind: type[HarnessError], *words: str) -> None:
    if not isinstance(outcome, kind):
        raise RuleBrokenError(f"A {kind.__name__} was due, and not {outcome!r}.")
    expect(str(outcome), containing(*words), "the error")


@rule("BR-03", among=HOST_RULES)
async def _the_host_skips_other_output_and_takes_a_ready_line_with_crlf(host: HostUnderTest) -> None:
    host.withhold_ready_line()
    opening = host.start_session()
    await host.wait_for_launch()
    host.processes[-1].write("stdio", b'{"type":"other"}')
    host.processes[-1].write("stdio", b'{"type":"bridge-ready","port":1}\r')
    async with host.session(opening):
        expect(len(host.sockets), 1, "the number of connections")


@rule("BR-04", "BR-05", among=HOST_RULES)
async def _the_host_resets_the_meta_file_and_takes_it_as_a_sign_of_readiness(host: HostUnderTest) -> None:
    host.withhold_ready_line()
    opening = host.start_session()
    flags = await host.wait_for_launch()
    path = f"{flags['--bridge-state-dir']}/bridge-meta.json"
    meta = parse_object(await host.sandbox.read_bytes(path))
    expect(meta, {"type": "deepagents", "state": "starting"}, "the meta file")
    entered = await host.sandbox.run("true", working_directory=flags["--workdir"])
    expect(entered.exit_code, 0, "entering the work directory")
    await host.sandbox.write_bytes(path, codec.dumps({"type": "deepagents", "state": "waiting", "port": 1}))
    async with host.session(opening):
        expect(len(host.sockets), 1, "the number of connections")


@rule("BR-06", among=HOST_RULES)
async def _a_bridge_that_exits_early_is_reported_with_its_last_words(host: HostUnderTest) -> None:
    host.withhold_ready_line()
    opening = host.start_session()
    await host.wait_for_launch()
    # With no handler at all, Python would print the bridge's stderr into the report.
    quiet = logging.NullHandler()
    logger.addHandler(quiet)
    host.cleanup.callback(logger.removeHandler, quiet)
    host.processes[-1].write_stderr("no such module")
    host.processes[-1].exit(7)
    _expect_error(await host.outcome(opening), BridgeError, "no such module", "7")


@rule("BR-07", "BR-12", among=HOST_RULES)
async def _the_host_asks_for_its_port_and_keeps_the_endpoints_query_and_headers(host: HostUnderTest) -> None:
    async with host.session(host.start_session(port=4321)):
        env = host.processes[-1].launch["env"]
        request = host.sockets[-1].request
        assert request
        expect(env["BRIDGE_WS_PORT"], "4321", "the requested port")
        expect(request.path, f"/path?kept=1&agent_bridge_token={env['BRIDGE_CHANNEL_TOKEN']}", "the path and query")
        expect(request.headers.get("x-kept"), "1", "the endpoint's header")


@rule("BR-18", among=HOST_RULES)
async def _a_frame_of_the_wrong_shape_fails_the_turn(host: HostUnderTest) -> None:
    async with host.session() as session:
        result = await host.start_turn(session, {"type": "text-delta", "id": "a", "delta": 5})
        _expect_error(await host.outcome(result), HarnessError, "text-delta")


@rule("BR-52", "BR-78", among=HOST_RULES)
async def _reasoning_with_no_step_end_fails_the_turn(host: HostUnderTest) -> None:
    async with host.session() as session:
        result = await host.start_turn(session, *_block("reasoning", "hm"), _FINISH)
        _expect_error(await host.outcome(result), ProtocolError, "finish-step")


@rule("BR-33", "BR-65", "BR-67", among=HOST_RULES)
async def _after_a_drop_the_host_resumes_from_its_cursor_which_counts_diagnostics(host: HostUnderTest) -> None:
    async with host.session() as session:
        note = {"type": "debug-event", "level": "info", "subsystem": "any", "message": "Counted."}
        result = await host.start_turn(session, *_block("text", "one"), note)
        await host.drop_socket(1011)
        expect(await host.wait_for_command("resume"), {"type": "resume", "lastSeenEventId": 4}, "the command")
        await host.emit(*_block("text", "two"), _STEP, _FINISH)
        expect(getattr(await host.outcome(result), "text", None), "onetwo", "the text")


@rule("BR-66", "BR-68", "BR-77", among=HOST_RULES)
async def _the_host_delivers_what_it_has_and_gives_up_when_its_budget_is_spent(host: HostUnderTest) -> None:
    async with host.session(host.start_session(reconnect={"max_elapsed_ms": 200})) as session:

        async def read() -> list[str]:
            return [part.type async for part in session.stream("Go.")]

        types = host.in_background(read())
        await host.wait_for_command("start")
        await host.emit(*_block("text", "one"))
        host.withhold_hello()
        await host.drop_socket(1011)
        expect((await host.outcome(types))[-3:], ["text-delta", "text-end", "error"], "the last parts")


@rule("BR-69", "BR-70", "BR-71", among=HOST_RULES)
async def _a_suspended_turn_keeps_its_steps_cursor_and_continues_with_resume(host: HostUnderTest) -> None:
    async with host.session(host.start_session(stop_when=is_step_count(1))) as session:
        await host.outcome(await host.start_turn(session, *_block("text", "one"), _STEP, *_block("text", "two")))
        state = await session.suspend_turn()
        expect(state.data["bridge"], including({"lastSeenEventId": 4, "token": containing()}), "the saved coordinates")
        opening = host.new_agent().create_session(
            session_id=session.id, continue_from=state, sandbox_session=host.sandbox
        )
        async with host.session(host.in_background(opening)) as again:
            host.in_background(again.continue_generate())
            await host.wait_for_command("resume")
            expect(host.commands[1:], [{"type": "resume", "lastSeenEventId": 4}], "the commands after start")


@rule("BR-44", among=HOST_RULES)
async def _the_host_does_not_reconnect_after_stop(host: HostUnderTest) -> None:
    async with host.session() as session:
        stopping = host.in_background(session.stop())
        await host.wait_for_command("stop")
        await host.send({"type": "bridge-stop", "data": {}})
        await host.exit("stop")
        expect(getattr(await host.outcome(stopping), "type", None), "resume-session", "the type of the state")
        expect(len(host.sockets), 1, "the number of connections")
