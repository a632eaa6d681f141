"""The runtime of every adapter that has a bridge. An adapter says how to launch it and what `start` holds."""

import logging
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, TypeVar, cast

from pydantic import Field

from harness._util.models import WireModel, validating
from harness._util.redaction import Secrets
from harness.adapter import LifecycleData, Runtime, StartOptions, TurnOptions
from harness.bridge.host.dial import TAKEN_OVER
from harness.bridge.host.guards import Guards
from harness.bridge.host.launcher import BridgeLauncher, Coordinates, LiveBridge
from harness.bridge.host.settings import BridgeSettings
from harness.errors import BridgeError, HarnessError, SandboxError, SessionStateError, TurnLostError
from harness.protocol.events import BridgeThread, DebugEvent, Error, Event, Extension, Finish, SandboxLog, StreamStart
from harness.protocol.frames import Frame, SharedStart
from harness.sandbox.mcp_credentials import AdmittedServers, Placeholders, Servers, admit_mcp_servers

ABORT_SECONDS = 15
STOP_SECONDS = 12
DESTROY_SECONDS = 5
# Where the bridge and its agent speak of themselves, and may quote their settings.
_QUOTING_FIELDS: dict[type[Event], tuple[str, ...]] = {
    Error: ("error",),
    StreamStart: ("warnings",),
    SandboxLog: ("line",),
    DebugEvent: ("message", "attrs", "error"),
}

E = TypeVar("E", bound=Event)

logger = logging.getLogger("harness.bridge")


class _SavedData(WireModel):
    bridge: Coordinates | None = None
    stopped_at_event_id: int = 0
    conversation: str | None = None
    """Tells this session from a later one that takes its id in the same sandbox."""
    mcp_placeholders: Placeholders | None = Field(default=None, repr=False)


