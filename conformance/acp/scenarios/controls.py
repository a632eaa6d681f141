"""The terminals that an agent shows in ACP v2, and stopping one tool call or terminal."""

from collections.abc import Callable, Sequence

from conformance.acp.findings import Finding
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import not_provoked, not_supported
from conformance.acp.live.turn import ScenarioTurn
from conformance.acp.patches import ObservedTerminal
from conformance.acp.rules.tools import FINAL, ObservedCall
from conformance.acp.scenarios.running_command import RunningCommand
from conformance.acp.scenarios.tools import REFUSED_REMEDY, require_shell
from conformance.acp.shapes import advertised
from conformance.core.json_text import quote
from harness._util.json_values import as_string, dig
from mock_sandbox import say, shell

_FIRST_WORD = "größe-42"
_OUTPUT = f"{_FIRST_WORD} 世界"
# It writes twice, and pauses in the middle of a character. It begins on a sign, so that an agent which is slow to take
# hold of it gets the same verdict each time.
_SCRIPT = r"""cd "$(dirname "$0")"
: > ran.txt
until [ -e go ]; do sleep 0.02; done
printf "größe-$((6 * 7)) \344\270"
sleep 0.2
printf '\226界\n'
exit 3
"""

_Control = ObservedCall | ObservedTerminal


@scenario("model", "terminal.output", "terminal.exit-status", versions=(2,))
async def terminal(context: ScenarioContext) -> None:
    """A terminal shows what its command really wrote, where it ran, and how it exited."""
    require_shell(context)
    session = await context.tool_session()
    await context.sandbox.write_text(f"{session.cwd}/job.sh", _SCRIPT)
    turn = context.start(session, shell(f"sh {session.cwd}/job.sh"), say("It failed."))
    await context.agent.until(lambda: turn.terminals or turn.is_over, context.timeouts.grace / 4)
    await context.listen(3)
    await context.sandbox.write_text(f"{session.cwd}/go", "")
    await context.finish(turn)
    if await context.sandbox.read_bytes(f"{session.cwd}/ran.txt") is None:
        raise not_provoked("The agent did not run the command that the model called.", REFUSED_REMEDY)
    if not turn.terminals:
        raise not_supported("terminals that show its commands")
    await context.soon(lambda: turn.terminals[-1].fields.get("exitStatus") is not None)
    shown = turn.terminals[-1]
    _judge_exit(context, shown, session.cwd)
    if not shown.output and turn.shows_in_calls(_FIRST_WORD):
        raise not_supported("a command's output in its terminal, but in its tool call")
    output = shown.output.decode(errors="replace")
    detail = f"The command wrote {quote(_OUTPUT)}; the terminal holds {quote(output)}."
    context.judge("terminal.output", _OUTPUT in output and output.count(_FIRST_WORD) == 1, detail, shown.entries[-1])


def _judge_exit(context: ScenarioContext, shown: ObservedTerminal, cwd: str) -> None:
    id = "terminal.exit-status"
    status = shown.fields.get("exitStatus")
    last = shown.entries[-1]
    if status is not None and dig(status, "exitCode") is None:
        context.add(Finding(id, "not-applicable", "The agent does not give exit codes, which is its right."))
    else:
        detail = f"The command exited with 3, but the terminal's `exitStatus` is {quote(status)}."
        context.judge(id, dig(status, "exitCode") == 3, detail, last)
    if (given := as_string(shown.fields, "cwd")) and given.rstrip("/") != cwd:
        context.judge(id, False, f"The command was run in {quote(cwd)}, but the terminal says {quote(given)}.", last)


@scenario("model", "tool.cancel", "tool.cancel-withdrawn", versions=(2,))
async def stop_call(context: ScenarioContext) -> None:
    """`tool_call/cancel` ends a running command and its child, and the call gets a final status."""

    def has_ended(turn: ScenarioTurn, id: str) -> bool:
        return any(call.id == id and call.status in FINAL for call in turn.calls)

    await _stop(context, "tool.cancel", "tool_call/cancel", "toolCallId", lambda turn: turn.calls, has_ended)


@scenario("model", "terminal.cancel", "tool.cancel-withdrawn", versions=(2,))
async def stop_terminal(context: ScenarioContext) -> None:
    """`terminal/cancel` ends a running command and its child, and the terminal gets an exit status."""

    def has_ended(turn: ScenarioTurn, id: str) -> bool:
        return any(each.id == id and each.fields.get("exitStatus") is not None for each in turn.terminals)

    await _stop(context, "terminal.cancel", "terminal/cancel", "terminalId", lambda turn: turn.terminals, has_ended)


async def _stop(
    context: ScenarioContext,
    requirement: str,
    method: str,
    id_key: str,
    controls: Callable[[ScenarioTurn], Sequence[_Control]],
    has_ended: Callable[[ScenarioTurn, str], bool],
) -> None:
    """Send `method` for the first of a running command's `controls` that advertises it, and judge what follows."""
    command = await RunningCommand.start(context)
    turn = command.turn

    def offers() -> list[str]:
        return [each.id for each in controls(turn) if advertised(each.fields, "capabilities.cancel")]

    # An agent may offer it only once the command has gone to the background.
    await context.agent.until(offers, context.timeouts.grace / 4)
    ids = offers()
    if ids:
        request = context.agent.send(method, turn.session.params | {id_key: ids[0]})
        await context.soon(lambda: request.response_error or (command.ended.done() and has_ended(turn, ids[0])))
        fault = ""
        if request.response_error:
            fault = f"{method} was advertised, but got the error {quote(request.response_error)}."
        elif not command.ended.done():
            fault = f"The command, or its child, was still running after {method}."
        elif not has_ended(turn, ids[0]):
            fault = f"The command ended after {method}, but the client was not told."
        context.judge(requirement, not fault, fault, request, request.response)
    if not command.ended.done():
        command.let_end()
    command.next_answer.release()
    await context.finish(turn, may_fail=True)
    if not ids:
        raise not_supported(f"`{method}` for a running command")
