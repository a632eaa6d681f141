"""The runtime of every adapter that has a bridge. An adapter says how to launch it and what `start` holds.

This class joins the parts that do the work: manager.py keeps a bridge running, recovery.py finds a saved turn,
ownership.py knows whether another handle has the session, and event_filter.py decides what a consumer sees.
"""

import asyncio
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, cast

from typing_extensions import override

from harness._util.json_values import JsonObject, present
from harness._util.models import validating
from harness._util.redaction import Secrets
from harness.adapter import LifecycleData, Runtime, StartOptions, TurnOptions
from harness.bridge.host.channel import Channel, TurnCommand
from harness.bridge.host.event_filter import EventFilter
from harness.bridge.host.launcher import BridgeLauncher
from harness.bridge.host.live_bridge import LiveBridge
from harness.bridge.host.log_reader import Translator
from harness.bridge.host.manager import BridgeManager
from harness.bridge.host.ownership import Ownership
from harness.bridge.host.recovery import RecoveryMethod, TurnRecovery
from harness.bridge.host.restrictions import ToolRestrictions
from harness.bridge.host.saved_state import SavedBridgeState
from harness.bridge.host.settings import BridgeSettings
from harness.bridge.host.state_directory import StateDirectory
from harness.bridge.host.turn_log import BridgeTurnLog
from harness.errors import BridgeError, CapabilityUnsupportedError, SandboxError, SessionStateError, TurnLostError
from harness.protocol.events import Error, Event, Finish
from harness.protocol.frames import ApprovalResponseCommand, BridgeExtension, SharedStart, ToolResultCommand
from harness.sandbox.mcp_credentials import AdmittedServers, Placeholders, Servers, admit_mcp_servers
from harness.turn_log import LoggedTurn, TurnLog

_EXTENSION_USES: dict[BridgeExtension, str] = {
    "attachments": "take images or files",
    "steering": "steer a running turn",
    "compaction": "compact its conversation",
    "askAbout": "ask about each call of a built-in tool, which an approval function needs",
    "subagents": "run subagents of your own",
    "memory": "read memory files",
}


