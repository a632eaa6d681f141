"""A model that refuses a request, is out of service, or breaks off its answer."""

from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.model_router import ModelStep
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import not_provoked
from conformance.acp.live.turn import ScenarioTurn
from mock_sandbox import ModelRequest, drop, fail, reply, say
from mock_sandbox.model.steps import Answer

_EARLIER = "Keep the sanderling in mind."
_HALF = "The first half of"
_RECOVERED = "Here is a whole answer."
_MAX_RETRIES = 10


@scenario("model", "turn.model-error")
async def refused(context: ScenarioContext) -> None:
    """An HTTP 400 from the model is made known to the client, and the session can go on."""
    await _judge_failure(context, "turn.model-error", "answered with HTTP 400", fail(400, "The model is out of order."))


@scenario("model", "turn.model-outage")
async def outage(context: ScenarioContext) -> None:
    """After an HTTP 500, the agent tries again or tells the client, and the session can go on."""
    error = fail(500, "The model is out of service.")

    def retry(request: ModelRequest) -> Answer:
        # An official client library retries at once, so it can be worn out. An agent's own retries take long.
        return say(_RECOVERED) if request.headers.get("x-stainless-retry-count", "0") == "0" else error

    steps: list[ModelStep] = [error, *[retry] * _MAX_RETRIES, say(_RECOVERED)]
    await _judge_failure(context, "turn.model-outage", "answered with HTTP 500", *steps)


@scenario("model", "turn.broken-stream")
async def broken_stream(context: ScenarioContext) -> None:
    """When the model's connection breaks, the agent does not pass half an answer off as a whole one."""
    steps = (reply(say(_HALF), drop()), say(_RECOVERED))
    await _judge_failure(context, "turn.broken-stream", "broke off its answer", *steps)


async def _judge_failure(context: ScenarioContext, id: str, what: str, *steps: ModelStep) -> None:
    session = await context.new_session()
    usual = await context.turn(session, text=_EARLIER)  # which shows what the agent adds by itself, such as a greeting
    with context.failure_breaks(id):
        turn = await context.turn(session, *steps, may_fail=True)
        if not turn.model_requests:
            raise not_provoked("The agent did not call the model in a second turn.", "Look at turn.context.")
        detail = f"The model {what}, but the turn ended as a success, without a word of that."
        context.judge(id, _is_told(turn, usual), detail, turn.end)
        later = await context.turn(session, say("Working again."))
    context.judge_text(later, "Working again.", id=id)
    if later.model_requests and not later.model_remembers(_EARLIER):
        context.judge(id, False, f"After the model {what}, it was no longer shown the turn before.", later.prompt)


def _is_told(turn: ScenarioTurn, usual: ScenarioTurn) -> bool:
    """Whether the client got an error, another stop reason, or words that are new: a complaint or a second answer."""
    if turn.error is not None or turn.prompt.stop_reason != "end_turn":
        return True
    return any(piece.strip() not in usual.text for piece in turn.text.split(_HALF))
