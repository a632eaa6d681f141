"""Getting the agent to ask for permission, and refusing it."""

import re
from collections.abc import AsyncIterator
from itertools import count

from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import not_provoked
from conformance.acp.live.turn import ScenarioSession, ScenarioTurn
from conformance.acp.scenarios.tools import no_tool
from harness._util.json_values import as_string
from mock_sandbox import say, shell, write_file

_SOUNDS_CAUTIOUS = re.compile("ask|default|manual|read|approv|confirm|prompt|safe|supervis", re.IGNORECASE)
_MAX_MODES = 4


async def asking_turn(context: ScenarioContext) -> tuple[ScenarioTurn, str]:
    """Try modes and tools until the agent asks for permission. Return that turn, and the file that it would make."""
    session = await context.tool_session()
    paths = (f"{session.cwd}/guarded-{number}.txt" for number in count(1))
    async for mode in _modes(context, session):
        for action in ("shell", "write_file"):
            path = next(paths)
            step = shell(f"echo made > {path}") if action == "shell" else write_file(path, "made\n")
            if context.has_model and not context.can_call(step):
                continue
            turn = context.start(session, step, say("As you wish."))
            if await _asks(context, turn):
                context.traits.record_asking_mode(mode)
                return turn, path
            await context.finish(turn, may_fail=True)
    if context.has_model and not context.can_call(shell("true")) and not context.can_call(write_file("/a", "a")):
        raise no_tool(context, "runs a command or writes a file")
    remedy = "If it can, start it in a mode that asks, or name that mode as `allow-reads` in a profile."
    raise not_provoked("The agent did not ask for permission in any mode that was tried.", remedy)


async def _asks(context: ScenarioContext, turn: ScenarioTurn) -> bool:
    await context.agent.until(lambda: turn.permissions or turn.is_over, context.timeouts.deadline)
    return bool(turn.permissions)


async def _modes(context: ScenarioContext, session: ScenarioSession) -> AsyncIterator[str]:
    """Put the session in each mode that is worth a try. The empty name stands for the one that it is in."""
    if context.traits.asking_mode is None:
        others = sorted(session.other_modes, key=lambda mode: not _SOUNDS_CAUTIOUS.search(mode))
        modes = ["", *others[:_MAX_MODES]]
    else:
        modes = [context.traits.asking_mode]
    for mode in modes:
        if mode:
            response = await context.set_mode(session, mode)
            if response.error:
                continue
        yield mode


async def judge_not_run(context: ScenarioContext, turn: ScenarioTurn, path: str) -> None:
    """Judge `permission.respected`: the tool that was not allowed has not made the file at `path`."""
    request = turn.permissions[0]
    if context.has_model and request.response:
        answer = as_string(request.response.result, "outcome", "optionId") or "cancelled"
        detail = f"The tool ran although the answer to its permission request was {answer!r}."
        context.judge(
            "permission.respected", await context.sandbox.read_bytes(path) is None, detail, request, request.response
        )


@scenario("turn", "permission.respected", "permission.tool-call", "permission.options", "tool.true-status")
async def refused(context: ScenarioContext) -> None:
    """A tool whose permission request is rejected does not run."""
    context.client.answer_permissions("reject")
    turn, path = await asking_turn(context)
    await context.finish(turn)
    await judge_not_run(context, turn, path)
