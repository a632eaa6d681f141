"""Commands that work, and tools that fail."""

from collections.abc import Sequence

from conformance.acp.findings import MEND, Finding, kept
from conformance.acp.live.context import ScenarioContext, Stopped, not_offered, not_provoked
from conformance.acp.live.scheduler import scenario
from conformance.acp.live.turn import ScenarioTurn
from conformance.acp.rules.tools import ObservedCall
from conformance.core.json_text import quote
from harness._util.codec import dumps_text
from harness._util.json_values import objects
from mock_sandbox import NoSuchToolError, call_tool, read_file, reply, say, shell
from mock_sandbox.model.steps import UseAction

REFUSED_REMEDY = "Start the agent in a mode that allows it, or name one that asks as `allow-reads` in a profile."


def can(scene: ScenarioContext, action: UseAction) -> bool:
    try:
        scene.stage.model.call_for(action, scene.offer)
    except NoSuchToolError:
        return False
    return True


def require_shell(scene: ScenarioContext) -> None:
    if not can(scene, shell("true")):
        raise no_tool(scene, "runs a command")


def no_tool(scene: ScenarioContext, purpose: str) -> Stopped:
    names = quote([tool.name for tool in scene.offer.tools], 300)
    return not_provoked(
        f"None of the agent's tools {purpose}, as far as the kit can tell: {names}.",
        "If one does, name it under [scripted.tools] in a profile.",
    )


def judge_effect(
    scene: ScenarioContext, turn: ScenarioTurn, has_happened: object, detail: str, *, id: str = "tool.effect"
) -> None:
    """An agent may refuse a tool by its own policy, or for want of a capability. It may not claim a false success."""
    reports = [call.reports[-1] for call in turn.calls if call.reports]
    lacks_excuse = turn.permissions and scene.offers.get("terminal")
    if not has_happened and not lacks_excuse and not any(call.status == "completed" for call in turn.calls):
        raise not_provoked("The agent did not run the tool that the model called.", REFUSED_REMEDY)
    scene.judge(id, has_happened, detail, *reports[-1:] or turn.ending)
    if not has_happened:
        raise not_provoked(f"An earlier step failed, under {id}.", MEND)
    if failed := [call.reports[-1] for call in turn.calls if call.status == "failed"]:
        scene.judge("tool.true-status", False, "A tool that did its work was reported as failed.", *failed[:1])


def judge_reported(scene: ScenarioContext, turn: ScenarioTurn) -> None:
    made = sum(len(request.calls) for request in turn.script.requests)
    reported = [call for call in turn.calls if call.reports]
    detail = f"The model made {made} tool calls, and the client was told of {len(reported)}."
    scene.judge("tool.reported", len(reported) >= made, detail, turn.prompt, turn.prompt.response)


def judge_result(scene: ScenarioContext, turn: ScenarioTurn, output: str) -> None:
    detail = f"The model was not given the tool's output {quote(output)}."
    scene.judge("tool.result", turn.model_saw(output), detail, turn.prompt, turn.prompt.response)


async def run_command(scene: ScenarioContext) -> ScenarioTurn:
    """The output appears nowhere in the command, so it can only come from running it."""
    require_shell(scene)
    session = await scene.working_session()
    await scene.box.write_text(f"{session.cwd}/job.sh", f"pwd -P >> '{session.cwd}/ran.txt'\necho marmot-$((6 * 7))\n")
    command = shell(f"sh {session.cwd}/job.sh")
    turn = await scene.turn(session, reply(say("I will run it. "), command), say("That ", "worked."))
    runs = (await scene.box.read_text(f"{session.cwd}/ran.txt") or "").splitlines()
    judge_effect(scene, turn, len(runs) == 1, f"The command ran {len(runs)} times.")
    detail = f"The command ran in {quote(runs[0])}, not in {quote(session.cwd)}."
    scene.judge("session.cwd", runs[0] == session.cwd, detail, turn.prompt)
    judge_reported(scene, turn)
    judge_result(scene, turn, "marmot-42")
    if len(turn.script.requests) > 1:
        scene.judge_text(turn, "I will run it.", "That worked.")
    _judge_output(scene, turn, "marmot-42")
    return turn


