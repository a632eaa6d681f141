"""A turn that stays open for as long as a scenario needs, because the model does not finish its answer."""

from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.turn import ScenarioSession
from conformance.acp.traffic import TrafficEntry
from mock_sandbox import hold, reply, say

_PIECES = 16


class HeldTurn:
    """Starts a turn whose model answers with `piece-0. `, and sends each further piece only when it is released."""

    def __init__(self, context: ScenarioContext, session: ScenarioSession) -> None:
        self._context = context
        self._holds = [hold(f"piece-{number}. ") for number in range(_PIECES)]
        self.turn = context.start(session, reply(*self._holds, say("The end.")))
        self._model_request = context.in_background(self._holds[0].reached())

    async def wait_until_streaming(self) -> None:
        """Wait until the model has sent its first piece, and briefly for the agent to pass that on."""
        context = self._context
        await context.reach(self.turn, self._model_request.done, "calling the model")
        await context.agent.until(lambda: self.turn.text, 3 * context.timeouts.quiet)

    def release(self) -> None:
        """Let the model finish its answer."""
        for each in self._holds:
            each.release()

    async def judge_stop(self, stop: TrafficEntry, id: str) -> None:
        """Wait for the turn to end after the cancel or close `stop`. It breaks `id` if the agent streams on or hangs.

        The model sends on meanwhile, but never to its end: some agents look for a cancel only between two chunks.
        """
        context = self._context
        turn = self.turn
        closed = context.in_background(self._model_request.result().finished.wait())
        for each in self._holds[:-1]:
            if await context.agent.until(lambda: turn.is_over and closed.done(), context.timeouts.grace / _PIECES):
                break
            each.release()
        has_stopped = closed.done() and len(turn.model_requests) == 1
        # An agent that has fallen silent may be unable to drop its request. One that streams on has no such excuse.
        if f"piece-{_PIECES - 2}" in turn.text and not await context.soon(lambda: turn.is_over):
            context.judge(id, False, f"The agent kept streaming after {stop.method}.", stop, turn.prompt.updates[-1])
        self.release()
        with context.failure_breaks(id):
            await context.end_of(turn)
        await context.listen(5)
        if stop.method == "session/cancel":
            detail = "The agent did not drop its request to the model, or made another."
            context.judge("cancel.stops-model", has_stopped, detail, stop)