class BridgeRuntime(Runtime):
    def __init__(self, harness_id: str, settings: BridgeSettings, options: StartOptions, state_dir: str) -> None:
        self.harness_id = harness_id
        self.options = replace(options, report=lambda event: options.report(self._without_secrets(event)))
        self.secrets = Secrets({"headers": options.headers})
        """What errors and diagnostics must not show. An adapter adds its credentials and settings."""
        self.recovery: str | None = None
        """How a saved turn was taken up: `attach`, `disk-replay` or `lossy-rerun`."""
        self._site = BridgeLauncher(harness_id, settings, self.options, state_dir, self.secrets)
        self._bridge: LiveBridge | None = None
        self._has_history = options.saved is not None
        # The cursor from before the first event that this object has been given of the current turn.
        self._floor = 0
        self._saved_bridge: Coordinates | None = None
        self._conversation: str | None = None
        self._mcp_placeholders: Placeholders | None = None
        self._term = self._site.term
        self._has_run_turn = self._passed_over = False

    # What an adapter supplies.

    @abstractmethod
    async def launch_settings(self, resuming: bool) -> tuple[Mapping[str, str], Mapping[str, str]]:
        """The flags and variables to add to the shared ones. `resuming`: this session has had a bridge before."""

    @abstractmethod
    async def start_frame(self, prompt: Sequence[str], options: TurnOptions) -> Mapping[str, Any]:
        """Usually `shared_start(options)` plus `prompt` and the adapter's own fields."""

    @abstractmethod
    def lifecycle_data(self) -> LifecycleData:
        """What to save, besides the bridge's coordinates."""

    async def admit_credentials(self) -> None:
        """Set the sandbox's header rules. Only its holder may, so it is called on opening or on taking over."""

    async def has_other_conversation(self) -> bool:
        """Whether the sandbox shows that the saved state is not from it. Asked of a state with no incarnation."""
        return False

    async def restore(self) -> None:
        """Bring the conversation into a new bridge process before its first prompt, perhaps with `run_silently`."""

    async def rerun_frame(self, options: TurnOptions) -> Mapping[str, Any]:
        """The `start` that runs a lost turn again in a new bridge process. It takes the place of `restore`."""
        raise TurnLostError(f"The {self.harness_id} adapter cannot run a lost turn again")

    def translate(self, events: list[Event]) -> list[Event]:
        """See a batch before the consumer does. `BridgeThread` and `Extension` events left in it are dropped."""
        return events

    # What an adapter may call.

    @property
    def thread_id(self) -> str | None:
        """The last `bridge-thread` that reached this object, even in a turn that nobody read."""
        return self._site.thread_id

    async def open(self) -> Self:
        """Launch a bridge, or find the saved one. `Adapter.start` returns this."""
        with validating(f"The saved {self.harness_id} state", SessionStateError):
            saved = _SavedData.model_validate(self.options.saved or {})
        self._floor = saved.bridge.last_seen_event_id if saved.bridge else saved.stopped_at_event_id
        if saved.bridge:
            was, now = saved.bridge.sandbox_id, self._site.sandbox_id
            if was and now and was != now:
                raise SessionStateError(f"The state belongs to sandbox {was!r}, not to sandbox {now!r}")
        self._conversation = saved.conversation
        self._mcp_placeholders = saved.mcp_placeholders
        if await self._is_from_elsewhere():
            raise SessionStateError(
                f"The conversation of session {self.options.session_id!r} is not in this sandbox. "
                "The session that the state came from was deleted, or ran in another."
            )
        self._saved_bridge = saved.bridge
        await self._attach()
        try:
            if self.options.continuing:
                await self._refuse_looser_turn()
            if self._site.is_holder or not self._has_history:  # a second handle changes nothing until it takes over
                await self._settle_in()
        except BaseException:
            if self._bridge:
                await (self._bridge.kill() if self.options.saved is None else self._bridge.release())
            raise
        return self

    def shared_start(self, options: TurnOptions) -> SharedStart:
        filtering, debug = self.options.builtin_filtering, self.options.debug
        fields = {
            "type": "start",
            "tools": [tool.to_wire() for tool in options.tools],
            "model": options.model,
            "permissionMode": self.options.permission_mode,
            "builtinToolFiltering": filtering and filtering.to_wire(),
            "responseFormat": options.response_format,
            "debug": debug and debug.to_wire(),
            "rawEvents": None if options.raw_events else False,
        }
        return cast(SharedStart, {name: value for name, value in fields.items() if value is not None})

    def admit_mcp_servers(self, servers: Servers) -> AdmittedServers:
        """Decide what enters the sandbox in place of the secret headers of `servers`. Call it in `admit_credentials`.

        The placeholders are saved with the session's state, as `mcpPlaceholders`, and used again when it resumes.
        """
        admitted = admit_mcp_servers(
            self.options.sandbox,
            servers,
            saved=self._mcp_placeholders,
            forward_credentials=self.options.forward_credentials,
        )
        self._mcp_placeholders = admitted.placeholders
        return admitted

    async def run_silently(self, start: Mapping[str, Any]) -> list[Event]:
        """Run a turn that no consumer sees, and return its events. Raises its error."""
        channel = self._live.channel
        channel.start(start)
        events: list[Event] = []
        while True:
            for event in await channel.receive():
                if isinstance(event, Error):
                    raise self._without_secrets(event).to_exception()
                events.append(event)
                if isinstance(event, Finish):
                    return events

    async def send_user_message(self, text: str) -> None:
        """What `steer` is, for an adapter whose bridge takes user messages."""
        await self._live.channel.steer(text)

    # The adapter contract.

    @property
    def taken_over(self) -> bool:
        return self._passed_over or (self._bridge is not None and self._bridge.taken_over)

    async def start_turn(self, prompt: Sequence[str], options: TurnOptions) -> None:
        async with self._as_holder():
            await self._leave_turn()
            bridge = await self._prepared()
            self._start(bridge, await self.start_frame(prompt, options))

    async def continue_turn(self, options: TurnOptions) -> None:
        async with self._as_holder():
            await self._recover_turn(options)

    async def receive(self) -> Sequence[Event]:
        while True:
            try:
                events = self.translate(await self._live.channel.receive())
            except BridgeError:
                await self._require_hold()  # the new holder may have replaced the bridge
                raise
            if not {BridgeThread, Extension, Error, StreamStart}.isdisjoint(map(type, events)):
                events = [self._without_secrets(event) for event in events if self._is_for_consumer(event)]
            if events:
                return events

    def submit_tool_result(
        self, tool_call_id: str, output: Any, *, is_error: bool = False, part: dict[str, Any] | None = None
    ) -> None:
        frame = {"type": "tool-result", "toolCallId": tool_call_id, "output": output, "isError": is_error or None}
        self._answer(frame | {"toolResult": part})

    def submit_approval(self, approval_id: str, approved: bool, reason: str | None = None) -> None:
        frame = {"type": "tool-approval-response", "approvalId": approval_id, "approved": approved, "reason": reason}
        self._answer(frame)

    def abort(self) -> None:
        if self._site.is_holder:
            self._join_running_turn()
        self._answer({"type": "abort"})

    async def detach(self, cursor: int | None = None) -> LifecycleData:
        data = self._data_to_save()
        if not (bridge := self._bridge):
            return data | {"stoppedAtEventId": self._floor}
        try:
            with suppress(BridgeError, SessionStateError):
                await bridge.channel.settle()
        finally:
            await bridge.release()
        bridge.coordinates.last_seen_event_id = bridge.channel.cursor if cursor is None else cursor or self._floor
        if cursor is None:
            bridge.coordinates.guards = None
        return data | {"bridge": bridge.coordinates.to_wire()}

    async def stop(self, cursor: int | None = None) -> LifecycleData:
        await self._end("stop", STOP_SECONDS)
        return self._data_to_save() | ({} if cursor is None else {"stoppedAtEventId": cursor or self._floor})

    async def destroy(self) -> None:
        await self._end("destroy", DESTROY_SECONDS)

    @property
    def _live(self) -> LiveBridge:
        if not self._bridge:
            raise BridgeError(f"The {self.harness_id} bridge is not running")
        return self._bridge

    @cached_property
    def _guards(self) -> Guards:
        return Guards(
            permission_mode=self.options.permission_mode, builtin_tool_filtering=self.options.builtin_filtering
        )

    def _data_to_save(self) -> LifecycleData:
        shared: LifecycleData = {}
        if self._conversation:
            shared["conversation"] = self._conversation
        if self._mcp_placeholders:
            shared["mcpPlaceholders"] = self._mcp_placeholders
        return shared | self.lifecycle_data()

    async def _is_from_elsewhere(self) -> bool:
        if self._conversation:
            return await self._site.conversation() not in (None, self._conversation)
        return self.options.origin_unknown and await self.has_other_conversation()

    async def _attach(self) -> None:
        if self._saved_bridge:
            self._bridge = await self._site.attach(self._saved_bridge)

    async def _settle_in(self) -> None:
        try:
            await self.admit_credentials()
            if self._has_history and not self._bridge and await self._site.running_bridges():
                self._passed_over = not self._site.term  # with terms, the sandbox's provider knows who holds it
            elif not self.options.continuing:
                await self._prepared()
        except (BridgeError, SandboxError, SessionStateError):
            # A handle that is overtaken while it opens is a second one from then on.
            if not await self._is_overtaken():
                raise

    @asynccontextmanager
    async def _as_holder(self) -> AsyncIterator[None]:
        """Around the start of a turn. Whatever fails because another handle has since taken over says so."""
        try:
            await self._catch_up()
            self._has_run_turn, self._passed_over = True, False
            yield
        except (BridgeError, SandboxError):
            await self._require_hold()
            raise

    async def _catch_up(self) -> None:
        """If the sandbox was taken over for this handle after `open`, what was found then is out of date."""
        if not self._has_run_turn and self._term != self._site.term:
            if bridge := self._bridge:
                self._bridge, self._saved_bridge = None, bridge.coordinates
                await bridge.release()
            await self.admit_credentials()
            await self._attach()
            self._term = self._site.term

    async def _is_overtaken(self) -> bool:
        return self.options.saved is not None and await self._site.was_taken_over()

    async def _require_hold(self) -> None:
        if await self._is_overtaken():
            raise SessionStateError(TAKEN_OVER)

    async def _recover_turn(self, options: TurnOptions) -> None:
        if self._bridge:
            hello = self._bridge.hello
            if (hello.last_seq or 0) > self._floor and await self._site.began_at() > self._floor + 1:
                self._passed_over = True
                raise SessionStateError("The state is out of date: its session has gone on to a later turn")
            if hello.state == "running" or (hello.last_seq or 0) > self._floor:
                self._take_up("attach")
                return
        elif (finish := await self._site.finished_at()) > self._floor:
            bridge = await self._launch(replay=True)
            if (bridge.hello.last_seq or 0) >= finish:
                self._take_up("disk-replay")
                return
        if not self.options.rerun:
            raise TurnLostError(
                f"The turn was lost with its {self.harness_id} bridge. The session goes on from its last saved state; "
                "to run the turn again, which may repeat its work, create the session with rerun=True"
            )
        frame = await self.rerun_frame(options)
        bridge = self._bridge or await self._launch()
        self._start(bridge, frame)
        bridge.coordinates.unrestored = None
        self.recovery = "lossy-rerun"

    async def _refuse_looser_turn(self) -> None:
        if (bridge := self._bridge) and bridge.hello.state == "running":
            with validating("The unfinished turn's settings", SessionStateError):
                guards = bridge.coordinates.guards or Guards.model_validate(await self._site.latest_start())
            guards.refuse_stricter(self._guards)

    def _start(self, bridge: LiveBridge, frame: Mapping[str, Any]) -> None:
        bridge.channel.start(frame)
        bridge.coordinates.guards = self._guards
        self._floor = bridge.channel.cursor

    def _take_up(self, recovery: str) -> None:
        self.recovery = recovery
        self._live.channel.resume(self._floor)

    def _join_running_turn(self) -> None:
        """A turn that an earlier handle left running can be ended, and its end seen, only by the stream's owner."""
        if (bridge := self._bridge) and bridge.hello.state == "running" and not bridge.channel.claimed:
            bridge.channel.resume(bridge.channel.cursor)

    def _answer(self, frame: Frame) -> None:
        # A link that has failed says so to the reader, who has the turn's last events to take first.
        if self._bridge and not self._bridge.channel.failure:
            self._bridge.channel.send({name: value for name, value in frame.items() if value is not None})

    def _without_secrets(self, event: E) -> E:
        for name in _QUOTING_FIELDS.get(type(event), ()):
            setattr(event, name, self.secrets.hide(getattr(event, name)))
        return event

    def _is_for_consumer(self, event: Event) -> bool:
        if isinstance(event, Extension):
            message = f"Skipped a frame of unknown type {event.type!r}"
            self.options.report(DebugEvent(level="warn", subsystem="bridge.protocol", message=message))
        return not isinstance(event, BridgeThread | Extension)

    async def _leave_turn(self) -> None:
        """Be done with the turn before, and with a bridge that has failed."""
        if not (bridge := self._bridge):
            return
        self._join_running_turn()
        if bridge.channel.turn_open and not bridge.channel.failure:
            with suppress(HarnessError):
                await bridge.channel.abandon_turn(ABORT_SECONDS)
        if bridge.taken_over:
            raise SessionStateError(TAKEN_OVER)  # the bridge is well, and serves another handle
        if bridge.channel.failure:
            await self._require_hold()
            self._bridge = None
            await bridge.kill()

    async def _launch(self, *, replay: bool = False) -> LiveBridge:
        flags, env = await self.launch_settings(self._has_history)
        if self._has_run_turn and self._has_history:
            await self._end_other_bridges()
        try:
            self._bridge = await self._site.launch(flags, env, replay=replay)
        except BridgeError:
            # The handle that this one took over from may have been launching too.
            if not (self._has_run_turn and self._has_history and await self._end_other_bridges()):
                raise
            self._bridge = await self._site.launch(flags, env, replay=replay)
        self._bridge.coordinates.unrestored = self._has_history or None
        if not self._has_history:
            self._conversation = await self._site.name_conversation()
        self._has_history = True
        return self._bridge

    async def _end_other_bridges(self) -> bool:
        """Make way for our own, and say if there were any: one that the state does not lead to, or that hangs."""
        others = await self._site.running_bridges()
        await self._require_hold()
        for other in others:
            await other.end()
        return bool(others)

    async def _prepared(self) -> LiveBridge:
        """A bridge that holds the conversation."""
        bridge = self._bridge or await self._launch()
        if bridge.coordinates.unrestored:
            try:
                await self.restore()
            except BaseException:
                if not bridge.taken_over:
                    self._bridge = None
                    await bridge.kill()
                raise
            bridge.coordinates.unrestored = None
        return bridge

    async def _end(self, command: str, seconds: float) -> None:
        bridge, self._bridge = self._bridge, None
        if bridge:
            try:
                await bridge.end(command, seconds)
            except SessionStateError:
                self._passed_over = True
            except HarnessError as error:
                # Runtimes save as they go, so the state is still worth having.
                if command == "stop":
                    logger.warning("%s", error)
