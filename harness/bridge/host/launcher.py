"""A session's place in its sandbox, where a bridge is launched or found again (BR-04, BR-07, BR-71, BR-72)."""

import secrets
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from pydantic import Field

from harness._util import codec
from harness._util.models import WireModel
from harness._util.redaction import Secrets
from harness.adapter import StartOptions
from harness.bridge.host.attached import AttachedProcess, find_bridges
from harness.bridge.host.channel import Channel
from harness.bridge.host.guards import Guards
from harness.bridge.host.process import BridgeProcess, parse_object
from harness.bridge.host.settings import BridgeSettings
from harness.bridge.recipe import launcher
from harness.errors import BridgeError, CapabilityUnsupportedError, SessionStateError, SettingsError
from harness.protocol.events import Hello
from harness.protocol.frames import Frame
from harness.sandbox.contract import NetworkSandbox, PortEndpoint

ATTACH_SECONDS = 30
EXIT_SECONDS = 5
EARLY_DIALS = (0.08, 0.08)  # their shares of the deadline: a first connection that is lost must not cost the start


class Coordinates(WireModel):
    """Where a running bridge is, as saved in lifecycle data."""

    port: int
    token: str = Field(repr=False)
    last_seen_event_id: int = 0
    sandbox_id: str | None = None
    state_dir: str | None = None
    unrestored: bool | None = None
    """Whether the process has yet to be given the conversation, as after a replay from disk."""
    guards: Guards | None = None
    """Those of the unfinished turn."""


@dataclass
class LiveBridge:
    channel: Channel
    hello: Hello
    coordinates: Coordinates
    process: BridgeProcess | AttachedProcess

    @property
    def taken_over(self) -> bool:
        return isinstance(self.channel.failure, SessionStateError)

    async def end(self, command: str, seconds: float) -> None:
        """Send `stop` or `destroy`, and leave no process behind (BR-44), unless it serves another handle."""
        grace = 0
        try:
            if await self.channel.end(command, seconds):
                grace = EXIT_SECONDS
        finally:
            await (self.process.release() if self.taken_over else self.process.end(grace))

    async def release(self) -> None:
        await self.channel.close()
        await self.process.release()

    async def kill(self) -> None:
        await self.process.end()
        await self.channel.close()


