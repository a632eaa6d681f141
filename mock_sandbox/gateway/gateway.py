"""The gateway of one sandbox, as its supervisor sees it."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from harness._util.models import validating
from harness.sandbox.network.patterns import is_host, normal_host
from harness.terminal import printable
from mock_sandbox.gateway import registries
from mock_sandbox.gateway.egress import Egress, LogEntry, RegistryFinder
from mock_sandbox.gateway.outbound.dialling import Dialler, dial_address
from mock_sandbox.gateway.outbound.lookups import Resolver, resolve_name
from mock_sandbox.gateway.rules import GatewayChanges, GatewaySettings
from mock_sandbox.gateway.streams import ByteStream

if TYPE_CHECKING:
    from mock_sandbox.gateway.authority import Authority
    from mock_sandbox.gateway.connection import SandboxConnection

CONNECTIONS = 512  # open at once, so that one sandbox cannot use up the supervisor's descriptors

_log = logging.getLogger(__name__)


class Gateway:
    """Making one does no I/O. `saved` is what `saved()` gave for the same sandbox under an earlier supervisor."""

    def __init__(
        self,
        host_env: Mapping[str, str],
        saved: Mapping[str, Any] | None = None,
        *,
        resolve: Resolver = resolve_name,
        dial: Dialler = dial_address,
        find_registries: RegistryFinder = registries.find_registries,
    ) -> None:
        with validating("The sandbox's saved network settings"):
            settings = GatewaySettings.model_validate(saved or {})
        self._egress = Egress(settings, host_env, resolve, dial, find_registries)
        self._open: dict[SandboxConnection, tuple[asyncio.Timeout, str, int]] = {}

    @property
    def ca_pem(self) -> bytes:
        """The certificate of the sandbox's own CA, which is made on first use."""
        return self._authority.pem

    def trust_bundle(self) -> bytes:
        """The sandbox's own CA, then the host's bundle. Raises `SettingsError` if that is unreadable."""
        return self.ca_pem + self._egress.network.trusted()

    def update(self, changes: Mapping[str, Any]) -> None:
        """Apply `GatewayChanges`, all or none, and cut the open connections that they rule out."""
        with validating("Network settings"):
            parsed = GatewayChanges.model_validate(changes)
        self._egress.update(parsed)
        self._cut_what_is_ruled_out()

    def saved(self) -> dict[str, Any]:
        """The settings without any header value."""
        return self._egress.settings.without_secrets()

    def log(self) -> list[LogEntry]:
        """A copy of the egress log, oldest first."""
        return [dict(record) for record in self._egress.log]

    async def begin_bootstrap(self, also: Iterable[str] = ()) -> dict[str, str]:
        """Open the host's package registries, and the URLs in `also`, whatever the policy says.

        Returns the variables that aim the sandbox's installers at them.
        """
        opened = await self._egress.open_registries(also)
        return dict(opened.variables)

    def end_bootstrap(self) -> None:
        """Close the registries, and cut the connections to them that the policy rules out."""
        self._egress.close_registries()
        self._cut_what_is_ruled_out()

    async def answer_lookup(self, name: str) -> bool:
        """`may_resolve`, once all of the package registries' hosts that could be `name` are known."""
        await self._egress.prepare_for_lookup(normal_host(name))
        return self.may_resolve(name)

    def may_resolve(self, name: str) -> bool:
        """Whether the sandbox gets an address for `name`. A refusal is logged, and nothing is looked up."""
        name = normal_host(name)
        if not self._is_well_formed(name, None):
            return False
        decision = self._egress.judge_lookup(name)
        if decision.refusal:
            self._egress.record(name, None, "denied", rule=decision.rule, reason=decision.refusal)
        return not decision.refusal

    async def handle(self, stream: ByteStream, host: str, port: int) -> None:
        """Carry one connection to its end, and reset it unless that is clean. Only cancellation is raised."""
        from mock_sandbox.gateway.connection import SandboxConnection

        host = normal_host(host)
        connection = SandboxConnection(
            self._egress, lambda name: self._authority.server_context(name), stream, host, port
        )
        try:
            if len(self._open) >= CONNECTIONS:
                self._egress.record(host, port, "denied", reason=f"{CONNECTIONS} connections are open already")
            elif self._is_well_formed(host, port):
                async with asyncio.timeout(None) as cut:
                    self._open[connection] = (cut, host, port)
                    await connection.run()
                stream.close()
        except OSError:
            pass  # either side broke off, or the connection was refused or cut
        except Exception:
            _log.exception("The gateway failed on a connection to %s:%s", host, port)
        finally:
            self._open.pop(connection, None)
            stream.abort()

    @cached_property
    def _authority(self) -> "Authority":
        from mock_sandbox.gateway.authority import Authority

        return Authority()

    def _is_well_formed(self, host: str, port: int | None) -> bool:
        """The guest can be tampered with, so what it names is checked."""
        if is_host(host) and (port is None or 0 < port < 65536):
            return True
        self._egress.record(printable(host[:100]).replace("\n", " "), None, "denied", reason="not a host name and port")
        return False

    def _cut_what_is_ruled_out(self) -> None:
        for connection, (cut, host, port) in list(self._open.items()):
            if objection := connection.objection():
                del self._open[connection]
                cut.reschedule(0)
                self._egress.record(host, port, "denied", reason=f"an open connection was cut: {objection}")
