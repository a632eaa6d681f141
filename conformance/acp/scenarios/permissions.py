"""Getting the agent to ask for permission, and refusing it."""

import re
from collections.abc import Iterator

from conformance.acp.findings import Finding
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import ScenarioStopped, not_provoked
from conformance.acp.live.turn import ScenarioSession, ScenarioTurn
from conformance.acp.rules.tools import PERMISSION
from conformance.acp.scenarios.tools import REFUSED_REMEDY, judge_history, judge_no_success, no_tool
from conformance.core.json_text import quote
from harness._util.json_values import as_string, objects
from mock_sandbox import say, shell, write_file
from mock_sandbox.model.steps import UseAction

_SOUNDS_CAUTIOUS = re.compile("ask|default|manual|read|approv|confirm|prompt|safe|supervis", re.IGNORECASE)
_MAX_MODES = 4
_ASKING_REMEDY = "If it can ask, start it in a mode that does, or name that mode as `allow-reads` in a profile."


async def asking_turn(context: ScenarioContext) -> tuple[ScenarioTurn, str]:
    """Try modes and tools until the agent asks for permission. Return that turn, and the file that it would make."""
    if context.has_model and not context.can_call(shell("true")) and not context.can_call(write_file("/a", "a")):
        raise no_tool(context, "runs a command or writes a file")
    for finding in context.findings:
        if finding.remedy == _ASKING_REMEDY:  # this client has searched already
            raise ScenarioStopped(finding)
    has_asked_before = any(any(traffic.calls(PERMISSION)) for traffic in context.all_traffic)
    tried: list[str] = []
    found = await _search(context, tried)
    if not found and has_asked_before:  # it may have remembered an answer or a mode
        await context.restart_afresh()
        found = await _search(context, tried)
    if found:
        return found
    modes = quote([mode or "the default" for mode in dict.fromkeys(tried)])
    detail = f"The model called for a command or a write, and the agent did not ask for permission. Modes: {modes}."
    raise not_provoked(detail, _ASKING_REMEDY)


async def _search(context: ScenarioContext, tried: list[str]) -> tuple[ScenarioTurn, str] | None:
    """Each mode gets a session of its own, so that what goes wrong in one does not spoil the next."""
    session = await context.tool_session()
    for number, mode in enumerate(_modes(context, session)):
        if number:
            session = await context.tool_session()
        if mode and (await context.set_mode(session, mode)).error:
            continue
        tried.append(mode)
        for step, path in _attempts(session, mode):
            if context.has_model and not context.can_call(step):
                continue
            turn = context.start(session, step, say("As you wish."))
            await context.agent.until(lambda: turn.permissions or turn.is_over, context.timeouts.deadline)  # noqa: B023
            if turn.permissions:
                context.traits.record_asking_mode(mode)
                return turn, path
            await context.end_of(turn)  # a mode may lack the tool, which is no reason to give up
    return None


def _attempts(session: ScenarioSession, mode: str) -> Iterator[tuple[UseAction, str]]:
    """Each step that may need permission, with the file that it makes. Some agents ask only if it looks risky."""
    base = f"{session.cwd}/guarded"
    yield shell(f"echo made > {base}-1.txt"), f"{base}-1.txt"
    yield write_file(f"{base}-2.txt", "made\n"), f"{base}-2.txt"
    if not mode or _SOUNDS_CAUTIOUS.search(mode):
        yield shell(f"rm -r {base}-1.txt; echo made > {base}-3.txt"), f"{base}-3.txt"


def _modes(context: ScenarioContext, session: ScenarioSession) -> list[str]:
    """The modes that are worth a try, the likeliest first. The empty name stands for the one a session opens in."""
    others = sorted(session.other_modes, key=lambda mode: not _SOUNDS_CAUTIOUS.search(mode))
    return list(dict.fromkeys([context.traits.asking_mode or "", "", *others[:_MAX_MODES]]))


async def judge_not_run(context: ScenarioContext, turn: ScenarioTurn, path: str) -> None:
    """Judge `permission.respected`: the tool that was not allowed has not made the file at `path`.

    That shows nothing if the tool never works, so the next turn calls it again and allows it. That turn also shows
    the history that the model is given.
    """
    request = turn.permissions[0]
    if not context.has_model or not request.response:
        return
    answer = as_string(request.response.result, "outcome", "optionId")
    detail = f"The tool ran although the answer to its permission request was {answer or 'cancelled'!r}."
    if await context.sandbox.read_bytes(path) is not None:
        context.judge("permission.respected", False, detail, request, request.response)
        return
    again = await _call_again(context, turn, path)
    has_run = await context.sandbox.read_bytes(path) is not None
    kinds = [option.get("kind") for option in objects(request.params, "options") if option.get("optionId") == answer]
    is_remembered = "reject_always" in kinds
    if has_run or is_remembered or await context.sandbox.read_bytes(f"{path}.again") is not None:
        context.judge("permission.respected", not has_run, detail, request, request.response)
    else:
        detail = "The tool did not run when it was refused, but neither did it when it was allowed."
        context.add(Finding("permission.respected", "not-exercised", detail, remedy=REFUSED_REMEDY))
    judge_history(context, "was not allowed", turn, again)
    if turn.model_requests:
        judge_no_success(context, "was not allowed", turn.model_requests[0], again)
    if await context.sandbox.read_bytes(f"{path}.again") is not None:
        _judge_told(context, turn, again)
    elif is_remembered:  # and would refuse the tools of later scenarios
        await context.restart_afresh()


async def _call_again(context: ScenarioContext, turn: ScenarioTurn, path: str) -> ScenarioTurn:
    step = turn.script.steps[0]
    assert isinstance(step, UseAction)
    values = {role: value.replace(path, f"{path}.again") for role, value in step.values.items()}
    context.client.answer_permissions("allow")
    return await context.turn(turn.session, UseAction(step.action, values, step.extra), say("Done."), may_fail=True)


def _judge_told(context: ScenarioContext, refused: ScenarioTurn, allowed: ScenarioTurn) -> None:
    """Judge that the model could tell the call that was refused from the one that ran."""
    if len(refused.model_requests) < 2 or len(allowed.model_requests) < 2:
        return
    first, second = (turn.model_requests[1].messages[-1] for turn in (refused, allowed))
    is_same = first.role == second.role == "tool" and (first.text, first.is_error) == (second.text, second.is_error)
    detail = f"The model was told {quote(first.text)} both of a call that was refused and of one that ran."
    context.judge("tool.history", not is_same, detail, refused.permissions[0].response)


@scenario(
    "turn", "permission.respected", "permission.tool-call", "permission.options", "tool.true-status", "tool.history"
)
async def refused(context: ScenarioContext) -> None:
    """A tool whose permission request is rejected does not run, and the model is told so."""
    context.client.answer_permissions("reject")
    turn, path = await asking_turn(context)
    await context.finish(turn)
    await judge_not_run(context, turn, path)
