"""Questions for the client's user, and the user's cancel."""

import asyncio
import time
from contextlib import closing

from conformance.acp.clients.live.context import ClientContext, not_offered, refused
from conformance.acp.clients.live.turn import AgentTurn, new_id
from conformance.acp.findings import Finding, failed, passed
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import ScenarioStopped, not_provoked
from conformance.acp.traffic import TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, dig
from harness.protocol.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS

_HOLD_SECONDS = 0.4
_WAIT_FOR_END = "Have it wait for the turn to end."
_FORM = {
    "type": "object",
    "properties": {
        "colour": {"type": "string", "title": "Colour", "enum": ["red", "green"]},
        "count": {"type": "integer", "title": "Count", "minimum": 3, "maximum": 5},
        "name": {"type": "string", "title": "Name", "minLength": 2, "maxLength": 8},
    },
    "required": ["colour", "count"],
}


async def _decision(context: ClientContext, turn: AgentTurn, request: TrafficEntry) -> TrafficEntry:
    """Wait for what a person may have to decide. A headless client that waits for one is told apart by a cancel."""
    if response := await context.answered(turn, request, context.answer_seconds):
        return response
    context.check_not_stopped(turn)
    if not turn.connection.ended:
        context.driver.interrupt()
        if await context.until(lambda: request.response or turn.later("session/cancel"), context.timeouts.grace):
            raise not_provoked("The client waits for a person to answer.", "Have it decide by a policy.")
    raise context.unanswered(turn, request, context.timeouts.deadline)


@scenario("turn", "client.permission.served", "client.permission.option")
async def permission(context: ClientContext) -> None:
    """A request for permission, whose options have odd ids."""
    turn = await context.turn(hint="Answer each request for permission, either way.")
    await _ask(context, turn, with_subject=True)
    if turn.version == 2:
        await _ask(context, turn, with_subject=False)


async def _ask(context: ClientContext, turn: AgentTurn, *, with_subject: bool) -> None:
    call = turn.start_tool("Do nothing", "other", rawInput={})
    request = turn.ask_permission(call, with_subject=with_subject)
    response = await _decision(context, turn, request)
    turn.state("running")
    chosen = dig(response.result, "outcome", "optionId")
    allowing = [option["optionId"] for option in request.params["options"] if option["kind"].startswith("allow")]
    turn.update_tool(call, status="completed" if chosen in allowing else "failed")
    context.add(passed("client.rpc.answers"))
    if response.error_code in (INVALID_PARAMS, INTERNAL_ERROR):  # a policy would pick an option that rejects
        detail = f"A valid request for permission got {quote(response.error)}."
        context.add(failed("client.permission.served", detail, request, response))
    if response.error is not None:
        raise ScenarioStopped(refused("", response))
    if dig(response.result, "outcome", "outcome") != "selected":
        raise not_provoked("The client selected no option.", "Have it allow or reject the request.")


@scenario("turn", "client.cancel.permissions", "client.cancel.late-updates")
async def cancel(context: ClientContext) -> None:
    """The user stops a turn while a request for permission is open."""
    turn, call, request, cancelled = await _cancelled_turn(context)
    cancelled_at = time.monotonic()
    if await _leaves_within(turn, _HOLD_SECONDS):  # and so owes nothing more
        raise not_provoked("The client left at once after its cancel.", _WAIT_FOR_END)
    if not await context.answered(turn, request, context.timeouts.grace):
        detail = "A request that was open at the cancel got no answer."
        context.add(failed("client.cancel.permissions", detail, request, cancelled))
    elif request.response and request.response.index < cancelled.index:
        context.add(_answered_before(request.response))
    if not await context.is_listening(turn, quickly=True):
        raise not_provoked("The client stopped listening after its cancel.", _WAIT_FOR_END)
    sent = turn.update_tool(call, status="failed")
    is_listening = await context.is_listening(turn, quickly=True) and not await _leaves_within(turn, _HOLD_SECONDS)
    if not is_listening and not context.driver.has_person:
        # A client may give a cancelled turn only so long. If the update was the cause, it stays longer without one.
        seconds = time.monotonic() - cancelled_at
        await context.finish()
        again, *_ = await _cancelled_turn(context)
        if await _leaves_within(again, 2 * seconds + _HOLD_SECONDS):
            raise not_provoked("The client leaves soon after its cancel, whatever the agent sends.", _WAIT_FOR_END)
    detail = "The client left, or stopped answering, when a tool call was updated after the cancel."
    context.judge("client.cancel.late-updates", is_listening, detail, cancelled, sent)


