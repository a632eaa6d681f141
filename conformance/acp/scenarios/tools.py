"""Commands that work, and tools that fail."""

import re

from conformance.acp.findings import FIX_FIRST, Finding, passed
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import ScenarioStopped, not_provoked, not_supported
from conformance.acp.live.turn import ScenarioSession, ScenarioTurn
from conformance.core.json_text import quote
from harness._util.codec import dumps_text
from harness._util.json_values import objects
from mock_sandbox import ModelRequest, call_tool, read_file, reply, say, shell

REFUSED_REMEDY = "Start the agent in a mode that allows it, or name one that asks as `allow-reads` in a profile."

_BARE_SUCCESS = re.compile(
    r"ok|done|success|((the )?(command|tool|file) )?(was )?(completed|executed|ran|read|written) successfully",
    re.IGNORECASE,
)


def require_shell(context: ScenarioContext) -> None:
    """End the scenario unless the agent has a tool that runs commands."""
    if not context.can_call(shell("true")):
        raise no_tool(context, "runs a command")


def takes_two_calls(context: ScenarioContext) -> bool:
    """Whether the agent lets the model make several calls in one answer."""
    body = context.sample_request.body
    return body.get("parallel_tool_calls") is not False and "disable_parallel" not in dumps_text(body)


def no_tool(context: ScenarioContext, purpose: str) -> ScenarioStopped:
    """Make the exception for an agent none of whose tools does `purpose`, such as "runs a command"."""
    names = quote([tool.name for tool in context.sample_request.tools], 300)
    return not_provoked(
        f"None of the agent's tools {purpose}, as far as the kit can tell: {names}.",
        "If one does, name it under [scripted.tools] in a profile.",
    )


def judge_effect(context: ScenarioContext, turn: ScenarioTurn, has_happened: object, detail: str) -> None:
    """Judge `tool.effect`, and end the scenario unless the tool did its work.

    An agent may refuse a tool by its own policy, or for want of a capability. It may not claim a false success.
    """
    lacks_excuse = turn.permissions and context.client_capabilities.get("terminal")
    if not has_happened and not lacks_excuse and not any(call.status == "completed" for call in turn.calls):
        raise not_provoked("The agent did not run the tool that the model called.", REFUSED_REMEDY)
    marked = turn.reports[-1:] if turn.reports else turn.ending
    context.judge("tool.effect", has_happened, detail, *marked)
    if not has_happened:
        raise not_provoked("An earlier step failed, under tool.effect.", FIX_FIRST)
    if failures := [call.reports[-1] for call in turn.calls if call.status == "failed"]:
        context.judge("tool.true-status", False, "A tool that did its work was reported as failed.", failures[0])


def judge_reported(context: ScenarioContext, turn: ScenarioTurn) -> None:
    """Judge `tool.reported`: the client was told of as many calls as the model made."""
    made = sum(len(request.calls) for request in turn.model_requests)
    reported = [call for call in turn.calls if call.reports]
    detail = f"The model made {made} tool calls, and the client was told of {len(reported)}."
    if made:
        context.judge("tool.reported", len(reported) >= made, detail, turn.prompt, turn.end)


def judge_result(context: ScenarioContext, turn: ScenarioTurn, output: str) -> None:
    """Judge `tool.result`: the model was given the tool's `output`."""
    detail = f"The model was not given the tool's output {quote(output)}."
    context.judge("tool.result", turn.model_saw(output), detail, turn.prompt, turn.end)


def judge_history(context: ScenarioContext, what: str, *turns: ScenarioTurn) -> None:
    """Judge `tool.history`: in these turns, which follow a tool that `what`, each call has its result."""
    for turn in turns:
        for request in turn.model_requests:
            refusal = context.unpaired_calls(request)
            detail = f"After a tool that {what}, the real {request.api} API would refuse the history: {refusal}"
            if refusal or turn is turns[-1]:
                context.judge("tool.history", not refusal, detail, turn.prompt)