class BridgeLauncher:
    def __init__(
        self, harness_id: str, settings: BridgeSettings, options: StartOptions, state_dir: str, hidden: Secrets
    ) -> None:
        self._harness_id, self._settings, self._options, self._state_dir = harness_id, settings, options, state_dir
        self._sandbox, self._hidden = options.sandbox, hidden
        self._network = options.sandbox if isinstance(options.sandbox, NetworkSandbox) else None
        self.sandbox_id = self._network.id if self._network else None
        self.thread_id: str | None = None
        self._meta_path = f"{state_dir}/bridge-meta.json"

    @property
    def term(self) -> int:
        return self._network.term if self._network else 0

    @property
    def is_holder(self) -> bool:
        return not self._network or self._network.is_holder

    async def was_taken_over(self) -> bool:
        return self._network is not None and await self._network.was_taken_over()

    async def running_bridges(self) -> list[AttachedProcess]:
        """The bridges that run this session, whoever launched them."""
        return await find_bridges(self._sandbox, self._harness_id, self._state_dir)

    async def name_conversation(self) -> str:
        """The name is kept beside the state directory, whose files are the bridge's."""
        name = secrets.token_hex(8)
        await self._sandbox.write_bytes(f"{self._state_dir}.id", name.encode())
        return name

    async def conversation(self) -> str | None:
        return await self._sandbox.read_text(f"{self._state_dir}.id")

    async def latest_start(self) -> Frame:
        return parse_object(await self._sandbox.read_bytes(f"{self._state_dir}/start-config.json"))

    async def launch(self, flags: Mapping[str, str], env: Mapping[str, str], *, replay: bool = False) -> LiveBridge:
        settings = self._settings
        seconds = settings.startup_timeout_ms / 1000
        token = self._mint_token()
        env = {**env, **self._link_variables(token, replay)}
        self._hidden.add_settings(env)
        flags = {"--workdir": self._options.work_dir, "--bridge-state-dir": self._state_dir, **flags}
        program = settings.bridge_command or launcher(await self._sandbox.default_directory(), self._harness_id)
        command = f"exec {program} {shlex.join(word for flag in flags.items() for word in flag)}"
        await self._sandbox.write_bytes(self._meta_path, codec.dumps({"type": self._harness_id, "state": "starting"}))
        process = BridgeProcess(await self._sandbox.spawn(command, env=env), self._harness_id, self._hidden)
        try:
            port = await process.ready(self._sandbox, self._meta_path, seconds)
            coordinates = Coordinates(port=port, token=token)
            for share in EARLY_DIALS:
                with suppress(ConnectionError):
                    return await self._connect(coordinates, process, seconds * share)
            return await self._connect(coordinates, process, seconds * (1 - sum(EARLY_DIALS)))
        except ConnectionError as error:
            unreachable = f"is listening but cannot be reached in {len(EARLY_DIALS) + 1} tries ({error})"
            failure = await process.post_mortem() or process.error(unreachable)
            await process.end()
            raise failure from None
        except BaseException:
            await process.end()
            raise

    async def attach(self, coordinates: Coordinates) -> LiveBridge | None:
        """None if no bridge with that token answers there."""
        pid = parse_object(await self._sandbox.read_bytes(self._meta_path)).get("pid")
        process = AttachedProcess(self._sandbox, self._harness_id, self._state_dir, pid)
        try:
            seconds = min(self._settings.startup_timeout_ms / 1000, ATTACH_SECONDS)
            return await self._connect(coordinates, process, seconds)
        except (ConnectionError, BridgeError):
            return None

    async def began_at(self) -> int:
        """The `seq` of the first event in the log on disk, which holds only the latest turn, or 0."""
        log = shlex.quote(f"{self._state_dir}/event-log.ndjson")
        seq = parse_object((await self._sandbox.run(f"head -n 1 {log}")).stdout.encode()).get("seq")
        return seq if isinstance(seq, int) else 0

    async def finished_at(self) -> int:
        """The `seq` of the `finish` in the log on disk, or 0 if its turn has none (BX-08)."""
        log = shlex.quote(f"{self._state_dir}/event-log.ndjson")
        found = await self._sandbox.run(f"""grep -aE '"type": ?"finish"' {log} | tail -n 20""")
        frames = [parse_object(line.encode()) for line in found.stdout.split("\n")]
        return next((f["seq"] for f in frames if f.get("type") == "finish" and isinstance(f.get("seq"), int)), 0)

    async def _connect(
        self, coordinates: Coordinates, process: BridgeProcess | AttachedProcess, seconds: float
    ) -> LiveBridge:
        if given := self._settings.port_endpoint:
            endpoint = PortEndpoint(given.url, given.headers)
        elif self._network:
            endpoint = await self._network.port_endpoint(coordinates.port, "ws")
        else:
            raise self._needs_port()
        self._hidden.add([coordinates.token])
        policy, report = self._settings.reconnect, self._options.report
        channel = Channel(endpoint, coordinates.token, self.term, policy, report, process.post_mortem)
        channel.on_thread = lambda thread_id: setattr(self, "thread_id", thread_id)
        hello = await channel.open(seconds)
        return LiveBridge(channel, hello, coordinates.model_copy(update={"sandbox_id": self.sandbox_id}), process)

    def _mint_token(self) -> str:
        if not (mint := self._settings.mint_bridge_token):
            return secrets.token_hex(32)
        if self.sandbox_id is None:
            raise CapabilityUnsupportedError(
                "mint_bridge_token needs a sandbox with an id", harness_id=self._harness_id
            )
        if not (token := mint(self.sandbox_id)):
            raise SettingsError("mint_bridge_token returned an empty token")
        return token

    def _link_variables(self, token: str, replay: bool) -> dict[str, str]:
        settings, network = self._settings, self._network
        port = settings.port if settings.port is not None or not network else network.bridge_port
        if port is None or not (network or settings.port_endpoint):
            raise self._needs_port()
        variables = {
            "BRIDGE_CHANNEL_TOKEN": token,
            "BRIDGE_WS_PORT": str(port),
            "BRIDGE_WS_HOST": settings.bind_address or (network.bridge_bind_address if network else "0.0.0.0"),
        }
        if settings.idle_timeout_ms:
            variables["BRIDGE_IDLE_TIMEOUT_MS"] = str(settings.idle_timeout_ms)
        return variables | {"BRIDGE_REPLAY_FROM_DISK": "1"} if replay else variables

    def _needs_port(self) -> CapabilityUnsupportedError:
        remedy = "expose one, or set `port`" if self._network else "set both `port` and `port_endpoint`"
        message = f"The {self._harness_id} bridge needs a port in the sandbox: {remedy} on the adapter"
        return CapabilityUnsupportedError(message, harness_id=self._harness_id)
