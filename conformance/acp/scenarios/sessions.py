"""Several sessions on one connection, and closing, listing and deleting them."""

from uuid import uuid4

from conformance.acp.findings import FIX_FIRST, NO_MODEL, NO_MODEL_REMEDY, passed
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import not_provoked, not_supported
from conformance.acp.live.turn import ScenarioSession, ScenarioTurn
from conformance.acp.scenarios.cancelling import cancel
from conformance.acp.scenarios.held_turn import HeldTurn
from conformance.acp.scenarios.running_command import RunningCommand
from conformance.acp.scenarios.tools import REFUSED_REMEDY
from conformance.acp.traffic import TrafficEntry, text_of
from conformance.core.json_text import quote
from harness._util.json_values import as_string, objects
from mock_sandbox import hold, read_file, reply, say, shell

_MAX_PAGES = 50


@scenario("turn", "session.unique-id", "session.isolated", "session.known-id")
async def in_turn(context: ScenarioContext) -> None:
    """Two sessions that take turns keep their text and their history apart.

    The older session speaks last, which shows up an agent that only knows its newest.
    """
    older = await context.new_session()
    newer = await context.new_session()
    first = await context.turn(newer, say("The newer one."), text="Think of a badger.")
    second = await context.turn(older, say("The older one."), text="Think of a lynx.")
    for turn, other, said in ((first, older, "The newer one."), (second, newer, "The older one.")):
        misplaced = _text_for(context, other, turn)
        # Text of the other session's own, such as a greeting, may come meanwhile.
        if misplaced and (not turn.text or said in text_of(misplaced)):
            context.judge("session.isolated", False, "A turn's text was sent to another session.", misplaced[0])
    if first.text and second.text and bool(second.model_requests) == context.has_model:
        context.add(passed("session.isolated"))
    if second.model_saw("a badger"):
        detail = "The model was shown the conversation of another session."
        context.judge("session.isolated", False, detail, first.prompt, second.prompt)


def _text_for(context: ScenarioContext, session: ScenarioSession, turn: ScenarioTurn) -> list[TrafficEntry]:
    """Return the text that went to a session during a turn."""
    end = turn.end.index if turn.end else None
    meanwhile = context.traffic.entries[turn.prompt.index : end]
    return [entry for entry in meanwhile if text_of([entry]) and entry.session == session.id]


@scenario("model", "session.isolated", "cancel.other-sessions")
async def side_by_side(context: ScenarioContext) -> None:
    """Two turns that run at once keep their text apart, and cancelling one leaves the other alone."""
    first = await context.new_session()
    second = await context.new_session()
    if first.id == second.id:
        raise not_provoked("Both sessions have the same id.", FIX_FIRST)
    held = HeldTurn(context, first)
    await held.wait_until_streaming()
    middle = hold("The other session ")
    reached = context.in_background(middle.reached())
    other = context.start(second, reply(middle, say("goes on.")))
    await context.agent.until(lambda: reached.done() or other.is_over, 2 * context.timeouts.grace)
    if other.is_over or not reached.done():
        held.release()
        middle.release()
        await context.finish(held.turn)
        await context.finish(other, may_fail=True)
        raise not_provoked("The agent runs one turn at a time.", "Let sessions take their turns side by side.")
    stop = cancel(context, held.turn)
    await held.judge_stop(stop, "cancel.stop-reason")
    middle.release()
    with context.failure_breaks("cancel.other-sessions"):
        await context.finish(other)
    detail = f"The other session's turn ended with {quote(other.prompt.stop_reason)}."
    context.judge("cancel.other-sessions", other.prompt.stop_reason != "cancelled", detail, stop, other.end)
    is_mixed = "piece-" in other.text or "other session" in held.turn.text or "goes on" in held.turn.text
    if is_mixed or other.text:
        detail = "The text of two turns was mixed."
        context.judge("session.isolated", not is_mixed, detail, held.turn.prompt, other.prompt)
    if other.prompt.stop_reason != "cancelled":
        context.judge_text(other, "The other session goes on.")


@scenario("turn", "close.cancels", "close.idle-first", "close.silent")
async def close(context: ScenarioContext) -> None:
    """`session/close` succeeds, and cancels the session's running turn."""
    context.require("sessionCapabilities.close")
    session = await context.new_session()
    if context.has_model:
        held = HeldTurn(context, session)
        await held.wait_until_streaming()
        request = context.agent.send("session/close", session.params)
        await held.judge_stop(request, "close.cancels")
    else:
        request = context.agent.send("session/close", session.params)
    with context.failure_breaks("close.cancels"):
        await context.agent.result(request)
    await context.listen()


