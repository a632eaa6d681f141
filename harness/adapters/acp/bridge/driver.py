"""The ACP client: it keeps one conversation going across turns, and across agent processes where it can."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typing_extensions import override

from harness._util.json_values import JsonObject, as_object, present
from harness.adapters.acp.bridge.agent_process import AgentProcess
from harness.adapters.acp.bridge.call_ids import CallIds
from harness.adapters.acp.bridge.compaction import AgentCommands, CompactionOutcome
from harness.adapters.acp.bridge.content import prompt_blocks
from harness.adapters.acp.bridge.correlation import Invocation
from harness.adapters.acp.bridge.driver_state import TRANSITIONS, DriverEvent, DriverState
from harness.adapters.acp.bridge.failures import explaining_errors, timeout_after_abort
from harness.adapters.acp.bridge.guidance import Guidance
from harness.adapters.acp.bridge.history import History
from harness.adapters.acp.bridge.launch import LaunchConfig
from harness.adapters.acp.bridge.mcp.relay import Relay
from harness.adapters.acp.bridge.mcp.server import McpServer
from harness.adapters.acp.bridge.permissions import CANCELLED
from harness.adapters.acp.bridge.prompt import Prompt
from harness.adapters.acp.bridge.session import AgentSession
from harness.adapters.acp.bridge.steering import Steering
from harness.adapters.acp.bridge.translator import finish_frame
from harness.adapters.acp.bridge.update_router import UpdateRouter
from harness.bridge.server import Driver, Turn
from harness.errors import BridgeError, CapabilityUnsupportedError, HarnessError, TurnError
from harness.protocol.jsonrpc import INTERNAL_ERROR, RpcError, method_not_found

if TYPE_CHECKING:
    from harness.adapters.acp.bridge.frames import AcpStart, RecoveryMode
    from harness.protocol.frames import ToolResultCommand

CANCEL_SECONDS = 8  # for an agent to end its prompt after session/cancel
LISTING_SECONDS = 10  # for an agent to list the host's tools
RELAY_SECONDS = 3  # for an agent to replace an MCP server that has died

_FIXED_SETTINGS = ("instructionMapping", "permissionMode", "permissionModeMapping", "mcpServers")


class AcpDriver(Driver):
    """Runs each turn as one `session/prompt`, and answers what the agent asks. driver_state.py has its states."""

    extensions = ("attachments", "steering", "compaction", "askAbout")

    # Each of these is set on the way into the states that use it.
    _turn: Turn
    _agent: AgentProcess
    _session: AgentSession
    _commands: AgentCommands
    _prompt: Prompt
    _failure: BaseException

    def __init__(self, launch: LaunchConfig) -> None:
        self._launch = launch
        self._state = DriverState.NO_AGENT
        self._session_id: str | None = None
        # The session that a new agent process must bring back. Agents need not save one that has had no prompt.
        self._id_to_restore: str | None = None
        self._fixed_settings: list[object] = []
        self._asked_about: list[str] = []  # the tools that the agent was told to ask about as it started
        self._tools_changed = False
        self._compaction: CompactionOutcome | None = None
        self._mcp = McpServer(self._call_host_tool)
        self._relay = Relay(self._mcp, on_lost=self._check_relay_later)
        self._updates = UpdateRouter(History(Path(launch.state_dir, "history.ndjson")))
        self._guidance = Guidance()
        self._approval_numbers = count(1)
        self._call_ids = CallIds()

    @override
    async def run_turn(self, start: AcpStart, turn: Turn) -> None:
        self._turn = turn
        attachments = start.get("attachments") or ()
        texts = self._guidance.take_from(start["prompt"], has_attachments=bool(attachments))
        with suppress(TimeoutError):
            async with timeout_after_abort(turn, 0):
                await self._have_agent(start)
                # What is refused is refused first, or the host would save a session that the agent never stores.
                if "compact" in start:
                    blocks = await self._compact_blocks(start)
                else:
                    blocks = prompt_blocks(texts, attachments, self._session.prompt_capabilities)
                if not turn.ended:
                    await self._prepare(start, turn)
        if turn.aborted:
            turn.emit(finish_frame("other", "cancelled"))
        elif "compact" in start and not turn.ended:
            await self._run_compaction(start, turn, blocks)
        elif not turn.ended:
            await self._run_prompt(start, turn, blocks)

    @override
    async def save(self) -> JsonObject:
        return present(sessionId=self._session_id)

    @override
    async def close(self, discard: bool) -> None:
        self._launch.discard_early()
        self._relay.close()
        if self._has_agent:
            await self._agent.end()

    # What `AgentProcess` calls.

    def request(self, method: str, params: Any) -> Any:
        """Answer one of the agent's requests, now or with an awaitable. Raises `RpcError` for an unknown method."""
        is_prompting = self._awaits_reply
        if is_prompting:
            self._updates.release_held()
        if method == "session/request_permission":
            if is_prompting and as_object(params).get("sessionId") == self._session_id:
                return self._prompt.permission(params)
            return CANCELLED
        if is_prompting and method == self._launch.question_method:
            return self._prompt.question(method, params)
        return method_not_found(method)

    def notification(self, method: str, params: Any) -> None:
        """Act on one of the agent's notifications. An unknown or malformed one is ignored."""
        if type(params) is not dict:
            return
        if method == "session/update":
            self._receive_update(params)
        elif method == "$/cancel_request":
            self._agent.cancel_serving(params.get("requestId"))

    def _receive_update(self, params: JsonObject) -> None:
        update = as_object(params.get("update"))
        lists_commands = update.get("sessionUpdate") == "available_commands_update"
        if lists_commands and self._session_id in (None, params.get("sessionId")):
            self._commands.note(update)
        if self._compaction:
            self._compaction.note(update)
        else:
            self._updates.receive(params)

    def drain(self) -> Awaitable[None]:
        """Finish a batch of the agent's output. The next is read once the host has caught up."""
        if self._state is DriverState.PROMPTING:
            self._prompt.check_running_calls()
            self._prompt.watch_held_calls()
        return self._turn.drain()

    def warn(self, message: str) -> None:
        """Have the host log a warning."""
        self._turn.warn(message)

    def stderr(self, line: str) -> None:
        """Pass a line of the agent's stderr on as a diagnostic."""
        self._turn.debug("warn", "acp.agent.stderr", line)

    # The state.

    def _advance(self, event: DriverEvent) -> None:
        self._state = TRANSITIONS.next_state(self._state, event)

    @property
    def _has_agent(self) -> bool:
        """Whether `_agent` is the current process. It may have died since it was started."""
        return self._state not in (DriverState.NO_AGENT, DriverState.FAILED)

    @property
    def _awaits_reply(self) -> bool:
        return self._state is DriverState.PROMPTING and not self._prompt.is_answered

    # Host tools.

    def _call_host_tool(self, invocation: Invocation) -> Awaitable[ToolResultCommand]:
        if not self._awaits_reply:
            raise RpcError(INTERNAL_ERROR, "Host tools can be called only during a turn")
        self._updates.release_held()
        return self._prompt.call_host_tool(invocation)

    def _check_relay_later(self) -> None:
        asyncio.get_running_loop().call_later(RELAY_SECONDS, self._check_relay)

    def _check_relay(self) -> None:
        """An agent that has lost the host's tools may wait for them for ever. A new process gets them back."""
        if self._relay.lost and self._mcp.has_tools and self._has_agent and self._agent.alive:
            reason = "the MCP server that gave the agent the host's tools has died"
            if self._agent.restorable:
                self._agent.kill(reason)
            else:
                self._turn.warn(f"Host tools are out of reach: {reason}, and the agent cannot be restarted")

    async def _await_listing(self) -> None:
        """Wait until the agent knows the current host tools. Raises `CapabilityUnsupportedError` if it never asks."""
        if self._agent.alive and not await self._mcp.wait_until_listed(LISTING_SECONDS):
            raise CapabilityUnsupportedError(self._session.explain_unlisted_tools(LISTING_SECONDS))

    # Before the prompt.

    async def _have_agent(self, start: AcpStart) -> None:
        if self._state is DriverState.FAILED:
            raise self._failure
        with explaining_errors(self._launch, "session initialization"):
            self._tools_changed = self._mcp.offer(start.get("tools") or [])
            self._keep_fixed_settings(start)
            self._check_relay()
            self._keep_asking(start)
            # A dead agent that cannot be restored is kept, to fail each prompt with the cause of its death.
            if not self._has_agent or (not self._agent.alive and self._agent.restorable):
                await self._start_agent(start)

    async def _prepare(self, start: AcpStart, turn: Turn) -> None:
        self._announce_session(turn, start.get("recoveryMode"))
        if turn.ended:
            return
        if start.get("model") and start.get("modelMapping"):
            with explaining_errors(self._launch, "model selection"):
                await self._session.set_model(start["model"], start["modelMapping"])
        await self._updates.wait_for_replay()
        needs_listing = start.get("tools") or (self._tools_changed and self._mcp.ever_listed)
        # Some agents connect to MCP servers only once they have a prompt.
        is_connected = self._state is DriverState.IDLE or self._mcp.ever_listed
        if needs_listing and is_connected and self._mcp.lists_unprompted:
            await self._await_listing()

    def _keep_fixed_settings(self, start: AcpStart) -> None:
        settings = [start.get(name) for name in _FIXED_SETTINGS]
        if self._has_agent and settings != self._fixed_settings:
            raise BridgeError(f"these cannot change once the session has started: {', '.join(_FIXED_SETTINGS)}")
        self._fixed_settings = settings

    def _keep_asking(self, start: AcpStart) -> None:
        """An agent learns as it starts what to ask about, so a host with other approval functions needs a new one."""
        wanted = sorted(start.get("askAbout", ())) if start.get("askMapping") else []
        if self._has_agent and wanted != self._asked_about:
            if not self._agent.restorable:
                raise CapabilityUnsupportedError("The agent cannot be restarted to ask about other built-in tools")
            self._agent.kill("it must ask about other tools")
        self._asked_about = wanted

    async def _start_agent(self, start: AcpStart) -> None:
        if recovery := start.get("recoveryMode"):
            self._id_to_restore = recovery.get("acpSessionId", self._id_to_restore)
        self._session_id = self._id_to_restore
        self._mcp.reset()
        self._guidance.send_again()
        self._agent = AgentProcess(self._launch.spawn(start), self, self._launch.without_secrets)
        self._session = AgentSession(self._agent, self._launch)
        self._commands = AgentCommands()
        self._advance(DriverEvent.AGENT_SPAWNED)
        try:
            async with self._agent.deadline("session start", self._launch.startup_seconds):
                await self._session.initialize(start)
                host_tools = await self._relay.entry(self._launch.host_tool_transport)
                self._session_id = await self._session.open(start, self._id_to_restore, host_tools, self._updates)
            self._advance(DriverEvent.SESSION_OPENED)
            self._commands.note_opened()
            with explaining_errors(self._launch, "session initialization"):
                await self._session.set_permission_mode(start)
            self._advance(DriverEvent.MODE_SET)
        except BaseException as error:
            if self._state is DriverState.SETTING_MODE and isinstance(error, HarnessError) and self._agent.alive:
                self._failure = error
                self._advance(DriverEvent.MODE_REFUSED)
            else:
                self._advance(DriverEvent.START_FAILED)
            self._agent.kill("the session did not start")
            raise

    def _announce_session(self, turn: Turn, recovery: RecoveryMode | None) -> None:
        """Say which session this is, and how it was recovered. A cold restore has no more to do, and ends here."""
        assert self._session_id is not None
        if recovery and recovery.get("type") == "lossy-rerun":
            marker = {"type": "acp-recovery", "mode": "lossy-rerun", "reason": recovery.get("reason")}
            warning = "The lost turn is being run again, so its work may be repeated"
            turn.emit({"type": "raw", "rawValue": marker})
            turn.warn(warning)
            turn.debug("warn", "acp.recovery", warning, marker)
        turn.emit({"type": "bridge-thread", "threadId": self._session_id})
        turn.debug("info", "acp.protocol", "ACP session initialized.", self._session.summary)
        if recovery and recovery.get("type") == "cold-restore":
            marker = {"type": "acp-session-restored", "method": self._session.opened_by}
            turn.emit({"type": "raw", "rawValue": marker})
            turn.debug("info", "acp.lifecycle", "The session was restored in a new process", marker)
            turn.emit(finish_frame("stop", "acp-session-restored"))

    # Compaction.

    async def _compact_blocks(self, start: AcpStart) -> list[JsonObject]:
        """The prompt of a compaction. With no conversation there is nothing to do, and the turn ends here."""
        try:
            text = await self._commands.compact_prompt(start["compact"].get("instructions"))
        finally:
            if self._id_to_restore is None:  # the first prompt brings settings that an agent reads as it starts
                self._agent.kill("it was started only to list its commands")
        if self._id_to_restore is None:
            self._turn.emit(finish_frame("stop", "acp-nothing-to-compact"))
        return [{"type": "text", "text": text}]

    async def _run_compaction(self, start: AcpStart, turn: Turn, blocks: list[JsonObject]) -> None:
        """To `request` this is no prompt, so the agent gets no permission and no host tool."""
        outcome = self._compaction = CompactionOutcome()
        reply = self._session.prompt(start, blocks)
        turn.on_abort(lambda: self._cancel_prompt(reply))
        try:
            with explaining_errors(self._launch, "compaction"):
                await self._await_reply(reply, turn, needs_listing=False)
                outcome.check(reply.result())
        finally:
            self._compaction = None
        self._guidance.send_again()  # the summary may have taken its place
        turn.emit(finish_frame("stop", "acp-compacted"))

    # The prompt.

    async def _run_prompt(self, start: AcpStart, turn: Turn, blocks: list[JsonObject]) -> None:
        turn.emit({"type": "stream-start"})
        blocks = self._guidance.put_before(blocks)
        text = "".join(block.get("text", "") for block in blocks)
        reply = self._session.prompt(start, blocks)
        turn.on_abort(lambda: self._cancel_prompt(reply))
        self._prompt = Prompt(
            start,
            turn,
            reply,
            takes_questions=self._launch.question_method is not None,
            ids=self._call_ids,
            approval_numbers=self._approval_numbers,
            work_dir=self._launch.work_dir,
        )
        self._id_to_restore = self._session_id
        self._advance(DriverEvent.PROMPT_SENT)
        steering = Steering(self._session, turn, reply, self._launch)
        try:
            self._updates.begin_turn(text, self._prompt.translator, reply)
            with explaining_errors(self._launch, "prompt update stream"):
                await self._await_reply(reply, turn, needs_listing=bool(start.get("tools")))
                self._updates.release_held()
                await steering.finish()
                await self._prompt.finish()
        except HarnessError:
            self._updates.release_held()
            await self._prompt.close()
            raise
        finally:
            steering.close()
            self._advance(DriverEvent.PROMPT_ENDED)
            self._call_ids.end_turn()
            self._updates.end_turn()

    def _cancel_prompt(self, reply: asyncio.Future[Any]) -> None:
        if not reply.done():
            self._session.cancel()

    async def _await_reply(self, reply: asyncio.Future[Any], turn: Turn, *, needs_listing: bool) -> None:
        try:
            async with timeout_after_abort(turn, CANCEL_SECONDS):
                if needs_listing and not self._mcp.is_listed:
                    await self._await_listing_during_prompt(reply, turn)
                await reply
        except TimeoutError:
            reason = f"the agent was killed, as it still worked {CANCEL_SECONDS} s after session/cancel"
            self._agent.kill(reason)
            raise TurnError(f"ACP session cancellation failed: {self._agent.explain(reason)}") from None

    async def _await_listing_during_prompt(self, reply: asyncio.Future[Any], turn: Turn) -> None:
        """An abort or a failed prompt ends the wait. If the agent never lists the tools, the turn fails."""
        listing = asyncio.create_task(self._await_listing())

        def stop_if_failed(reply: asyncio.Future[Any]) -> None:
            if reply.cancelled() or reply.exception():
                listing.cancel()

        turn.on_abort(listing.cancel)
        reply.add_done_callback(stop_if_failed)
        await asyncio.wait([listing])
        if listing.cancelled():
            return
        if error := listing.exception():
            await self._prompt.close()
            turn.fail(error)