def _judge_output(scene: ScenarioContext, turn: ScenarioTurn, output: str) -> None:
    reports = [entry for call in turn.calls for entry in call.reports]
    shown = dumps_text([[entry.update.get("content"), entry.update.get("rawOutput")] for entry in reports])
    embeds = any(item.get("type") == "terminal" for entry in reports for item in objects(entry.update, "content"))
    is_shown = output in shown or (embeds and turn.requests("terminal/create"))
    hidden = [] if is_shown else [entry for entry in reports if output in dumps_text(entry.body)]
    if reports:
        scene.judge("tool.output-in-meta", not hidden, "The command's output is only in `_meta`.", *hidden[:1])
    if hidden:
        scene.add(Finding("tool.output", "not-exercised", "The breach of tool.output-in-meta hides this.", remedy=MEND))
    elif reports:
        scene.judge("tool.output", is_shown, "No update of the tool call holds the command's output.", reports[-1])


@scenario(
    "model",
    *("tool.effect", "tool.reported", "tool.result", "tool.output", "tool.output-in-meta", "session.cwd"),
    *("tool.announced", "tool.final-status", "tool.stays-final", "tool.unique-id", "capability.terminal"),
    *("permission.tool-call", "permission.options", "terminal.known", "rpc.request-id"),
)
async def commands(scene: ScenarioContext) -> None:
    first = await run_command(scene)
    await scene.turn(first.session, shell("echo again"), say("Done."))


@scenario("model", "tool.reported", "tool.unique-id", "tool.result", "rpc.request-id")
async def two_at_once(scene: ScenarioContext) -> None:
    require_shell(scene)
    session = await scene.working_session()
    both = reply(shell("echo left-$((1 + 1))"), shell("echo right-$((1 + 2))"))
    if scene.offer.body.get("parallel_tool_calls") is False or "disable_parallel" in dumps_text(scene.offer.body):
        return
    turn = await scene.turn(session, both, say("Done."))
    if turn.model_saw("left-2") or turn.model_saw("right-3"):
        judge_reported(scene, turn)
        judge_result(scene, turn, "left-2")
        judge_result(scene, turn, "right-3")


@scenario("turn", "terminal.known", "terminal.released", "terminal.after-release")
async def in_terminal(scene: ScenarioContext) -> None:
    if scene.survey.request:
        turn = await run_command(scene)
        await scene.turn(turn.session, shell("exit 3"), say("It failed."))
    else:
        turn = await scene.turn(await scene.new_session())
    if not turn.requests("terminal/create"):
        raise not_offered("commands in the client's terminals")


@scenario("model", "tool.true-status")
async def failing(scene: ScenarioContext) -> None:
    """A command that exits with an error has still run, so it may be `completed`."""
    if not scene.offer.tools:
        raise no_tool(scene, "can fail")
    session = await scene.working_session()
    if can(scene, shell("exit 3")):
        await scene.turn(session, shell("exit 3"), say("It failed."))
    if scene.offer.tool_for("read_file"):
        turn = await scene.turn(session, read_file(f"{session.cwd}/missing.txt"), say("It is missing."), may_fail=True)
        _judge_failure(scene, turn.calls, "A read of a missing file")
    turn = await scene.turn(session, call_tool("harness_no_such_tool"), say("There is none."), may_fail=True)
    _judge_failure(scene, turn.calls, "A call of a tool that does not exist")


def _judge_failure(scene: ScenarioContext, calls: Sequence[ObservedCall], what: str) -> None:
    for call in calls:
        if call.status == "completed":
            scene.judge("tool.true-status", False, f"{what} was reported as completed.", call.reports[-1])
        elif call.status == "failed":
            scene.add(kept("tool.true-status"))