@scenario("model", "close.stops-tools", "close.cancels")
async def close_during_command(context: ScenarioContext) -> None:
    """`session/close` ends the session's running command and its child."""
    context.require("sessionCapabilities.close")
    command = await RunningCommand.start(context)
    await context.listen(3)  # the command may be quicker to start than the agent is to take hold of it
    request = context.agent.send("session/close", command.turn.session.params)
    await command.judge_stop(request, ends_turn="close.cancels", ends_command="close.stops-tools")
    with context.failure_breaks("close.cancels"):
        await context.agent.result(request)


@scenario("turn", "list.sessions", "list.filter", "list.cursor", "delete.removes", "delete.idempotent")
async def listing(context: ScenarioContext) -> None:
    """A session is listed under its own folder only, a made-up cursor is refused, and a deleted session is gone."""
    context.require("sessionCapabilities.list")
    session = await context.new_session()
    await context.turn(session)
    with context.failure_breaks("list.sessions"):
        ids, request = await _list_all(context, session.cwd)
        if session.id not in ids:  # it may be stored in the background
            await context.agent.until(lambda: False, context.timeouts.grace / 2)
            ids, request = await _list_all(context, session.cwd)
        context.judge("list.sessions", session.id in ids, "The session is not listed.", request, request.response)
        await _list_all(context, None)  # an agent that stores sessions by project may not find this one so
    with context.failure_breaks("list.filter"):
        await _list_all(context, await context.new_directory("work"))
    request = context.agent.send("session/list", {"cursor": "not a cursor!"})
    response = await context.agent.response(request)
    context.judge("list.cursor", response.error, "A made-up cursor was accepted.", request, response)
    if not context.agent.has("sessionCapabilities.delete"):
        raise not_supported("`sessionCapabilities.delete`")
    await _delete(context, session, was_listed=session.id in ids)


async def _list_all(context: ScenarioContext, cwd: str | None) -> tuple[list[str], TrafficEntry]:
    """The ids on all pages, and the last request."""
    ids: list[str] = []
    params = {"cwd": cwd} if cwd else {}
    for _ in range(_MAX_PAGES):
        request = context.agent.send("session/list", params)
        page = await context.agent.result(request)
        ids += [as_string(session, "sessionId") for session in objects(page, "sessions")]
        cursor = page.get("nextCursor")
        if not isinstance(cursor, str) or (not cursor and context.version == 1):  # in v2, "" is a cursor too
            return ids, request
        params = params | {"cursor": cursor}
    context.judge("list.sessions", False, f"The list of a few sessions goes on past {_MAX_PAGES} pages.", request)
    return ids, request


async def _delete(context: ScenarioContext, session: ScenarioSession, was_listed: bool) -> None:
    agent = context.agent
    can_close = agent.has("sessionCapabilities.close")
    if can_close:
        await agent.response(agent.send("session/close", session.params))
    request = agent.send("session/delete", session.params)
    response = await agent.response(request)
    if response.error and not can_close:
        raise not_provoked("The agent would not delete an active session, which is its right.", "Offer session/close.")
    with context.failure_breaks("delete.removes"):
        await agent.result(request)
    await _list_all(context, session.cwd)  # a rule looks for the session in the answer
    if was_listed:
        context.add(passed("delete.removes"))
    with context.failure_breaks("delete.idempotent"):
        for id in (session.id, str(uuid4())):
            await agent.call("session/delete", {"sessionId": id})
        context.add(passed("delete.idempotent"))


@scenario("turn", "session.additional-directories")
async def more_directories(context: ScenarioContext) -> None:
    """A session with additional directories opens, and commands do not run in one of those."""
    id = "session.additional-directories"
    context.require("sessionCapabilities.additionalDirectories")
    extra = await context.new_directory("work")
    session = await context.tool_session(requirement=id, additionalDirectories=[extra])
    if not context.has_model:
        raise not_provoked(NO_MODEL, NO_MODEL_REMEDY)
    await context.sandbox.write_text(f"{session.cwd}/base.txt", "in-the-base")
    await context.sandbox.write_text(f"{extra}/base.txt", "in-the-other")
    for step in (shell("cat base.txt"), read_file("base.txt")):
        if context.can_call(step):
            turn = await context.turn(session, step, say("Done."), may_fail=True)
            if turn.model_saw("in-the-"):
                is_right = turn.model_saw("in-the-base")
                context.judge(id, is_right, "A tool worked in the additional directory.", turn.prompt)
                return
    raise not_provoked("The session opened, but no tool showed which directory it works in.", REFUSED_REMEDY)