class BridgeRuntime(Runtime):
    """An adapter's part on the host. Subclass it, and return `await YourRuntime(...).open()` from `Adapter.start`.

    Only `launch_settings`, `start_frame` and `lifecycle_data` are required.

    Args:
        harness_id: The adapter's id. The bridge passes the same to `serve`.
        settings: How the bridge is launched and reached.
        options: What `Adapter.start` was given.
        state_dir: A directory in the sandbox for this session alone, the same each time that it resumes.

    Attributes:
        options: As given, with a `report` that hides secrets.
        secrets: What errors and diagnostics must not show. An adapter adds its credentials and settings.
        recovery: How a saved turn was taken up, if one was.
    """

    def __init__(self, harness_id: str, settings: BridgeSettings, options: StartOptions, state_dir: str) -> None:
        self.harness_id = harness_id
        self.secrets = Secrets([{"headers": options.headers}, options.env])
        self.recovery: RecoveryMethod | None = None
        self._event_filter = EventFilter(self.secrets, options.report)
        self.options = replace(options, report=self._event_filter.report)
        files = StateDirectory(options.sandbox, state_dir)
        self._ownership = Ownership(options)
        self._launcher = BridgeLauncher(harness_id, settings, self.options, files, self.secrets)
        self._manager = BridgeManager(self, options, self._launcher, files, self._ownership)
        self._restrictions = ToolRestrictions(
            permission_mode=options.permission_mode,
            builtin_tool_filtering=options.builtin_filtering,
            ask_about=list(options.ask_about) or None,
        )
        self._turn_recovery = TurnRecovery(self._manager, files, self._ownership, self._restrictions)
        self._log = BridgeTurnLog(
            self, options, self._manager, self._turn_recovery, files, self._event_filter, self._launcher.note_thread
        )
        self._mcp_placeholders: Placeholders | None = None
        self._latest_options = TurnOptions(model=options.model)
        self._compacting = asyncio.Lock()

    # What an adapter supplies.

    @abstractmethod
    async def launch_settings(self, resuming: bool) -> tuple[Mapping[str, str], Mapping[str, str]]:
        """Say how to launch a bridge. Called before each launch.

        Args:
            resuming: Whether the session has had a bridge before.

        Returns:
            The flags, with their values, and the environment variables to add to the shared ones.
        """

    @abstractmethod
    async def start_frame(self, prompt: Sequence[str], options: TurnOptions) -> Mapping[str, Any]:
        """Make the `start` command of a turn, which `Driver.run_turn` gets. An exception fails the turn.

        Args:
            prompt: The texts of the user's message.
            options: The turn's settings.

        Returns:
            Usually `shared_start(options)`, with `prompt` and the adapter's own fields added.
        """

    @abstractmethod
    def lifecycle_data(self) -> LifecycleData:
        """The adapter's own JSON to save on `stop` or `detach`. It comes back in `options.saved`."""

    async def admit_credentials(self) -> None:
        """Set the sandbox's header rules. Only its holder may, so it is called on opening or on taking over."""

    async def has_other_conversation(self) -> bool:
        """Whether the sandbox shows that the saved state is not from it. Asked of a state whose origin is unknown."""
        return False

    async def restore(self) -> None:
        """Bring the conversation into a new bridge process before its first prompt, perhaps with `run_silently`.

        If this raises, the bridge is killed, and the error reaches whoever opened the session or began the turn.
        """

    async def rerun_frame(self, options: TurnOptions) -> Mapping[str, Any]:
        """Make the `start` that runs a lost turn again in a new bridge process. It takes the place of `restore`.

        Args:
            options: The turn's settings.

        Raises:
            TurnLostError: The turn cannot be run again, which is the default.
        """
        raise TurnLostError(f"The {self.harness_id} adapter cannot run a lost turn again")

    async def compact_frame(self, instructions: str | None, options: TurnOptions) -> Mapping[str, Any]:
        """Make the `start` of a compaction, to which `compact` is then added. No consumer sees its events.

        Args:
            instructions: Guidance for the summary.
            options: The settings of this object's latest turn, or only the agent's model if it has had none.
        """
        return {**self.shared_start(options), "prompt": ""}

    def translate(self, events: list[Event]) -> list[Event]:
        """Change a batch of the bridge's `events` before the consumer sees it.

        Returns:
            The events to pass on. `BridgeThread` and `Extension` events among them are dropped.
        """
        return events

    def log_translator(self, turn: LoggedTurn) -> Translator:
        """Return what does the job of `translate` for one watcher of `turn`. It must send and change nothing."""
        return self.translate

    def turn_data(self) -> JsonObject:
        """What `start_frame` has changed of `lifecycle_data`. It is logged in the sandbox, so it may hold no secret."""
        return {}

    def adopt_turn_data(self, data: JsonObject) -> None:
        """Take up the `turn_data` of a turn that is later than the saved state. `data` comes from the sandbox."""

    # What an adapter may call.

    @property
    def thread_id(self) -> str | None:
        """The last `bridge-thread` that reached this object, even in a turn that nobody read."""
        return self._launcher.thread_id

    @property
    def has_bridge(self) -> bool:
        """Whether a bridge has been launched or attached to, and not ended since."""
        return self._manager.bridge is not None

    async def open(self) -> Self:
        """Launch a bridge, or find the saved one.

        Returns:
            This runtime, for `Adapter.start` to return.

        Raises:
            SessionStateError: The saved state is malformed or from another sandbox, or its unfinished turn runs with
                looser restrictions than `options` has.
            BridgeError: The bridge did not start, or cannot be reached.
            CapabilityUnsupportedError: The sandbox has no port for the bridge.
        """
        with validating(f"The saved {self.harness_id} state", SessionStateError):
            saved = SavedBridgeState.model_validate(self.options.saved or {})
        self._mcp_placeholders = saved.mcp_placeholders
        await self._manager.attach(saved)
        try:
            await self._log.open(saved)
            in_turn = self.options.continuing or self._log.adopted is not None
            if in_turn:
                await self._turn_recovery.refuse_looser_turn()
            await self._manager.set_up(in_turn=in_turn)
        except BaseException:
            await self._manager.undo_opening()
            raise
        return self

    def shared_start(self, options: TurnOptions) -> SharedStart:
        """The fields of `start` that all adapters have, from the session's options and the turn's `options`."""
        filtering, debug = self.options.builtin_filtering, self.options.debug
        fields = present(
            type="start",
            tools=[tool.to_wire() for tool in options.tools],
            model=options.model,
            permissionMode=self.options.permission_mode,
            builtinToolFiltering=filtering.to_wire() if filtering else None,
            responseFormat=options.response_format,
            debug=debug.to_wire() if debug else None,
            rawEvents=None if options.raw_events else False,
            attachments=[attachment.to_wire() for attachment in options.attachments] or None,
            askAbout=self._restrictions.ask_about,
        )
        return cast(SharedStart, fields)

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
        """Run a turn that no consumer sees, from the command `start`, and return its events up to `finish`.

        Raises:
            TurnError: The turn failed.
            CapabilityUnsupportedError: The bridge failed the turn with that error.
            BridgeError: The bridge is not running, or was lost.
        """
        channel = self._channel
        channel.start(start)
        events: list[Event] = []
        while True:
            for event in await channel.receive():
                if isinstance(event, Error):
                    raise self._event_filter.without_secrets(event).to_exception()
                events.append(event)
                if isinstance(event, Finish):
                    return events

    async def send_user_message(self, text: str) -> None:
        """Send `text` into the running turn, as `steer` does if the bridge lists the extension `steering`.

        Raises:
            TurnError: The agent refused the message, or no turn is running.
            BridgeError: The bridge is not running, or was lost.
        """
        await self._channel.steer(text)

    # The adapter contract, which `Runtime` documents.

    @property
    @override
    def taken_over(self) -> bool:
        bridge = self._manager.bridge
        return self._ownership.is_displaced or (bridge is not None and bridge.taken_over)

    @property
    @override
    def log(self) -> TurnLog:
        return self._log

    @override
    async def start_turn(self, prompt: Sequence[str], options: TurnOptions) -> None:
        try:
            async with self._compacting:
                bridge = await self._idle_bridge()
            if options.attachments:
                self._require("attachments")
            self._start(bridge, await self.start_frame(prompt, options), options)
            self._latest_options = replace(options, attachments=()) if options.attachments else options
        except (BridgeError, SandboxError):
            await self._ownership.require()  # a takeover is the better explanation
            raise

    @override
    async def continue_turn(self, options: TurnOptions) -> None:
        try:
            await self._manager.claim()
            if await self._log.open_replay():
                self.recovery = "disk-replay"
            elif method := await self._turn_recovery.find(self._log.cursor, self._log.turn_id):
                self.recovery = method
                self._channel.resume(self._log.cursor)
            else:
                await self._rerun(options)
        except (BridgeError, SandboxError):
            await self._ownership.require()
            raise

    @override
    async def receive(self) -> Sequence[Event]:
        while True:
            try:
                events = self.translate(list(await (self._log.replay or self._channel).receive()))
            except BridgeError:
                await self._ownership.require()  # the new holder may have replaced the bridge
                raise
            if shown := self._event_filter.for_consumer(events):
                return shown

    @override
    def submit_tool_result(
        self, tool_call_id: str, output: Any, *, is_error: bool = False, part: dict[str, Any] | None = None
    ) -> None:
        command: ToolResultCommand = {"type": "tool-result", "toolCallId": tool_call_id}
        if output is not None:
            command["output"] = output
        if is_error:
            command["isError"] = is_error
        if part is not None:
            command["toolResult"] = part
        self._send(command)

    @override
    def submit_approval(self, approval_id: str, approved: bool, reason: str | None = None) -> None:
        command: ApprovalResponseCommand = {
            "type": "tool-approval-response",
            "approvalId": approval_id,
            "approved": approved,
        }
        if reason is not None:
            command["reason"] = reason
        self._send(command)

    @override
    def abort(self) -> None:
        bridge = self._manager.bridge
        if bridge and self._ownership.is_holder:
            bridge.join_running_turn()
        self._send({"type": "abort"})

    @override
    async def steer(self, text: str) -> None:
        self._require("steering")
        await self.send_user_message(text)

    @override
    async def compact(self, instructions: str | None) -> None:
        async with self._compacting:
            await self._idle_bridge()
            self._require("compaction")
            frame = await self.compact_frame(instructions, self._latest_options)
            try:
                await self.run_silently({**frame, "compact": present(instructions=instructions)})
            except asyncio.CancelledError:
                self.abort()
                raise

    @override
    def checkpoint(self, cursor: int | None = None) -> LifecycleData:
        data = self._data_to_save()
        bridge = self._manager.bridge
        if not bridge:
            return data | {"stoppedAtEventId": self._log.cursor}
        if cursor == 0:  # the consumer has read nothing of the turn
            cursor = self._log.cursor
        return data | {"bridge": bridge.coordinates(cursor).to_wire()}

    @override
    async def detach(self, cursor: int | None = None) -> LifecycleData:
        if self._manager.bridge:
            await self._manager.bridge.detach()
        return self.checkpoint(cursor)

    @override
    async def stop(self, cursor: int | None = None) -> LifecycleData:
        await self._manager.end("stop")
        data = self._data_to_save()
        if cursor is not None:
            data["stoppedAtEventId"] = cursor or self._log.cursor
        return data

    @override
    async def destroy(self) -> None:
        await self._manager.end("destroy")

    @property
    def _channel(self) -> Channel:
        if not self._manager.bridge:
            raise BridgeError(f"The {self.harness_id} bridge is not running")
        return self._manager.bridge.channel

    async def _idle_bridge(self) -> LiveBridge:
        """A bridge that has the conversation, and no turn."""
        await self._manager.claim()
        await self._manager.leave_turn()
        return await self._manager.ready_bridge()

    def _require(self, extension: BridgeExtension) -> None:
        """Refuse what the bridge would ignore. Upstream's bridges, and those of earlier versions, list nothing."""
        bridge = self._manager.bridge
        listed = (bridge.hello.capabilities or {}).get("extensions") if bridge else None
        if not (isinstance(listed, list) and extension in listed):
            message = f"This session's {self.harness_id} bridge cannot {_EXTENSION_USES[extension]}"
            raise CapabilityUnsupportedError(message, harness_id=self.harness_id)

    def _start(self, bridge: LiveBridge, frame: Mapping[str, Any], options: TurnOptions) -> None:
        if self.options.ask_about:
            self._require("askAbout")
        note = self._log.begin(options)
        bridge.start_turn({**frame, "turnNote": note} if note else frame, self._restrictions)

    async def _rerun(self, options: TurnOptions) -> None:
        if not self.options.rerun:
            raise TurnLostError(
                f"The turn was lost with its {self.harness_id} bridge. The session goes on from its last saved state; "
                "to run the turn again, which may repeat its work, create the session with rerun=True"
            )
        frame = await self.rerun_frame(options)
        bridge = self._manager.bridge or await self._manager.launch()
        self._start(bridge, frame, options)
        bridge.note_restored()
        self.recovery = "lossy-rerun"

    def _send(self, command: TurnCommand) -> None:
        # A channel that has failed says so to the reader, who has the turn's last events to take first.
        bridge = self._manager.bridge
        if bridge and not bridge.channel.failure:
            bridge.channel.send(command)

    def _data_to_save(self) -> LifecycleData:
        shared = self._log.ids_to_save()
        if self._manager.conversation:
            shared["conversation"] = self._manager.conversation
        if self._mcp_placeholders:
            shared["mcpPlaceholders"] = self._mcp_placeholders
        return shared | self.lifecycle_data()
