"""The values of `tool_approval`: fixed verdicts, and functions that give one for each call."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

from pydantic import model_validator

from harness._util.models import Settings, validating
from harness._util.user_functions import call_back
from harness.agent.parts import ToolCallPart

logger = logging.getLogger("harness.agent")


class ToolApproval(Settings):
    """What happens when the model calls a tool. A bare string stands for `type`.

    Attributes:
        type: `user-approval` pauses the turn, `denied` refuses the call, and `approved` runs it. `not-applicable`
            runs a host tool, and leaves a built-in to `permission_mode`.
        reason: What the model is told of a denial.
    """

    type: Literal["not-applicable", "approved", "user-approval", "denied"]
    reason: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_status(cls, data: Any) -> Any:
        return {"type": data} if isinstance(data, str) else data


ApprovalLike = str | Mapping[str, str] | ToolApproval
ApprovalFunction = Callable[[ToolCallPart], ApprovalLike | Awaitable[ApprovalLike]]


def split_approvals(given: Any) -> tuple[Any, dict[str, ApprovalFunction]]:
    """Split a `tool_approval` setting into the rest, which is yet to be validated, and its functions."""
    if not isinstance(given, Mapping):
        return given or {}, {}
    functions = {name: value for name, value in given.items() if callable(value)}
    return {name: value for name, value in given.items() if name not in functions}, functions


async def ask_function(function: ApprovalFunction, call: ToolCallPart) -> ToolApproval:
    """Return a function's verdict on a call. If it raises or returns something else, that is logged and denies."""
    name = call.tool_name
    try:
        returned = await call_back(function, call)
        with validating("What it returned"):
            return ToolApproval.model_validate(returned)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        logger.warning("The approval function for %r failed, so the call is denied", name, exc_info=True)
        return ToolApproval(type="denied", reason="The call could not be checked for approval.")
