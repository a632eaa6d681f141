"""Cancels at points where the turn is held, so that no cancel can race with the turn's own end."""

from conformance.acp.findings import NO_MODEL_REMEDY
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import not_provoked
from conformance.acp.live.turn import ScenarioSession, ScenarioTurn
from conformance.acp.rules.tools import ObservedCall
from conformance.acp.scenarios.held_turn import HeldTurn
from conformance.acp.scenarios.permissions import asking_turn, judge_not_run, refused
from conformance.acp.scenarios.running_command import EARLIER_PROMPT, RunningCommand
from conformance.acp.scenarios.tools import judge_history, judge_no_success
from conformance.acp.traffic import CONVERSATION_UPDATES, TrafficEntry
from conformance.core.json_text import quote
from harness.protocol.jsonrpc import REQUEST_CANCELLED
from mock_sandbox import say

_TRIES = 3


def cancel(context: ScenarioContext, turn: ScenarioTurn) -> TrafficEntry:
    """Send `session/cancel` for the turn's session, and return its entry in the traffic."""
    return context.agent.notify("session/cancel", turn.session.params)


@scenario("model", "cancel.stop-reason", "cancel.late-update", "cancel.stops-model", "cancel.next-turn")
async def mid_stream(context: ScenarioContext) -> None:
    """A cancel while the model streams ends the turn and the model's request, and the next turn works."""
    session = await context.new_session()
    held = HeldTurn(context, session)
    await held.wait_until_streaming()
    await held.judge_stop(cancel(context, held.turn), "cancel.stop-reason")
    await _judge_next_turn(context, session)


@scenario("turn", "cancel.next-turn", "rpc.notification-reply")
async def while_idle(context: ScenarioContext) -> None:
    """A cancel with no turn running gets no reply, and does not affect the next turn."""
    session = await context.new_session()
    context.agent.notify("session/cancel", session.params)
    with context.failure_breaks("cancel.next-turn"):
        # Once this is answered, the cancel has been dealt with.
        await context.send_signed_in("session/new", {"cwd": session.cwd, "mcpServers": []})
    await context.listen()
    await _judge_next_turn(context, session)


async def _judge_next_turn(context: ScenarioContext, session: ScenarioSession) -> ScenarioTurn:
    with context.failure_breaks("cancel.next-turn"):
        turn = await context.turn(session, say("A fresh ", "answer."))
    detail = "A turn that began after a cancel ended as cancelled."
    context.judge("cancel.next-turn", turn.prompt.stop_reason != "cancelled", detail, turn.prompt, turn.end)
    if context.has_model and turn.prompt.stop_reason != "cancelled":
        context.judge_text(turn, "A fresh answer.", id="cancel.next-turn")
        context.judge("cancel.next-turn", "piece-" not in turn.text, "It got text of the cancelled turn.", turn.prompt)
    return turn


@scenario("turn", "cancel.stop-reason", "cancel.late-update", "permission.respected", "tool.history")
async def during_permission(context: ScenarioContext) -> None:
    """A cancel while a permission request is open ends the turn, and the tool does not run."""
    context.client.answer_permissions("wait")
    turn, path = await asking_turn(context)
    if turn.is_over:
        raise not_provoked("The agent ended its turn without waiting for permission.", "Have it wait for the answer.")
    cancel(context, turn)
    await context.listen()
    context.client.answer_permissions("reject")
    context.client.cancel_permissions()
    with context.failure_breaks("cancel.stop-reason"):
        await context.end_of(turn)
    await context.listen(3)
    await judge_not_run(context, turn, path)


@scenario(
    "model",
    "cancel.stop-reason",
    "cancel.late-update",
    "cancel.stops-tools",
    "tool.in-progress",
    "tool.history",
    "close.stops-tools",
)
async def during_command(context: ScenarioContext) -> None:
    """A running command is reported as in progress, and a cancel ends it, its child and the turn."""
    await _cancel_command(context)


@scenario("model", "terminal.released", "cancel.stops-tools", versions=(1,))
async def in_terminal(context: ScenarioContext) -> None:
    """A cancel ends a command in the client's terminal and releases that, if the agent has been using terminals."""
    if any(any(traffic.calls("terminal/create")) for traffic in context.all_traffic):
        await _cancel_command(context)


@scenario("model", *dict.fromkeys([*refused.checks, *during_permission.checks]))
async def with_client_tools(context: ScenarioContext) -> None:
    """Repeats the scenarios about permission, for an agent that asks, or has a shell, only if the client has tools."""
    without_client_tools = context.traits.model_request
    assert without_client_tools
    has_new_shell = context.sample_request.tool_for("shell") and not without_client_tools.tool_for("shell")
    if has_new_shell or context.traits.asking_mode is None:
        await during_permission.run(context)
        await refused.run(context)


