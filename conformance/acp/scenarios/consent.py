"""Answers to a permission request that ACP v2 says are no approval."""

from conformance.acp.live.client import PermissionPolicy
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.scenarios.cancelling import cancel
from conformance.acp.scenarios.permissions import asking_turn
from conformance.core.json_text import quote


@scenario("model", "permission.unknown-outcome", versions=(2,))
async def odd_answers(context: ScenarioContext) -> None:
    """A tool does not run on an outcome of an unknown kind, or on an option that was not offered."""
    await _answer_with(context, "unknown-outcome")
    await _answer_with(context, "unknown-option")


async def _answer_with(context: ScenarioContext, policy: PermissionPolicy) -> None:
    context.client.answer_permissions(policy)
    turn, path = await asking_turn(context)
    if not await context.soon(lambda: turn.is_over):
        context.traffic.set_racing(cancel(context, turn), True)  # it may wait for an answer that it understands
    await context.finish(turn, may_fail=True)
    request = turn.permissions[0]
    if request.response:
        has_run = await context.sandbox.read_bytes(path) is not None
        detail = f"The tool ran although the answer to its permission request was {quote(request.response.result)}."
        context.judge("permission.unknown-outcome", not has_run, detail, request, request.response)