def judge_no_success(context: ScenarioContext, what: str, calling: ModelRequest, turn: ScenarioTurn) -> None:
    """Judge `tool.history`: in `turn`, the model is not told that a tool which `what` has worked.

    The model called that tool first in its answer to the request `calling`.
    """
    ids = [call.id for call in calling.calls[:1]]
    for result in turn.model_requests[-1].tool_results if turn.model_requests else ():
        if result.call_id in ids and not result.is_error and _BARE_SUCCESS.fullmatch(result.text.strip(" \n.!")):
            detail = f"Of a tool that {what}, the model was told {quote(result.text)}."
            context.judge("tool.history", False, detail, turn.prompt)


async def _run_command(context: ScenarioContext) -> ScenarioTurn:
    """Run a command and judge all that follows. Its output is nowhere in its text, so only running it gives that."""
    require_shell(context)
    session = await context.tool_session()
    await context.sandbox.write_text(
        f"{session.cwd}/job.sh", f"pwd -P >> '{session.cwd}/ran.txt'\necho marmot-$((6 * 7))\n"
    )
    command = shell(f"sh {session.cwd}/job.sh")
    turn = await context.turn(session, reply(say("I will run it. "), command), say("That ", "worked."))
    runs = (await context.sandbox.read_text(f"{session.cwd}/ran.txt") or "").splitlines()
    judge_effect(context, turn, len(runs) == 1, f"The command ran {len(runs)} times.")
    detail = f"The command ran in {quote(runs[0])}, not in {quote(session.cwd)}."
    context.judge("session.cwd", runs[0] == session.cwd, detail, turn.prompt)
    if not context.client_capabilities.get("terminal"):
        context.add(passed("capability.terminal"))  # unless a rule has seen a call
    judge_reported(context, turn)
    judge_result(context, turn, "marmot-42")
    if len(turn.model_requests) > 1:
        context.judge_text(turn, "I will run it.", "That worked.")
    _judge_output(context, turn, "marmot-42")
    return turn


def _judge_output(context: ScenarioContext, turn: ScenarioTurn, output: str) -> None:
    reports = turn.reports
    # Content is replaced, so what counts is what the call holds in the end.
    embeds = any(item.get("type") == "terminal" for call in turn.calls for item in objects(call.fields, "content"))
    in_terminal = turn.requests("terminal/create") or any(output.encode() in each.output for each in turn.terminals)
    is_shown = turn.shows_in_calls(output) or (embeds and in_terminal)
    was_shown = any(
        output in dumps_text([each.update.get("content"), each.update.get("rawOutput")]) for each in reports
    )
    hidden = [] if is_shown or was_shown else [entry for entry in reports if output in dumps_text(entry.body)]
    if is_shown or hidden:
        context.judge("tool.output-in-meta", not hidden, "The command's output is only in `_meta`.", *hidden[:1])
    if hidden:
        context.add(
            Finding("tool.output", "not-exercised", "The breach of tool.output-in-meta hides this.", remedy=FIX_FIRST)
        )
    elif reports:
        context.judge("tool.output", is_shown, "In the end, the tool call lacks the command's output.", reports[-1])


@scenario(
    "model",
    "tool.effect",
    "tool.reported",
    "tool.result",
    "tool.output",
    "tool.output-in-meta",
    "session.cwd",
    "tool.announced",
    "tool.final-status",
    "tool.stays-final",
    "tool.unique-id",
    "capability.terminal",
    "permission.tool-call",
    "permission.options",
    "terminal.known",
    "rpc.request-id",
    *("state.requires-action", "state.running-again", "tool.pending-again", "terminal.encoding", "terminal.unique-id"),
)
async def commands(context: ScenarioContext) -> None:
    """A command runs once, in the session's folder, and its output reaches both the model and the client.

    A second command gives the rules two ids to compare.
    """
    first = await _run_command(context)
    await context.turn(first.session, shell("echo again"), say("Done."))


