"""Passes the host's user messages into a running prompt, by the extension `_session/steering`."""

import asyncio
from typing import Any

from harness._util.json_values import as_object
from harness.adapters.acp.bridge.launch import LaunchConfig
from harness.adapters.acp.bridge.session import STEERING_METHOD, AgentSession
from harness.bridge.server import Turn
from harness.errors import CapabilityUnsupportedError, HarnessError

ANSWER_SECONDS = 3  # for the answer to a message that was under way when the prompt ended
RETRY_SECONDS = 0.1


class Steering:
    """Sends a turn's messages, one at a time, until the prompt has its `reply`. Each is taken or refused."""

    def __init__(self, session: AgentSession, turn: Turn, reply: asyncio.Future[Any], launch: LaunchConfig) -> None:
        self._session = session
        self._turn = turn
        self._reply = reply
        self._launch = launch
        self._sending = asyncio.Lock()
        self._task = asyncio.create_task(self._send_all())

    async def finish(self) -> None:
        """Wait for the answer to a message that is under way, so that one which the agent took is not refused."""
        if self._sending.locked():
            await asyncio.wait([self._task], timeout=ANSWER_SECONDS)

    def close(self) -> None:
        """Send no more. The end of the turn refuses the messages that are left."""
        self._task.cancel()

    async def _send_all(self) -> None:
        if not (self._session.can_be_steered or self._turn.knows_extensions):
            return  # upstream's host expects the refusal at the end of the turn (BR-59)
        while not self._reply.done():
            message_id, text = await self._turn.user_messages.next()
            async with self._sending:
                self._turn.user_messages.answer(message_id, await self._send(text))

    async def _send(self, text: str) -> str | HarnessError | None:
        """Return why the message was refused, or None if it was taken."""
        if not self._session.can_be_steered:
            return CapabilityUnsupportedError(f"The agent cannot be steered: it does not advertise {STEERING_METHOD}")
        while not (self._reply.done() or self._turn.aborted):
            try:
                outcome = as_object(await self._session.steer(text)).get("outcome")
            except HarnessError as error:
                return str(self._launch.without_secrets(str(error)))
            if outcome == "injected":
                return None
            if outcome == "startedNewTurn":  # which nobody would see, or be asked about
                self._session.cancel()
                break
            if outcome != "promptRequired":
                return f"The agent answered {STEERING_METHOD} with the outcome {outcome!r}"
            # The agent has no turn: it has just ended ours, or not yet begun it.
            await asyncio.wait([self._reply], timeout=RETRY_SECONDS)
        return "The turn ended before the message was taken"
