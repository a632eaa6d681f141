"""What ACP v2 adds to a prompt: its acknowledgement, its key, its wait behind another, and its failure."""

from conformance.acp.findings import FIX_FIRST
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import not_provoked, not_supported
from conformance.acp.live.turn import ScenarioTurn
from conformance.acp.patches import messages
from conformance.acp.scenarios.held_turn import HeldTurn
from conformance.acp.traffic import LOAD, PROMPT, USER_TEXT, TrafficEntry, text_of
from conformance.core.json_text import quote
from harness.protocol.jsonrpc import REQUEST_CANCELLED
from mock_sandbox import fail, hold

_QUESTION = "Count the herons."


@scenario("model", "prompt.acknowledged-early", versions=(2,))
async def acknowledgement(context: ScenarioContext) -> None:
    """A prompt is answered while the model is still at work on it."""
    held = HeldTurn(context, await context.new_session())
    await held.wait_until_streaming()
    prompt = held.turn.prompt
    is_early = await context.soon(lambda: prompt.response)
    held.release()
    await context.finish(held.turn)
    detail = "The prompt was not answered until the model had finished."
    context.judge("prompt.acknowledged-early", is_early, detail, prompt, prompt.response)


@scenario("model", "turn.error-reason", "prompt.inserted", versions=(2,))
async def failed_work(context: ScenarioContext) -> None:
    """A turn whose model refuses the request ends with the stop reason `error`."""
    turn = await context.turn(await context.new_session(), fail(400, "The model is out of order."), may_fail=True)
    if turn.model_requests and not turn.prompt.response_error:
        detail = f"The model answered with HTTP 400, but the stop reason is {quote(turn.prompt.stop_reason)}."
        context.judge("turn.error-reason", turn.prompt.stop_reason == "error", detail, turn.prompt, turn.end)


@scenario("model", "prompt.withdrawn", versions=(2,))
async def withdrawn(context: ScenarioContext) -> None:
    """A prompt that waits behind another is dropped by a cancel, and by a close."""
    await _withdraw(context, closes=False)
    await _withdraw(context, closes=True)


async def _withdraw(context: ScenarioContext, closes: bool) -> None:
    id = "prompt.withdrawn"
    agent = context.agent
    session = await context.new_session()
    held = HeldTurn(context, session)
    await held.wait_until_streaming()
    waiting = context.start(session, text=_QUESTION)
    await agent.response(agent.send("session/list", {"cwd": session.cwd}))  # by when the prompt has been read
    await agent.wait_for_response(waiting.prompt, 3 * context.timeouts.quiet)
    is_echoed = _QUESTION in text_of(context.traffic.entries[waiting.prompt.index :], USER_TEXT)
    if waiting.prompt.response or is_echoed:
        held.release()
        await context.finish(held.turn, may_fail=True)
        await context.soon(lambda: waiting.is_over)
        raise not_supported("to hold a prompt back while it works")
    stop = agent.send("session/close", session.params) if closes else agent.notify("session/cancel", session.params)
    await held.judge_stop(stop, "close.cancels" if closes else "cancel.stop-reason")
    with context.failure_breaks(id):
        response = await agent.response(waiting.prompt)
    if response.error is None:  # it may have been inserted just then
        await context.soon(lambda: waiting.is_over)
    context.judge(id, not waiting.model_requests, f"The waiting prompt ran after {stop.method}.", stop, response)
    if closes and response.error is not None:
        detail = f"After session/close, the waiting prompt got the error {quote(response.error)}."
        context.judge(id, response.error_code == REQUEST_CANCELLED, detail, stop, response)


@scenario("turn", "prompt.idempotent", versions=(2,))
async def retry(context: ScenarioContext) -> None:
    """A prompt that is sent again with its key adds nothing. Another key, or another session, makes it a new one."""
    id = "prompt.idempotent"
    session = await context.new_session()
    with context.failure_breaks(id):
        first = await context.finish(context.start(session, text=_QUESTION, key="Key-1"))
        if not await _judge_retry(context, id, first):
            return
        # A key that is taken for the first is answered with that one's id, and starts no work.
        second = await context.finish(context.start(session, key="key-1"))
        elsewhere = await context.finish(context.start(await context.new_session(), key="Key-1"))
    for turn, what in ((second, "that differs in case"), (elsewhere, "of another session")):
        is_new = turn.end is not turn.prompt.response and (turn.model_requests or not context.has_model)
        context.judge(id, is_new, f"A prompt with a key {what} was taken for a retry.", first.prompt, turn.prompt)
    if first.model_requests and second.model_requests:
        is_once = second.model_requests[0].text.count(_QUESTION) <= first.model_requests[0].text.count(_QUESTION)
        context.judge(id, is_once, "After the retry, the model was shown the message twice.", second.prompt)


@scenario("model", "prompt.idempotent", versions=(2,))
async def retry_at_work(context: ScenarioContext) -> None:
    """A retry is recognised while the model is still at work on the first try."""
    answer = hold("Counting. ")
    reached = context.in_background(answer.reached())
    first = context.start(await context.new_session(), answer, key="at-work")
    await context.reach(first, reached.done, "calling the model")
    prompt = context.agent.send(PROMPT, first.prompt.params)
    await context.agent.wait_for_response(prompt, 3 * context.timeouts.quiet)  # it may wait for the turn's end
    answer.release()
    await context.finish(first)
    with context.failure_breaks("prompt.idempotent"):
        await _judge_outcome(context, "prompt.idempotent", first, prompt, calls=1)


@scenario("turn", "prompt.idempotent-restart", versions=(2,))
async def retry_after_restart(context: ScenarioContext) -> None:
    """A restarted agent that still has a message knows its key too."""
    id = "prompt.idempotent-restart"
    session = await context.new_session()
    first = await context.finish(context.start(session, text=_QUESTION, key="before-the-restart"))
    await context.restart(context.timeouts.grace)
    resume = await context.send_signed_in(LOAD, session.reopening)
    kept = [message for message in messages(resume.updates, USER_TEXT) if message.id == first.prompt.message_id]
    if resume.response_error or not kept:
        raise not_provoked("After a restart, the agent did not replay the message with its id.", FIX_FIRST)
    with context.failure_breaks(id):
        await _judge_retry(context, id, first)


async def _judge_retry(context: ScenarioContext, id: str, first: ScenarioTurn) -> bool:
    """Send a finished turn's prompt again, judge the outcome, and return whether it was right."""
    calls = len(first.model_requests)
    return await _judge_outcome(context, id, first, context.agent.send(PROMPT, first.prompt.params), calls)


async def _judge_outcome(
    context: ScenarioContext, id: str, first: ScenarioTurn, prompt: TrafficEntry, calls: int
) -> bool:
    """`prompt` is the retry, and `calls` is how often the first try asks the model."""
    if not first.prompt.message_id:
        raise not_provoked("The result of the prompt has no message id.", FIX_FIRST)
    await context.finish(ScenarioTurn(first.session, prompt, first.script, context.traffic))
    fault = ""
    if prompt.message_id != first.prompt.message_id:
        fault = f"The retry got the id {quote(prompt.message_id)}, and not {quote(first.prompt.message_id)}."
    elif len(first.model_requests) > calls:
        fault = "The retry got the first id, but the model was asked again."
    context.judge(id, not fault, fault, prompt, prompt.response)
    return not fault
