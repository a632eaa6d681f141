"""The app's own way to the internet: the proxy and the certificates that its variables name."""

from collections.abc import Mapping
from pathlib import Path

import certifi
from typing_extensions import override

from harness.sandbox.network.trust import certificates_in, host_bundle
from mock_sandbox.gateway.outbound.dialling import HostNetwork


class Outside(HostNetwork):
    """Connects as an app with these variables would. Raises `SettingsError` if its proxy is not HTTP or HTTPS."""

    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__(env)
        self.proxies.server()

    def default_bundle(self) -> bytes:
        """The host's bundle and, unless `SSL_CERT_FILE` names that, Python clients' usual one."""
        usual = b"" if self.env.get("SSL_CERT_FILE") else certificates_in(Path(certifi.where()))
        return host_bundle(self.env) + usual

    def bundle_in(self, variable: str) -> bytes:
        """The certificates in the file or folder that a variable names, or none."""
        path = self.env.get(variable)
        return certificates_in(Path(path)) if path else b""

    @override
    def trusted(self) -> bytes:
        """What the app's clients trust between them."""
        return b"\n".join([self.default_bundle(), self.bundle_in("NODE_EXTRA_CA_CERTS")])
