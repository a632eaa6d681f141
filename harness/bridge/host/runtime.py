"""The runtime of every adapter that has a bridge. An adapter says how to launch it and what `start` holds."""

import logging
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self, TypeVar

from harness.adapter import LifecycleData, Runtime, StartOptions, TurnOptions
from harness.bridge.host.settings import BridgeSettings
from harness.bridge.host.site import Coordinates, LiveBridge, Site
from harness.errors import BridgeError, HarnessError, SessionStateError, TurnLostError
from harness.hiding import Secrets
from harness.models import WireModel, validating
from harness.protocol.codec import Frame
from harness.protocol.events import BridgeThread, DebugEvent, Error, Event, Extension, Finish, SandboxLog, StreamStart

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


class _Saved(WireModel):
    bridge: Coordinates | None = None
    stopped_at_event_id: int = 0


class BridgeRuntime(Runtime):
    def __init__(self, harness_id: str, settings: BridgeSettings, options: StartOptions, state_dir: str) -> None:
        self.harness_id = harness_id
        self.options = replace(options, report=lambda event: options.report(self._without_secrets(event)))
        self.secrets = Secrets({"headers": options.headers})
        """What errors and diagnostics must not show. An adapter adds its credentials and settings."""
        self.recovery: str | None = None
        """How a saved turn was taken up: `attach`, `disk-replay` or `lossy-rerun`."""
        self._site = Site(harness_id, settings, self.options, state_dir, self.secrets)
        self._bridge: LiveBridge | None = None
        self._has_history = options.saved is not None
        # The cursor from before the first event that this object has been given of the current turn.
        self._floor = 0

    # What an adapter supplies.

    @abstractmethod
    async def launch_settings(self, resuming: bool) -> tuple[Mapping[str, str], Mapping[str, str]]:
        """The flags and variables to add to the shared ones. `resuming`: this session has had a bridge before."""

    @abstractmethod
    async def start_frame(self, prompt: Sequence[str], options: TurnOptions) -> Frame:
        """Usually `shared_start(options)` plus `prompt` and the adapter's own fields."""

    @abstractmethod
    def lifecycle_data(self) -> LifecycleData:
        """What to save, besides the bridge's coordinates."""

    async def restore(self) -> None:
        """Bring the conversation into a new bridge process before its first prompt, perhaps with `run_silently`."""

    async def rerun_frame(self, options: TurnOptions) -> Frame:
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
            saved = _Saved.model_validate(self.options.saved or {})
        self._floor = saved.bridge.last_seen_event_id if saved.bridge else saved.stopped_at_event_id
        if saved.bridge:
            was, now = saved.bridge.sandbox_id, self._site.sandbox_id
            if was and now and was != now:
                raise SessionStateError(f"The state belongs to sandbox {was!r}, not to sandbox {now!r}")
            self._bridge = await self._site.attach(saved.bridge)
        if not self.options.continuing:
            await self._prepared()
        return self

    def shared_start(self, options: TurnOptions) -> Frame:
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
        return {name: value for name, value in fields.items() if value is not None}

    async def run_silently(self, start: Frame) -> list[Event]:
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

    async def start_turn(self, prompt: Sequence[str], options: TurnOptions) -> None:
        await self._leave_turn()
        bridge = await self._prepared()
        self._start(bridge, await self.start_frame(prompt, options))

    async def continue_turn(self, options: TurnOptions) -> None:
        if self._bridge:
            hello = self._bridge.hello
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

    async def receive(self) -> Sequence[Event]:
        while True:
            events = self.translate(await self._live.channel.receive())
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
        self._join_running_turn()
        self._answer({"type": "abort"})

    async def detach(self, cursor: int | None = None) -> LifecycleData:
        data = self.lifecycle_data()
        if not (bridge := self._bridge):
            return data | {"stoppedAtEventId": self._floor}
        try:
            with suppress(BridgeError):
                await bridge.channel.settle()
        finally:
            await bridge.release()
        bridge.coordinates.last_seen_event_id = bridge.channel.cursor if cursor is None else cursor or self._floor
        return data | {"bridge": bridge.coordinates.to_wire()}

    async def stop(self, cursor: int | None = None) -> LifecycleData:
        await self._end("stop", STOP_SECONDS)
        return self.lifecycle_data() | ({} if cursor is None else {"stoppedAtEventId": cursor or self._floor})

    async def destroy(self) -> None:
        await self._end("destroy", DESTROY_SECONDS)

    @property
    def _live(self) -> LiveBridge:
        if not self._bridge:
            raise BridgeError(f"The {self.harness_id} bridge is not running")
        return self._bridge

    def _start(self, bridge: LiveBridge, frame: Frame) -> None:
        bridge.channel.start(frame)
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
        if isinstance(bridge.channel.failure, SessionStateError):
            raise bridge.channel.failure  # the bridge is well, and serves another handle
        if bridge.channel.failure:
            self._bridge = None
            await bridge.kill()

    async def _launch(self, *, replay: bool = False) -> LiveBridge:
        flags, env = await self.launch_settings(self._has_history)
        self._bridge = await self._site.launch(flags, env, replay=replay)
        self._bridge.coordinates.unrestored = self._has_history or None
        self._has_history = True
        return self._bridge

    async def _prepared(self) -> LiveBridge:
        """A bridge that holds the conversation."""
        bridge = self._bridge or await self._launch()
        if bridge.coordinates.unrestored:
            try:
                await self.restore()
            except BaseException:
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
            except HarnessError as error:
                # Runtimes save as they go, so the state is still worth having.
                if command == "stop":
                    logger.warning("%s", error)
