"""A command that reads its standard input must not get the client's messages."""

import asyncio
from pathlib import Path

from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import not_provoked
from conformance.acp.live.turn import ScenarioTurn
from conformance.acp.scenarios.tools import REFUSED_REMEDY, require_shell
from conformance.acp.traffic import TrafficEntry
from mock_sandbox import say, shell

_PROGRAM = Path(__file__).with_name("stdin_probe.py")
_METHOD = "_harness.check/for_the_agent"
_MESSAGES = 60  # the agent and the command compete for each


@scenario("model", "tool.stdin")
async def shared(context: ScenarioContext) -> None:
    """While a command reads its input, the client sends notifications that the agent can do without."""
    require_shell(context)
    session = await context.tool_session()
    await context.sandbox.write_bytes(f"{session.cwd}/listen.py", _PROGRAM.read_bytes())
    turn = context.start(session, shell(f"{context.python} -I -S {session.cwd}/listen.py"), say("Done."))
    sent: list[TrafficEntry] = []
    talking = context.in_background(_talk(context, turn, sent))
    await context.agent.until(lambda: turn.is_over or sent, context.timeouts.deadline)
    if sent:
        await talking
        with context.failure_breaks("tool.stdin"):
            await context.end_of(turn)
    await context.finish(turn, may_fail=True)
    heard = await context.sandbox.read_bytes(f"{session.cwd}/heard")
    if heard is None:
        raise not_provoked("The agent did not run the command that the model called to its end.", REFUSED_REMEDY)
    lost = heard.count(_METHOD.encode())
    detail = f"The command read {lost} of the client's messages, which the agent then never got."
    context.judge("tool.stdin", not lost, detail, *sent[:1])


async def _talk(context: ScenarioContext, turn: ScenarioTurn, sent: list[TrafficEntry]) -> None:
    """If the command finds its input open, send messages, add them to `sent`, and then let the command end."""
    folder = turn.session.cwd
    while await context.sandbox.read_bytes(f"{folder}/listening") is None:
        if turn.is_over or context.agent.ended:
            return
        await context.listen()
    for _ in range(_MESSAGES):
        sent.append(context.agent.notify(_METHOD, {}))
        await asyncio.sleep(0.005)
    await context.listen()
    await context.sandbox.write_text(f"{folder}/stop", "")
