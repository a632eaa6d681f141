"""The ACP client: it keeps one conversation going across turns, and across agent processes where it can."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from harness._util.json_values import JsonObject, as_object, present
from harness.adapters.acp.bridge import session
from harness.adapters.acp.bridge.agent_process import AgentProcess
from harness.adapters.acp.bridge.call_ids import CallIds
from harness.adapters.acp.bridge.correlation import Invocation
from harness.adapters.acp.bridge.failures import grace_after_abort, stage
from harness.adapters.acp.bridge.guidance import Guidance
from harness.adapters.acp.bridge.history import History, HistoryReplay
from harness.adapters.acp.bridge.launch import LaunchConfig
from harness.adapters.acp.bridge.mcp.relay import Relay
from harness.adapters.acp.bridge.mcp.server import McpServer
from harness.adapters.acp.bridge.permissions import CANCELLED, mode_request
from harness.adapters.acp.bridge.prompt import Prompt
from harness.adapters.acp.bridge.translator import CHUNK_BLOCKS, TOOL_UPDATES, USER_CHUNK, finish_frame
from harness.bridge.server import Driver, Turn
from harness.errors import BridgeError, CapabilityUnsupportedError, HarnessError, ProtocolError, TurnError
from harness.protocol.frames import Frame
from harness.protocol.jsonrpc import INTERNAL_ERROR, RpcError, method_not_found

CANCEL_SECONDS = 8
CATALOG_SECONDS = 10
RELAY_SECONDS = 3  # for an agent to replace an MCP server that has died

_FIXED_SETTINGS = ("instructionMapping", "permissionMode", "permissionModeMapping", "mcpServers")
_CONTENT_UPDATES = (*CHUNK_BLOCKS, *TOOL_UPDATES, USER_CHUNK)


class AcpDriver(Driver):
    _turn: Turn

    def __init__(self, launch: LaunchConfig) -> None:
        self._launch = launch
        self._question_method = launch.configuration.get("askUserQuestionsRequestMethod")
        self._mcp = McpServer(self._invoke)
        self._relay = Relay(self._mcp, lambda: asyncio.get_running_loop().call_later(RELAY_SECONDS, self._mind_relay))
        self._agent: AgentProcess | None = None
        self._about: JsonObject = {}
        self._session_id: str | None = None
        self._session_is_empty = False
        self._opened_by = "new"
        self._summary: JsonObject = {}
        self._settings: list[Any] = []
        self._failure: Exception | None = None
        self._prompt: Prompt | None = None
        self._prompted = False  # by this process of the agent
        self._tools_ignored = False
        self._guidance = Guidance()
        self._approval_numbers = count(1)
        self._call_ids = CallIds()
        self._history = History(Path(launch.state_dir, "history.ndjson"))
        self._replay: HistoryReplay | None = None  # from the restoring of a session to the end of its next turn
        self._between_turns: deque[JsonObject] = deque(maxlen=256)

    async def run_turn(self, start: Frame, turn: Turn) -> None:
        self._turn = turn
        blocks = self._guidance.take_from(start["prompt"])
        with suppress(TimeoutError):
            async with grace_after_abort(turn, 0):
                await self._prepare(start, turn)
        if turn.aborted:
            turn.emit(finish_frame("other", "cancelled"))
        elif not turn.ended:
            await self._run_prompt(start, turn, blocks)

    async def save(self) -> JsonObject:
        return present(sessionId=self._session_id)

    async def close(self, discard: bool) -> None:
        self._launch.discard_early()
        self._relay.close()
        if self._agent:
            await self._agent.end()

    # What the agent may ask of its client.

    def request(self, method: str, params: Any) -> Any:
        if prompt := self._running:
            self._show_held(prompt)
        if method == "session/request_permission":
            ours = as_object(params).get("sessionId") == self._session_id
            return prompt.permission(params) if prompt and ours else CANCELLED
        return (
            prompt.question(method, params) if prompt and method == self._question_method else method_not_found(method)
        )

    def notification(self, method: str, params: Any) -> None:
        if type(params) is not dict:
            return
        if method == "session/update":
            update = params.get("update")
            if (prompt := self._prompt) and not prompt.reply.done():
                if params.get("sessionId") != self._session_id:
                    prompt.translator.raw(update, otherSession=True)
                elif self._replay:
                    self._show(prompt, self._replay.sift(update))
                else:
                    self._history.note(update)
                    prompt.translator.update(update)
            elif self._replay and self._replay.takes(update):
                return
            elif as_object(update).get("sessionUpdate") not in _CONTENT_UPDATES:
                self._between_turns.append(params)
        elif method == "$/cancel_request" and self._agent:
            self._agent.peer.cancel_serving(params.get("requestId"))

    def drain(self) -> Awaitable[None]:
        if self._prompt:
            self._prompt.watch_held_calls()
        return self._turn.drain()

    def warn(self, message: str) -> None:
        self._turn.warn(message)

    def stderr(self, line: str) -> None:
        self._turn.debug("warn", "acp.agent.stderr", line)

    @property
    def _running(self) -> Prompt | None:
        return self._prompt if self._prompt and not self._prompt.reply.done() else None

    def _invoke(self, invocation: Invocation) -> Awaitable[Frame]:
        if not (prompt := self._running):
            raise RpcError(INTERNAL_ERROR, "Host tools can be called only during a turn")
        self._show_held(prompt)
        return prompt.invoke(invocation)

    def _show(self, prompt: Prompt, updates: list[Any]) -> None:
        for update in updates:
            self._history.note(update)
            prompt.translator.update(update)

    def _show_held(self, prompt: Prompt) -> None:
        """Text that began like an old message is new after all, once the turn has gone on."""
        if self._replay:
            self._show(prompt, self._replay.release())

    def _mind_relay(self) -> None:
        """An agent that has lost the host's tools may wait for them for ever. A new process gets them back."""
        if self._relay.lost and self._mcp.has_tools and self._agent and self._agent.alive:
            reason = "the MCP server that gave the agent the host's tools has died"
            if self._agent.restorable:
                self._agent.kill(reason)
            else:
                self._turn.warn(f"Host tools are out of reach: {reason}, and the agent cannot be restarted")

    # Before the prompt.

    async def _prepare(self, start: Frame, turn: Turn) -> None:
        if self._failure:
            raise self._failure
        recovery = as_object(start.get("recoveryMode"))
        with stage(self._launch, "session initialization"):
            changed = self._mcp.offer(start.get("tools") or [])
            settings = [start.get(name) for name in _FIXED_SETTINGS]
            if self._agent and settings != self._settings:
                raise BridgeError(f"these cannot change once the session has started: {', '.join(_FIXED_SETTINGS)}")
            self._settings = settings
            self._mind_relay()
            # A dead agent that cannot be restored is kept, to fail each prompt with the cause of its death.
            if not self._agent or (not self._agent.alive and self._agent.restorable):
                # Agents need not save a session that has had no prompt.
                self._session_id = recovery.get("acpSessionId", None if self._session_is_empty else self._session_id)
                self._session_is_empty = self._session_id is None
                await self._start_agent(start, rerun=recovery.get("type") == "lossy-rerun")
        assert self._agent
        self._announce(turn, recovery)
        if turn.ended:
            return
        if (model := start.get("model")) and (mapping := start.get("modelMapping")):
            with stage(self._launch, "model selection"):
                if mapping["type"] == "session-model":
                    await self._ask("session/set_model", {mapping["path"]: model})
                else:
                    await self._ask("session/set_config_option", {"configId": mapping["path"], "value": model})
        if self._replay:
            await self._replay.wait()
        # Some agents connect to MCP servers only once they have a prompt.
        is_connected = (self._prompted or self._mcp.ever_listed) and self._mcp.lists_unprompted
        if is_connected and (start.get("tools") or (changed and self._mcp.ever_listed)):
            await self._await_listing()

    def _announce(self, turn: Turn, recovery: JsonObject) -> None:
        """Say which session this is, and how it was recovered. A cold restore has no more to do."""
        if recovery.get("type") == "lossy-rerun":
            marker = {"type": "acp-recovery", "mode": "lossy-rerun", "reason": recovery.get("reason")}
            turn.emit({"type": "raw", "rawValue": marker})
            turn.warn(warning := "The lost turn is being run again, so its work may be repeated")
            turn.debug("warn", "acp.recovery", warning, marker)
        turn.emit({"type": "bridge-thread", "threadId": self._session_id})
        turn.debug("info", "acp.protocol", "ACP session initialized.", self._summary)
        if recovery.get("type") == "cold-restore":
            marker = {"type": "acp-session-restored", "method": self._opened_by}
            turn.emit({"type": "raw", "rawValue": marker})
            turn.debug("info", "acp.lifecycle", "The session was restored in a new process", marker)
            turn.emit(finish_frame("stop", "acp-session-restored"))

    async def _start_agent(self, start: Frame, *, rerun: bool) -> None:
        self._agent, self._prompted, self._tools_ignored = None, False, False
        self._mcp.reset()
        self._guidance.due = True
        self._agent = agent = AgentProcess(self._launch.spawn(start), self, self._launch.without_secrets)
        try:
            async with self._patience("session start"):
                self._about = await session.initialize(agent.peer, self._launch, start)
                opened = await self._open_session(agent, start, rerun)
            if start.get("permissionModeMapping"):
                try:
                    with stage(self._launch, "session initialization"):
                        await self._ask(*mode_request(start, opened))
                except HarnessError as error:
                    self._failure = error if agent.alive else None
                    raise
        except BaseException:
            self._agent = None
            agent.kill("the session did not start")
            raise
        self._summary = session.summary(self._about, self._session_id)

    async def _open_session(self, agent: AgentProcess, start: Frame, rerun: bool) -> JsonObject:
        method = session.opening_method(self._about, self._session_id, rerun=rerun)
        host_tools = await self._relay.entry(self._launch.configuration.get("hostToolMcpTransport", "stdio"))
        servers = session.mcp_servers(self._about, start.get("mcpServers") or {}, host_tools)
        meta = self._launch.session_meta(start)
        params = present(sessionId=self._session_id, cwd=self._launch.work_dir, mcpServers=servers, _meta=meta)
        reply = agent.peer.request(f"session/{method}", params)
        self._replay = None if method == "new" else HistoryReplay(self._history.read(), reply, is_due=method == "load")
        with session.naming_logins(self._about):
            opened = as_object(await reply)
        self._opened_by = method
        if method != "new":
            self._between_turns.clear()
        elif type(opened.get("sessionId")) is str:
            self._session_id = opened["sessionId"]
            self._history.clear()
        else:
            raise ProtocolError("the agent's answer to session/new has no sessionId")
        return opened

    async def _ask(self, method: str, params: JsonObject) -> None:
        assert self._agent
        async with self._patience(method):
            await self._agent.peer.request(method, {"sessionId": self._session_id} | params)

    @asynccontextmanager
    async def _patience(self, subject: str) -> AsyncIterator[None]:
        assert self._agent
        try:
            async with asyncio.timeout(seconds := self._launch.startup_seconds):
                yield
        except TimeoutError:
            self._agent.kill(reason := f"the agent gave no answer to {subject} within {seconds:g} s")
            raise BridgeError(self._agent.explain(reason)) from None

    async def _await_listing(self) -> None:
        assert self._agent
        if self._mcp.listed.is_set() or not self._agent.alive:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self._tools_ignored else CATALOG_SECONDS):
                await self._mcp.listed.wait()
                return
        self._tools_ignored = True
        raise CapabilityUnsupportedError(session.ignored_tools(self._about, CATALOG_SECONDS))

    # The prompt.

    async def _run_prompt(self, start: Frame, turn: Turn, blocks: list[JsonObject]) -> None:
        assert self._agent and self._session_id is not None
        agent = self._agent
        prompt = Prompt(
            start,
            turn,
            takes_questions=self._question_method is not None,
            ids=self._call_ids,
            numbers=self._approval_numbers,
        )
        turn.emit({"type": "stream-start"})
        blocks = self._guidance.put_before(blocks)
        self._history.begin_turn(words := "".join(block.get("text", "") for block in blocks))
        if self._replay:
            self._replay.prompt = words
        prompt.send(agent.peer, self._session_id, blocks)
        self._prompt, self._prompted, self._session_is_empty = prompt, True, False
        agent.restorable = session.restoration_method(self._about) is not None
        while self._between_turns:
            if (params := self._between_turns.popleft()).get("sessionId") == self._session_id:
                prompt.translator.update(params.get("update"))
        try:
            with stage(self._launch, "prompt update stream"):
                await self._await_reply(agent, prompt, turn, needs_listing=bool(start.get("tools")))
                self._show_held(prompt)
                await prompt.finish()
        except HarnessError:
            self._show_held(prompt)
            await prompt.wind_up()
            raise
        finally:
            self._prompt = self._replay = None
            self._call_ids.end_turn()
            self._history.end_turn()

    async def _await_reply(self, agent: AgentProcess, prompt: Prompt, turn: Turn, *, needs_listing: bool) -> None:
        try:
            async with grace_after_abort(turn, CANCEL_SECONDS):
                if needs_listing and not self._mcp.listed.is_set():
                    await self._await_lazy_listing(prompt, turn)
                await prompt.reply
        except TimeoutError:
            agent.kill(reason := f"the agent was killed, as it still worked {CANCEL_SECONDS} s after session/cancel")
            raise TurnError(f"ACP session cancellation failed: {agent.explain(reason)}") from None

    async def _await_lazy_listing(self, prompt: Prompt, turn: Turn) -> None:
        """Wait beside the prompt. Its failure or an abort ends the wait, and a missing list ends the prompt."""
        listing = asyncio.create_task(self._await_listing())
        turn.on_abort(listing.cancel)
        prompt.reply.add_done_callback(lambda reply: (reply.cancelled() or reply.exception()) and listing.cancel())
        await asyncio.wait([listing])
        if not listing.cancelled() and (error := listing.exception()):
            await prompt.wind_up()
            turn.fail(error)
