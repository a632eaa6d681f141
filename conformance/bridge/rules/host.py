"""The protocol's rules for a host, checked on ours against a played bridge."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from conformance.bridge.compare.diff import containing, including
from conformance.bridge.drivers.adapter_proxy import AdapterProxy
from conformance.bridge.drivers.fake_bridge import HELLO, FakeBridge
from conformance.bridge.rules.registry import HOST_RULES, rule
from conformance.bridge.rules.scripted_bridge import Unmet, expect
from harness import HarnessAgent, Session, is_step_count
from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapters import DeepAgents
from harness.bridge.host.process import logger, parse_object
from harness.errors import BridgeError, HarnessError, ProtocolError

_ENDING = {"finishReason": {"unified": "stop"}}
_NO_USAGE: JsonObject = {"inputTokens": {}, "outputTokens": {}}
_STEP = {"type": "finish-step", "usage": _NO_USAGE} | _ENDING
_FINISH = {"type": "finish", "totalUsage": _NO_USAGE} | _ENDING


def _block(kind: str, text: str) -> list[JsonObject]:
    parts = ({"type": f"{kind}-start"}, {"type": f"{kind}-delta", "delta": text}, {"type": f"{kind}-end"})
    return [part | {"id": text} for part in parts]


class ScriptedHost(FakeBridge):
    link: dict[str, Any]
    seq = 0

    def agent(self, stop_when: Any = (), **settings: Any) -> HarnessAgent[Any]:
        return HarnessAgent(harness=AdapterProxy(DeepAgents(auth={}, **self.link | settings)), stop_when=stop_when)

    def opening(self, **settings: Any) -> "asyncio.Future[Session[Any]]":
        return self.aside(self.agent(**settings).create_session(sandbox_session=self.environment.sandbox))

    def aside(self, work: Any) -> "asyncio.Future[Any]":
        """Work whose error is for the case to judge."""
        future: asyncio.Future[Any] = asyncio.ensure_future(work)
        future.add_done_callback(lambda _: self.notify())
        self.cleanup.callback(future.cancel)
        return future

    async def outcome(self, future: "asyncio.Future[Any]") -> Any:
        await self.until(future.done, "an outcome")
        return future.exception() or future.result()

    @asynccontextmanager
    async def session(self, opening: "asyncio.Future[Session[Any]] | None" = None) -> AsyncIterator[Session[Any]]:
        await self.outcome(opening := opening or self.opening())
        try:
            yield opening.result()
        finally:
            ending = self.aside(opening.result().destroy())
            await self.until(
                lambda: ending.done() or self.commands[-1:] == [{"type": "destroy"}], "its destroy command"
            )
            await self.exit("destroy")
            await ending

    async def emit(self, *frames: JsonObject) -> None:
        for frame in frames:
            self.seq += 1
            self.hello = HELLO | {"state": "running", "lastSeq": self.seq}
            await self.send(frame | {"seq": self.seq})

    async def turn(self, session: Session[Any], *frames: JsonObject) -> "asyncio.Future[Any]":
        result = self.aside(session.generate("Go."))
        await self.command("start")
        await self.emit(*frames)
        return result

    async def launched(self) -> dict[str, str]:
        await self.until(lambda: self.processes, "a launch")
        argv = self.processes[-1].launch["argv"]
        return dict(zip(argv[::2], argv[1::2], strict=False))


def _fails_with(outcome: Any, kind: type[HarnessError], *words: str) -> None:
    if not isinstance(outcome, kind):
        raise Unmet(f"A {kind.__name__} was due, and not {outcome!r}.")
    expect(str(outcome), containing(*words), "the error")


@rule("BR-03", among=HOST_RULES)
async def the_host_skips_other_output_and_takes_a_ready_line_with_crlf(host: ScriptedHost) -> None:
    host.announces = False
    opening = host.opening()
    await host.launched()
    host.processes[-1].write("stdio", b'{"type":"other"}')
    host.processes[-1].write("stdio", b'{"type":"bridge-ready","port":1}\r')
    async with host.session(opening):
        expect(len(host.sockets), 1, "the number of connections")


@rule("BR-04", "BR-05", among=HOST_RULES)
async def the_host_resets_the_meta_file_and_takes_it_as_a_sign_of_readiness(host: ScriptedHost) -> None:
    host.announces = False
    opening, flags, sandbox = host.opening(), await host.launched(), host.environment.sandbox
    path = f"{flags['--bridge-state-dir']}/bridge-meta.json"
    expect(parse_object(await sandbox.read_bytes(path)), {"type": "deepagents", "state": "starting"}, "the meta file")
    expect(
        (await sandbox.run("true", working_directory=flags["--workdir"])).exit_code, 0, "entering the work directory"
    )
    await sandbox.write_bytes(path, codec.dumps({"type": "deepagents", "state": "waiting", "port": 1}))
    async with host.session(opening):
        expect(len(host.sockets), 1, "the number of connections")


@rule("BR-06", among=HOST_RULES)
async def a_bridge_that_exits_early_is_reported_with_its_last_words(host: ScriptedHost) -> None:
    host.announces = False
    opening = host.opening()
    await host.launched()
    # With no handler at all, Python would print the bridge's stderr into the report.
    logger.addHandler(quiet := logging.NullHandler())
    host.cleanup.callback(logger.removeHandler, quiet)
    host.processes[-1].write_stderr("no such module")
    host.processes[-1].exit(7)
    _fails_with(await host.outcome(opening), BridgeError, "no such module", "7")


@rule("BR-07", "BR-12", among=HOST_RULES)
async def the_host_asks_for_its_port_and_keeps_the_endpoints_query_and_headers(host: ScriptedHost) -> None:
    async with host.session(host.opening(port=4321)):
        env, request = host.processes[-1].launch["env"], host.sockets[-1].request
        assert request
        expect(env["BRIDGE_WS_PORT"], "4321", "the requested port")
        expect(request.path, f"/path?kept=1&agent_bridge_token={env['BRIDGE_CHANNEL_TOKEN']}", "the path and query")
        expect(request.headers.get("x-kept"), "1", "the endpoint's header")


@rule("BR-18", among=HOST_RULES)
async def a_frame_of_the_wrong_shape_fails_the_turn(host: ScriptedHost) -> None:
    async with host.session() as session:
        result = await host.turn(session, {"type": "text-delta", "id": "a", "delta": 5})
        _fails_with(await host.outcome(result), HarnessError, "text-delta")


@rule("BR-52", "BR-78", among=HOST_RULES)
async def reasoning_with_no_step_end_fails_the_turn(host: ScriptedHost) -> None:
    async with host.session() as session:
        result = await host.turn(session, *_block("reasoning", "hm"), _FINISH)
        _fails_with(await host.outcome(result), ProtocolError, "finish-step")


@rule("BR-33", "BR-65", "BR-67", among=HOST_RULES)
async def after_a_drop_the_host_resumes_from_its_cursor_which_counts_diagnostics(host: ScriptedHost) -> None:
    async with host.session() as session:
        note = {"type": "debug-event", "level": "info", "subsystem": "any", "message": "Counted."}
        result = await host.turn(session, *_block("text", "one"), note)
        await host.sockets[-1].close(1011)
        expect(await host.command("resume"), {"type": "resume", "lastSeenEventId": 4}, "the command")
        await host.emit(*_block("text", "two"), _STEP, _FINISH)
        expect(getattr(await host.outcome(result), "text", None), "onetwo", "the text")


@rule("BR-66", "BR-68", "BR-77", among=HOST_RULES)
async def the_host_delivers_what_it_has_and_gives_up_when_its_budget_is_spent(host: ScriptedHost) -> None:
    async with host.session(host.opening(reconnect={"max_elapsed_ms": 200})) as session:

        async def read() -> list[str]:
            return [part.type async for part in session.stream("Go.")]

        types = host.aside(read())
        await host.command("start")
        await host.emit(*_block("text", "one"))
        host.hello = None
        await host.sockets[-1].close(1011)
        expect((await host.outcome(types))[-3:], ["text-delta", "text-end", "error"], "the last parts")


@rule("BR-69", "BR-70", "BR-71", among=HOST_RULES)
async def a_suspended_turn_keeps_its_steps_cursor_and_continues_with_resume(host: ScriptedHost) -> None:
    async with host.session(host.opening(stop_when=is_step_count(1))) as session:
        await host.outcome(await host.turn(session, *_block("text", "one"), _STEP, *_block("text", "two")))
        state = await session.suspend_turn()
        expect(state.data["bridge"], including({"lastSeenEventId": 4, "token": containing()}), "the saved coordinates")
        sandbox = host.environment.sandbox
        opening = host.agent().create_session(session_id=session.id, continue_from=state, sandbox_session=sandbox)
        async with host.session(host.aside(opening)) as again:
            host.aside(again.continue_generate())
            await host.command("resume")
            expect(host.commands[1:], [{"type": "resume", "lastSeenEventId": 4}], "the commands after start")


@rule("BR-44", among=HOST_RULES)
async def the_host_does_not_reconnect_after_stop(host: ScriptedHost) -> None:
    async with host.session() as session:
        stopping = host.aside(session.stop())
        await host.command("stop")
        await host.send({"type": "bridge-stop", "data": {}})
        await host.exit("stop")
        expect(getattr(await host.outcome(stopping), "type", None), "resume-session", "the type of the state")
        expect(len(host.sockets), 1, "the number of connections")
