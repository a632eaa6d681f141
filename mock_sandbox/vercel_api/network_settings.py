"""The network rules of each sandbox. Header values are secrets, so they are held here and stored nowhere."""

from mock_sandbox.gateway.rules import GatewaySettings
from mock_sandbox.vercel_api.records import ApiSandbox


class NetworkSettingsStore:
    """The whole settings that this server was given. A sandbox's record has its own without the header values."""

    def __init__(self) -> None:
        self._by_key: dict[str, GatewaySettings] = {}

    def get(self, sandbox: ApiSandbox) -> GatewaySettings:
        """With its header values, if this server was given them and no other has changed the policy since."""
        network = self._by_key.get(sandbox.key)
        if network and network.without_secrets() == sandbox.network.to_wire():
            return network
        return sandbox.network

    def set(self, sandbox: ApiSandbox, network: GatewaySettings) -> None:
        """Hold the settings here, and note them in the record. The caller saves that."""
        self._by_key[sandbox.key] = network
        sandbox.set_network(network)

    def forget(self, sandbox: ApiSandbox) -> None:
        """Drop the header values of a sandbox that is gone."""
        self._by_key.pop(sandbox.key, None)
