"""Getting the agent to ask for permission, and refusing it."""

import re
from collections.abc import AsyncIterator

from conformance.acp.live.context import ScenarioContext, not_provoked
from conformance.acp.live.scheduler import scenario
from conformance.acp.live.turn import ScenarioSession, ScenarioTurn
from conformance.acp.scenarios.tools import can, no_tool
from harness._util.json_values import as_string
from mock_sandbox import say, shell, write_file

_SOUNDS_CAUTIOUS = re.compile("ask|default|manual|read|approv|confirm|prompt|safe|supervis", re.IGNORECASE)
_MOST_MODES = 4


async def asking_turn(scene: ScenarioContext) -> tuple[ScenarioTurn, str]:
    """A turn in which the agent has asked for permission, and the file that its tool would make."""
    session = await scene.working_session()
    number = 0
    async for mode in _modes(scene, session):
        for action in ("shell", "write_file"):
            path = f"{session.cwd}/guarded-{(number := number + 1)}.txt"
            step = shell(f"echo made > {path}") if action == "shell" else write_file(path, "made\n")
            if scene.survey.request and not can(scene, step):
                continue
            turn = scene.start(session, step, say("As you wish."))
            await scene.agent.until(lambda: turn.permissions or turn.is_over, scene.patience.deadline)  # noqa: B023
            if turn.permissions:
                scene.survey.asking_mode = mode
                return turn, path
            await scene.finish(turn, may_fail=True)
    if scene.survey.request and not can(scene, shell("true")) and not can(scene, write_file("/a", "a")):
        raise no_tool(scene, "runs a command or writes a file")
    remedy = "If it can, start it in a mode that asks, or name that mode as `allow-reads` in a profile."
    raise not_provoked("The agent did not ask for permission in any mode that was tried.", remedy)


async def _modes(scene: ScenarioContext, session: ScenarioSession) -> AsyncIterator[str]:
    """Puts the session in each mode that is worth a try. The empty name stands for the one it is in."""
    others = sorted(session.other_modes, key=lambda mode: not _SOUNDS_CAUTIOUS.search(mode))[:_MOST_MODES]
    for mode in ["", *others] if scene.survey.asking_mode is None else [scene.survey.asking_mode]:
        if not mode or not (await scene.set_mode(session, mode)).error:
            yield mode


async def judge_not_run(scene: ScenarioContext, turn: ScenarioTurn, path: str) -> None:
    request = turn.permissions[0]
    if scene.survey.request and request.response:
        answer = as_string(request.response.result, "outcome", "optionId") or "cancelled"
        detail = f"The tool ran although the answer to its permission request was {answer!r}."
        scene.judge("permission.respected", await scene.box.read_bytes(path) is None, detail, request, request.response)


@scenario("turn", "permission.respected", "permission.tool-call", "permission.options", "tool.true-status")
async def refused(scene: ScenarioContext) -> None:
    scene.agent.client.permit = "reject"
    turn, path = await asking_turn(scene)
    await scene.finish(turn)
    await judge_not_run(scene, turn, path)