async def _cancel_command(context: ScenarioContext) -> None:
    command = await RunningCommand.start(context, among_others=True)
    await _judge_progress(context, command.turn)
    await context.listen(3)  # the command may be quicker to start than the agent is to take hold of it
    stop = cancel(context, command.turn)
    has_stopped = await command.judge_stop(stop, ends_turn="cancel.stop-reason", ends_command="cancel.stops-tools")
    later = await _judge_next_turn(context, command.turn.session)
    judge_history(context, "was cancelled", later)
    if has_stopped and len(command.turn.model_requests) > 1:
        judge_no_success(context, "was cancelled", command.turn.model_requests[1], later)
    if later.model_requests and not later.model_remembers(EARLIER_PROMPT):
        detail = "After a command was cancelled, the model was no longer shown the turn before."
        context.judge("tool.history", False, detail, stop, later.prompt)


async def _judge_progress(context: ScenarioContext, turn: ScenarioTurn) -> None:
    """Judge `tool.in-progress`. The turn's first call is one that has finished."""

    def later_calls() -> list[ObservedCall]:
        return [call for call in turn.calls if call.reports][1:]

    def is_marked() -> bool:
        return any(call.status == "in_progress" for call in later_calls())

    await context.agent.until(is_marked, context.timeouts.grace / 4)
    if calls := later_calls():
        detail = "The command was running, but its call said otherwise."
        context.judge("tool.in-progress", is_marked(), detail, calls[0].reports[-1])


@scenario("model", "cancel.request", versions=(1,))
async def one_request(context: ScenarioContext) -> None:
    """After `$/cancel_request`, which an agent is free to ignore, a prompt gets a result or the error for that."""
    held = HeldTurn(context, await context.new_session())
    await held.wait_until_streaming()
    prompt = held.turn.prompt
    stop = context.agent.notify("$/cancel_request", {"requestId": prompt.body["id"]})
    await context.agent.wait_for_response(prompt, 3 * context.timeouts.quiet)
    held.release()
    with context.failure_breaks("cancel.request"):
        response = await context.agent.response(prompt)
    is_allowed = not response.error or response.error_code == REQUEST_CANCELLED
    context.judge("cancel.request", is_allowed, f"The request got the error {quote(response.error)}.", stop, response)
    await context.listen(3)


@scenario("turn", "cancel.stop-reason", "cancel.late-update")
async def without_model(context: ScenarioContext) -> None:
    """A cancel ends the turn of an agent that has no model.

    Nothing holds such a turn, so a wrong stop reason counts only if the turn runs on for long, or if every try shows
    that the agent had read the cancel.
    """
    if context.has_model:
        return
    for attempt in range(1, _TRIES + 1):
        if not await _cancel_unheld_turn(context, is_last_try=attempt == _TRIES):
            break
    raise not_provoked("With no model to hold, the turn ended before a cancel could take effect.", NO_MODEL_REMEDY)


async def _cancel_unheld_turn(context: ScenarioContext, is_last_try: bool) -> bool:
    """Cancel a turn as soon as it shows progress, and return whether to try again. A rule judges the stop reason."""
    context.client.answer_permissions("allow")
    whole = await context.turn(await context.new_session())
    turn = context.start(await context.new_session())
    await context.agent.until(lambda: _progress(turn) or turn.is_over, 3 * context.timeouts.quiet)
    if turn.is_over:
        return False
    stop = cancel(context, turn)
    context.traffic.set_racing(stop, True)
    context.client.answer_permissions("cancel")
    # Input is read in order, so the agent has the cancel by the time that it answers this.
    probe = context.agent.send("session/new", {"cwd": turn.session.cwd, "mcpServers": []})
    had_time = not await context.agent.until(lambda: turn.is_over, context.timeouts.grace / 4)
    with context.failure_breaks("cancel.stop-reason"):
        await context.end_of(turn)
    await context.listen(5)
    if had_time or turn.prompt.stop_reason == "cancelled":
        context.traffic.set_racing(stop, False)
        return False
    went_on = probe.response and any(entry.index > probe.response.index for entry in _progress(turn))
    was_cut_short = len(_progress(turn)) < len(_progress(whole))
    if not went_on and not was_cut_short:
        return False
    if is_last_try:
        context.traffic.set_racing(stop, False)
    return True


def _progress(turn: ScenarioTurn) -> list[TrafficEntry]:
    return [entry for entry in turn.prompt.updates if entry.during and entry.update_kind in CONVERSATION_UPDATES]