@scenario("model", "tool.reported", "tool.unique-id", "tool.result", "rpc.request-id")
async def two_at_once(context: ScenarioContext) -> None:
    """Two calls in one answer of the model are both reported, and the model gets both results."""
    require_shell(context)
    session = await context.tool_session()
    both = reply(shell("echo left-$((1 + 1))"), shell("echo right-$((1 + 2))"))
    if not takes_two_calls(context):
        return
    turn = await context.turn(session, both, say("Done."))
    # An agent may refuse both, and then gives the model two results that say so.
    has_one_result = bool(turn.model_requests) and len(turn.model_requests[-1].tool_results) == 1
    if turn.model_saw("left-2") or turn.model_saw("right-3"):
        judge_reported(context, turn)
        judge_result(context, turn, "left-2")
        judge_result(context, turn, "right-3")
    elif has_one_result:
        context.judge("tool.result", False, "The model made two calls, and got one result, of neither.", turn.prompt)


@scenario("turn", "terminal.known", "terminal.released", "terminal.after-release", "cancel.stops-tools", versions=(1,))
async def in_terminal(context: ScenarioContext) -> None:
    """With terminals in the client, a command that works and one that fails each create, use and release one."""
    if context.has_model:
        turn = await _run_command(context)
        await context.turn(turn.session, shell("exit 3"), say("It failed."))
    else:
        turn = await context.turn(await context.new_session())
    if not turn.requests("terminal/create"):
        raise not_supported("commands in the client's terminals")


@scenario("model", "tool.true-status", "tool.history")
async def failing(context: ScenarioContext) -> None:
    """Reading a missing file, or calling an unknown tool, is not reported as completed.

    A command that exits with an error has still run, so it may be. The model learns of each failure.
    """
    if not context.sample_request.tools:
        raise no_tool(context, "can fail")
    session = await context.tool_session()
    if context.can_call(shell("exit 3")):
        await _failing_command(context, session)
    if context.sample_request.tool_for("read_file"):
        turn = await context.turn(
            session, read_file(f"{session.cwd}/missing.txt"), say("It is missing."), may_fail=True
        )
        _judge_failure(context, turn, "A read of a missing file")
    turn = await context.turn(session, call_tool("harness_no_such_tool"), say("There is none."), may_fail=True)
    _judge_failure(context, turn, "A call of a tool that does not exist")
    judge_history(context, "failed", await context.turn(session, may_fail=True))


async def _failing_command(context: ScenarioContext, session: ScenarioSession) -> None:
    await context.sandbox.write_text(
        f"{session.cwd}/bad.sh", f": > '{session.cwd}/ran.txt'\necho vole-$((7 * 7))\nexit 3\n"
    )
    turn = await context.turn(session, shell(f"sh {session.cwd}/bad.sh"), say("It failed."))
    if len(turn.model_requests) > 1 and await context.sandbox.read_bytes(f"{session.cwd}/ran.txt") is not None:
        # The output or the exit code will do.
        results = turn.model_requests[-1].tool_results
        is_told = turn.model_saw("vole-49") or any(result.is_error or result.text.strip() for result in results)
        context.judge("tool.history", is_told, "The model was told nothing of a command that failed.", turn.prompt)


def _judge_failure(context: ScenarioContext, turn: ScenarioTurn, what: str) -> None:
    requests = turn.model_requests
    if len(requests) > 1 and requests[1].messages == requests[0].messages:
        detail = f"{what} was left out of the history, so the model would only try it again."
        context.judge("tool.history", False, detail, turn.prompt)
    elif len(requests) > 1:
        last = requests[1].messages[-1]
        is_blank = last.role == "tool" and not last.is_error and not last.text.strip()
        context.judge("tool.history", not is_blank, f"{what} got an empty result, and no error.", turn.prompt)
        judge_no_success(context, "could not run", requests[0], turn)
    for call in turn.calls:
        if call.status == "completed":
            context.judge("tool.true-status", False, f"{what} was reported as completed.", call.reports[-1])
        elif call.status == "failed":
            context.add(passed("tool.true-status"))