async def _cancelled_turn(context: ClientContext) -> tuple[AgentTurn, JsonObject, TrafficEntry, TrafficEntry]:
    """Ask for permission, and have the turn cancelled. Returns the turn, the tool call, the request and the cancel."""
    turn = await context.turn(hint="Leave the request for permission unanswered.")
    call = turn.start_tool("Delete nothing", "delete", rawInput={})
    request = turn.ask_permission(call)
    await context.until(lambda: request.response or turn.later("session/cancel"), _HOLD_SECONDS)
    if not turn.later("session/cancel"):
        context.driver.interrupt()
    seconds = context.answer_seconds if context.driver.has_person else context.timeouts.grace
    await context.until(lambda: turn.later("session/cancel") or turn.connection.ended, seconds)
    if cancelled := turn.later("session/cancel"):
        return turn, call, request, cancelled
    context.check_not_stopped(turn)
    if context.driver.has_person:
        raise not_provoked("The client left without a cancel.", "Run the check again, and do that step.")
    raise not_provoked("The client did not cancel the turn on SIGINT.", "To check it as an editor, give no command.")


async def _leaves_within(turn: AgentTurn, seconds: float) -> bool:
    """This goes by the clock, however busy the machine is, as the client's own timers do."""
    await asyncio.sleep(seconds)
    return bool(turn.connection.ended or turn.later("session/close"))


def _answered_before(response: TrafficEntry) -> Finding:
    detail = "The client answers requests for permission by itself, so none was open at the cancel."
    if dig(response.result, "outcome", "outcome") == "cancelled":
        detail = "The client gave the outcome `cancelled` before its cancel, so no request was open then."
    return Finding("client.cancel.permissions", "not-exercised", detail)


@scenario("turn", "client.elicitation.form", "client.elicitation.url")
async def elicitation(context: ClientContext) -> None:
    """A form with constraints, and a URL on a server of our own."""
    modes = [mode for mode in ("form", "url") if context.traits.has(f"elicitation.{mode}")]
    context.add(
        *(not_offered(f"client.elicitation.{m}", f"elicitation.{m}") for m in ("form", "url") if m not in modes)
    )
    if not modes:
        return
    turn = await context.turn(hint="Fill in the form, with wrong values if the editor lets you, and decline the link.")
    if "form" in modes:
        request = turn.request("elicitation/create", mode="form", message="Fill this in.", requestedSchema=_FORM)
        response = await _decision(context, turn, request)
        if response.result.get("action") != "accept":
            detail = "The client did not fill in the form."
            context.add(Finding("client.elicitation.form", "not-exercised", detail, remedy="Have it accept one."))
    if "url" in modes:
        await _link(context, turn)


async def _link(context: ClientContext, turn: AgentTurn) -> None:
    id = new_id("elicitation")
    fetches = []

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            if id.encode() in await reader.read(4096):
                fetches.append(turn.connection.traffic.note("client", "agent", "fetched the URL"))
            writer.write(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")

    with closing(await asyncio.start_server(serve, "127.0.0.1")) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/{id}"
        request = turn.request("elicitation/create", mode="url", message="Do not open this.", elicitationId=id, url=url)
        response = await _decision(context, turn, request)
        await context.until(lambda: fetches, _HOLD_SECONDS)
    if fetches and response.result.get("action") == "accept":
        raise not_provoked("The client consented to the URL, and fetched it.", "Have it decline.")
    if not fetches and response.error is not None:
        raise ScenarioStopped(refused("", response))
    detail = "The client fetched the URL, though it did not accept the elicitation."
    context.judge("client.elicitation.url", not fetches, detail, request, *fetches[:1])
