"""The network rules of each sandbox. Header values are secrets, so they are held here and stored nowhere."""

from mock_sandbox.gateway.rules import Rulebook
from mock_sandbox.vercel_api.records import ApiSandbox


class Rulebooks:
    """The whole rulebooks that this server was given. A sandbox's record has its own without the header values."""

    def __init__(self) -> None:
        self._by_key: dict[str, Rulebook] = {}

    def get(self, sandbox: ApiSandbox) -> Rulebook:
        """With its header values, if this server was given them and no other has changed the policy since."""
        rulebook = self._by_key.get(sandbox.key)
        if rulebook and rulebook.without_secrets() == sandbox.network.to_wire():
            return rulebook
        return sandbox.network

    def set(self, sandbox: ApiSandbox, rulebook: Rulebook) -> None:
        """Hold the rulebook here, and note it in the record. The caller saves that."""
        self._by_key[sandbox.key] = rulebook
        sandbox.set_network(rulebook)

    def forget(self, sandbox: ApiSandbox) -> None:
        """Drop the header values of a sandbox that is gone."""
        self._by_key.pop(sandbox.key, None)
