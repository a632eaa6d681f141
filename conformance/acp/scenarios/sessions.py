"""Several sessions on one connection, and closing, listing and deleting them."""

from uuid import uuid4

from conformance.acp.findings import MEND, kept
from conformance.acp.live.context import ScenarioContext, not_offered, not_provoked
from conformance.acp.live.scheduler import scenario
from conformance.acp.live.turn import ScenarioSession, ScenarioTurn
from conformance.acp.scenarios.cancelling import Streaming, cancel
from conformance.acp.scenarios.tools import can
from conformance.acp.traffic import AGENT_TEXT, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import as_string, objects
from mock_sandbox import hold, reply, say, shell

_MOST_PAGES = 50


@scenario("turn", "session.unique-id", "session.isolated", "session.known-id")
async def in_turn(scene: ScenarioContext) -> None:
    """The older session speaks last, which shows up an agent that only knows its newest."""
    older, newer = await scene.new_session(), await scene.new_session()
    turns = [await scene.turn(newer, say("The newer one."), text="Think of a badger.")]
    turns.append(await scene.turn(older, say("The older one."), text="Think of a lynx."))
    for turn, other in (turns, turns[::-1]):
        strays = _misplaced(scene, turn, other.session)
        scene.judge("session.isolated", not strays, "A turn's text was sent to another session.", *strays[:1])
    detail = "The model was shown the conversation of another session."
    scene.judge("session.isolated", not turns[1].model_saw("a badger"), detail, turns[0].prompt, turns[1].prompt)


def _misplaced(scene: ScenarioContext, turn: ScenarioTurn, other: ScenarioSession) -> list[TrafficEntry]:
    end = turn.prompt.response.index if turn.prompt.response else None
    meanwhile = scene.agent.traffic.entries[turn.prompt.index : end]
    return [] if turn.text else [e for e in meanwhile if e.update_kind == AGENT_TEXT and e.session == other.id]


@scenario("model", "session.isolated", "cancel.other-sessions")
async def side_by_side(scene: ScenarioContext) -> None:
    first, second = await scene.new_session(), await scene.new_session()
    if first.id == second.id:
        raise not_provoked("Both sessions have the same id.", MEND)
    stream = Streaming(scene, first)
    await stream.reach()
    middle = hold("The other session ")
    reached, other = scene.watch(middle.reached()), scene.start(second, reply(middle, say("goes on.")))
    await scene.agent.until(lambda: reached.done() or other.is_over, 2 * scene.patience.grace)
    if other.is_over or not reached.done():
        stream.release()
        middle.release()
        await scene.finish(stream.turn)
        await scene.finish(other, may_fail=True)
        raise not_provoked("The agent runs one turn at a time.", "Let sessions take their turns side by side.")
    stop = cancel(scene, stream.turn)
    await stream.await_stop(stop, "cancel.stop-reason")
    middle.release()
    with scene.blaming("cancel.other-sessions"):
        await scene.finish(other)
    detail = f"The other session's turn ended with {quote(other.prompt.stop_reason)}."
    scene.judge("cancel.other-sessions", other.prompt.stop_reason != "cancelled", detail, stop, other.prompt.response)
    is_mixed = "piece-" in other.text or "other session" in stream.turn.text or "goes on" in stream.turn.text
    scene.judge("session.isolated", not is_mixed, "The text of two turns was mixed.", stream.turn.prompt, other.prompt)
    if other.prompt.stop_reason != "cancelled":
        scene.judge_text(other, "The other session goes on.")


@scenario("turn", "close.cancels")
async def close(scene: ScenarioContext) -> None:
    scene.require("sessionCapabilities.close")
    session = await scene.new_session()
    if scene.survey.request:
        stream = Streaming(scene, session)
        await stream.reach()
        await stream.await_stop(request := scene.agent.send("session/close", session.params), "close.cancels")
    else:
        request = scene.agent.send("session/close", session.params)
    with scene.blaming("close.cancels"):
        await scene.agent.result(request)


@scenario("turn", "list.sessions", "list.filter", "list.cursor", "delete.removes", "delete.idempotent")
async def listing(scene: ScenarioContext) -> None:
    scene.require("sessionCapabilities.list")
    session = await scene.new_session()
    await scene.turn(session)
    with scene.blaming("list.sessions"):
        ids, request = await listed(scene, session.cwd)
        if session.id not in ids:  # it may be stored in the background
            await scene.agent.until(lambda: False, scene.patience.grace / 2)
            ids, request = await listed(scene, session.cwd)
        scene.judge("list.sessions", session.id in ids, "The session is not listed.", request, request.response)
        await listed(scene, None)
    with scene.blaming("list.filter"):
        await listed(scene, await scene.stage.new_directory("work"))
    response = await scene.agent.response(request := scene.agent.send("session/list", {"cursor": "not a cursor!"}))
    scene.judge("list.cursor", response.error, "A made-up cursor was accepted.", request, response)
    if not scene.agent.has("sessionCapabilities.delete"):
        raise not_offered("`sessionCapabilities.delete`")
    await _delete(scene, session, was_listed=session.id in ids)


async def listed(scene: ScenarioContext, cwd: str | None) -> tuple[list[str], TrafficEntry]:
    """The ids on all pages, and the last request."""
    ids: list[str] = []
    params = {"cwd": cwd} if cwd else {}
    for _ in range(_MOST_PAGES):
        page = await scene.agent.result(request := scene.agent.send("session/list", params))
        ids += [as_string(session, "sessionId") for session in objects(page, "sessions")]
        if not (cursor := as_string(page, "nextCursor")):
            return ids, request
        params = params | {"cursor": cursor}
    scene.judge("list.sessions", False, f"The list of a few sessions goes on past {_MOST_PAGES} pages.", request)
    return ids, request


async def _delete(scene: ScenarioContext, session: ScenarioSession, was_listed: bool) -> None:
    agent = scene.agent
    if can_close := agent.has("sessionCapabilities.close"):
        await agent.response(agent.send("session/close", session.params))
    request = agent.send("session/delete", session.params)
    if (await agent.response(request)).error and not can_close:
        raise not_provoked("The agent would not delete an active session, which is its right.", "Offer session/close.")
    with scene.blaming("delete.removes"):
        await agent.result(request)
    await listed(scene, session.cwd)  # a rule looks for the session in the answer
    if was_listed:
        scene.add(kept("delete.removes"))
    with scene.blaming("delete.idempotent"):
        for id in (session.id, str(uuid4())):
            await agent.call("session/delete", {"sessionId": id})
        scene.add(kept("delete.idempotent"))


@scenario("turn", "session.additional-directories")
async def more_directories(scene: ScenarioContext) -> None:
    id = "session.additional-directories"
    scene.require("sessionCapabilities.additionalDirectories")
    session = await scene.new_session(
        blame=id, additionalDirectories=[extra := await scene.stage.new_directory("work")]
    )
    scene.add(kept(id))
    if scene.survey.request and can(scene, shell("pwd")):
        turn = await scene.turn(session, shell("echo at:$(pwd -P):"), say("Done."))
        scene.judge(id, not turn.model_saw(f"at:{extra}:"), "A command ran in the additional directory.", turn.prompt)
