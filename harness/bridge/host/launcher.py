"""Launching a session's bridge in its sandbox, or finding it there again (BR-04, BR-07, BR-71, BR-72)."""

import secrets
import shlex
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain

from harness._util.redaction import Secrets
from harness.adapter import StartOptions
from harness.bridge.host.attached import AttachedProcess, find_bridges
from harness.bridge.host.channel import Channel
from harness.bridge.host.dialler import BridgeDialler
from harness.bridge.host.live_bridge import LiveBridge
from harness.bridge.host.process import BridgeProcess
from harness.bridge.host.saved_state import Coordinates
from harness.bridge.host.settings import BridgeSettings
from harness.bridge.host.state_directory import StateDirectory
from harness.bridge.recipe import launcher
from harness.errors import BridgeError, CapabilityUnsupportedError, SettingsError
from harness.sandbox.contract import NetworkSandbox, PortEndpoint
from harness.sandbox.variables import refuse_reserved

ATTACH_SECONDS = 30
EARLY_DIALS = (0.08, 0.08)  # their shares of the deadline: a first connection that is lost must not cost the start


class BridgeLauncher:
    """Makes the `LiveBridge`s of one session. Their tokens and secret variables are added to `hidden`.

    Attributes:
        sandbox_id: The sandbox's id, if it has one.
        thread_id: The last `bridge-thread` that any of those bridges sent.
    """

    def __init__(
        self, harness_id: str, settings: BridgeSettings, options: StartOptions, files: StateDirectory, hidden: Secrets
    ) -> None:
        self._harness_id = harness_id
        self._settings = settings
        self._options = options
        self._files = files
        self._hidden = hidden
        self._sandbox = options.sandbox
        self._network = options.sandbox if isinstance(options.sandbox, NetworkSandbox) else None
        self.sandbox_id = self._network.id if self._network else None
        self.thread_id: str | None = None

    async def running_bridges(self) -> list[AttachedProcess]:
        """The bridges that run this session, whoever launched them."""
        return await find_bridges(self._sandbox, self._harness_id, self._files.path)

    async def launch(
        self, flags: Mapping[str, str], env: Mapping[str, str], *, replay: bool, needs_restoring: bool
    ) -> LiveBridge:
        """Start a bridge and connect to it. If that fails, no process is left.

        Args:
            flags: The adapter's flags, which follow the shared ones.
            env: The adapter's variables.
            replay: Whether the bridge is to begin with the event log that is on disk.
            needs_restoring: Whether the session has a conversation that the bridge must be given.

        Raises:
            BridgeError: The bridge did not start, or cannot be reached.
            SessionStateError: The bridge cannot use what is in the state directory.
            CapabilityUnsupportedError: The sandbox has no port for it.
        """
        seconds = self._settings.startup_timeout_ms / 1000
        token = self._mint_token()
        env = {**env, **self._link_variables(token, replay)}
        session_env = self._options.env
        refuse_reserved(session_env, env)
        if session_env or needs_restoring:  # an earlier bridge may have had some
            await self._files.note_variables(session_env)
        process = await self._spawn(flags, {**session_env, **env})
        try:
            port = await process.ready(self._sandbox, self._files.meta_path, seconds)
            coordinates = Coordinates(port=port, token=token, unrestored=needs_restoring)
            for share in EARLY_DIALS:
                with suppress(ConnectionError):
                    return await self._connect(coordinates, process, seconds * share)
            return await self._connect(coordinates, process, seconds * (1 - sum(EARLY_DIALS)))
        except ConnectionError as error:
            unreachable = f"is listening but cannot be reached in {len(EARLY_DIALS) + 1} tries ({error})"
            failure = await process.explain_exit() or process.error(unreachable)
            await process.end()
            raise failure from None
        except BaseException:
            await process.end()
            raise

    async def attach(self, coordinates: Coordinates) -> LiveBridge | None:
        """Connect to the bridge at `coordinates`. Returns None if no bridge with that token answers there.

        Raises:
            SettingsError: The session was given an `env`, and its bridge is running with another.
        """
        await self._refuse_other_variables()
        meta = await self._files.meta()
        process = AttachedProcess(self._sandbox, self._harness_id, self._files.path, meta.get("pid"))
        seconds = min(self._settings.startup_timeout_ms / 1000, ATTACH_SECONDS)
        try:
            return await self._connect(coordinates, process, seconds)
        except (ConnectionError, BridgeError):
            return None

    async def _refuse_other_variables(self) -> None:
        env = self._options.env
        if env and not await self._files.has_variables(env) and await self.running_bridges():
            raise SettingsError(
                f"The session {self._options.session_id!r} is running with another env, which its processes would "
                "keep. Resume it without env and stop it; the next resume can then give a new one."
            )

    async def _spawn(self, flags: Mapping[str, str], env: Mapping[str, str]) -> BridgeProcess:
        self._hidden.add_settings(env)
        program = self._settings.bridge_command or launcher(await self._sandbox.default_directory(), self._harness_id)
        flags = {"--workdir": self._options.work_dir, "--bridge-state-dir": self._files.path, **flags}
        arguments = shlex.join(chain.from_iterable(flags.items()))
        await self._files.mark_starting(self._harness_id)
        process = await self._sandbox.spawn(f"exec {program} {arguments}", env=env)
        return BridgeProcess(process, self._harness_id, self._hidden)

    async def _connect(
        self, coordinates: Coordinates, process: BridgeProcess | AttachedProcess, seconds: float
    ) -> LiveBridge:
        endpoint = await self._endpoint(coordinates.port)
        self._hidden.add([coordinates.token])
        term = self._network.term if self._network else 0
        dialler = BridgeDialler(endpoint, coordinates.token, term, self._settings.reconnect, process.explain_exit)
        channel = Channel(dialler, self._options.report, self.note_thread)
        hello = await channel.open(seconds)
        coordinates = coordinates.model_copy(update={"sandbox_id": self.sandbox_id})
        return LiveBridge(channel, hello, coordinates, process)

    def note_thread(self, thread_id: str) -> None:
        """Remember the agent's id for the conversation."""
        self.thread_id = thread_id

    async def _endpoint(self, port: int) -> PortEndpoint:
        if given := self._settings.port_endpoint:
            return PortEndpoint(given.url, given.headers)
        if not self._network:
            raise self._needs_port()
        return await self._network.port_endpoint(port, "ws")

    def _mint_token(self) -> str:
        mint = self._settings.mint_bridge_token
        if not mint:
            return secrets.token_hex(32)
        if self.sandbox_id is None:
            raise CapabilityUnsupportedError(
                "mint_bridge_token needs a sandbox with an id", harness_id=self._harness_id
            )
        token = mint(self.sandbox_id)
        if not token:
            raise SettingsError("mint_bridge_token returned an empty token")
        return token

    def _link_variables(self, token: str, replay: bool) -> dict[str, str]:
        settings, network = self._settings, self._network
        port = settings.port
        if port is None and network:
            port = network.bridge_port
        if port is None or not (network or settings.port_endpoint):
            raise self._needs_port()
        default_address = network.bridge_bind_address if network else "0.0.0.0"
        variables = {
            "BRIDGE_CHANNEL_TOKEN": token,
            "BRIDGE_WS_PORT": str(port),
            "BRIDGE_WS_HOST": settings.bind_address or default_address,
        }
        if settings.idle_timeout_ms:
            variables["BRIDGE_IDLE_TIMEOUT_MS"] = str(settings.idle_timeout_ms)
        if replay:
            variables["BRIDGE_REPLAY_FROM_DISK"] = "1"
        return variables

    def _needs_port(self) -> CapabilityUnsupportedError:
        remedy = "expose one, or set `port`" if self._network else "set both `port` and `port_endpoint`"
        message = f"The {self._harness_id} bridge needs a port in the sandbox: {remedy} on the adapter"
        return CapabilityUnsupportedError(message, harness_id=self._harness_id)
