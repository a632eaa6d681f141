"""Goes past each limit through the public API, in a program whose memory and that of all it starts is capped."""

import asyncio
import functools
import resource
from contextlib import AsyncExitStack

import pytest

from harness import limits
from harness.errors import HarnessError, LimitError, SessionStateError, TurnError
from mock_sandbox import LocalSandbox, ScriptedModel, call_tool, say
from tests.support.acp import agent_for, script
from tests.system.faults import scripted_turn
from tests.system.faults.matrix import ADAPTERS

MEMORY_BYTES = 1500 * limits.MIB
HUGE = 110_000_000


def nested(levels):
    return functools.reduce(lambda inner, _: [inner], range(levels), [])


def update_line(opening, closing, filling):
    """The steps that make the agent write one update with `filling`, a text and its count, in the middle."""
    start = '{"jsonrpc":"2.0","method":"session/update","params":{"update":{"toolCallId":"c","rawOutput":' + opening
    return ("stdout", start), ("stdout", *filling), ("stdout", closing + "}}}\n")


async def refused(agent, prompt, error, cause):
    """The turn is refused for that cause, and the session goes on."""
    async with agent.create_session() as session:
        with pytest.raises(error, match=cause):
            await session.generate(prompt)
        assert (await session.generate("next")).text == "next"


async def host_tool_gives(output, cause, standby):
    """The call fails, which both the caller and the agent are told, and the turn goes on."""

    def answer():
        return output

    steps = [call_tool("answer"), lambda request: say(request.tool_results[-1].text)]
    async with ScriptedModel(steps, side_calls=False) as model:
        for adapter in ADAPTERS:
            agent = scripted_turn.agent_for(
                adapter, "process", model_url=model.url, standby=standby, link={}, tools=[answer]
            )
            async with agent.create_session() as session:
                result = await session.generate(script(("host_tool", "answer", {})))
            [failed] = [part for part in result.content if part.type == "tool-error"]
            assert cause in str(failed.error) and cause in result.text, str(failed.error)[:300]


async def huge_result_to_the_agent(standby):
    await host_tool_gives("x" * HUGE, f"limit of {limits.FRAME_BYTES}", standby)


async def huge_result_from_the_agent(standby):
    steps = update_line('"', '"', ("x" * 1000, HUGE // 1000))
    await refused(agent_for(), script(*steps, ["await_cancel"]), TurnError, "longer than the limit of 100 MiB")


async def huge_prompt(standby):
    await refused(agent_for(), "x" * HUGE, LimitError, f"over the limit of {limits.FRAME_BYTES}")


async def endless_line(standby):
    prompt = script(("shell", "exec cat /dev/zero >/proc/$PPID/fd/1"))
    await refused(agent_for(), prompt, TurnError, "longer than the limit of 100 MiB")


async def deep_result_to_the_agent(standby):
    for levels in (limits.NESTING + 1, 100_000):
        await host_tool_gives(nested(levels), f"limit of {limits.NESTING} levels", standby)


async def deep_result_from_the_agent(standby):
    for levels in (limits.NESTING + 1, 100_000):
        steps = update_line("[" * levels, "", ("]", levels))
        await refused(agent_for(), script(*steps, ["await_cancel"]), TurnError, f"limit of {limits.NESTING} levels")


async def deep_call_from_the_model(standby):
    def answer(value: list):
        return 1

    async with ScriptedModel([call_tool("answer", value=nested(220))], otherwise=say("next")) as model:
        agent = scripted_turn.agent_for(
            "deepagents", "process", model_url=model.url, standby=standby, link={}, tools=[answer]
        )
        await refused(agent, "Go.", HarnessError, f"limit of {limits.NESTING} levels")


async def deep_saved_state(standby):
    with pytest.raises(SessionStateError, match=f"limit of {limits.NESTING} levels"):
        await agent_for().create_session(session_id="deep", resume_from="[" * 10_000_000)


async def endless_turn(standby):
    """Nobody reads it, so only the log's limit ends it."""
    agent = agent_for()
    async with agent.create_session() as session:
        await session.stream(script(*[("say", "x" * 100_000, 500)] * 25))
        state = await session.suspend_turn()
    async with agent.create_session(session_id=session.id, continue_from=state) as session:
        last_line = "tail -c 300 ~/.ai-sdk/harness-acp/*/*/bridge/event-log.ndjson"
        while "limit of" not in (last := (await session.sandbox.run(last_line)).stdout):  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        assert f"events are over the limit of {limits.EVENT_LOG_BYTES} bytes" in last
        session.abort()
        assert (await session.generate("next")).text == "next"


async def huge_file(standby):
    async with LocalSandbox(engine="process").create_session() as box:
        await box.run(f"truncate -s {limits.FILE_BYTES + 1} sparse")
        for read in (lambda: box.read_bytes("sparse"), lambda: box.run("cat /dev/zero")):
            with pytest.raises(LimitError, match=f"limit of {limits.FILE_BYTES} bytes"):
                await read()


async def too_many_sandboxes(standby):
    provider = LocalSandbox(engine="process")
    async with AsyncExitStack() as stack:
        boxes = [await stack.enter_async_context(provider.create_session()) for _ in range(limits.SANDBOXES)]
        with pytest.raises(LimitError, match=f"limit of {limits.SANDBOXES} running sandboxes"):
            await agent_for().create_session()
        await boxes[0].destroy()
        await stack.enter_async_context(provider.create_session())


def main(argv):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    asyncio.run(globals()[argv[0]](argv[1]))
