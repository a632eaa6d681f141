"""What the gateway takes from the host: whom it trusts, and the variables that say where its registries are."""

import functools
import os
import re
import ssl
from collections.abc import Mapping
from pathlib import Path

from harness.errors import SettingsError

CA_VARIABLES = (
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
)
"""Each tool in a sandbox reads its own variable to find the trust bundle."""

_RELEVANT = re.compile(
    r"HOME|PATH|SSL_CERT_FILE|XDG_CONFIG_(HOME|DIRS)|(PIP|UV)_(\w*INDEX(_URL)?|CONFIG_FILE)"
    r"|NPM_CONFIG_(REGISTRY|USERCONFIG|GLOBALCONFIG)|UV_PYTHON_INSTALL_MIRROR|CONDARC|(CONDA|MAMBA)_CHANNEL_ALIAS",
    re.IGNORECASE,
)


def host_environment() -> dict[str, str]:
    """The caller's settings, for a gateway in another process. An index URL may hold a password: never store them."""
    return {name: value for name, value in os.environ.items() if _RELEVANT.fullmatch(name)}


def host_bundle(env: Mapping[str, str]) -> bytes:
    """The certificates that the host trusts, as PEM."""
    path = Path(env.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().openssl_cafile)
    if not env.get("SSL_CERT_FILE") and not path.is_file():
        import certifi

        path = Path(certifi.where())
    try:
        return path.read_bytes()
    except OSError as error:
        raise SettingsError(f"Cannot read the CA bundle {path} (see SSL_CERT_FILE): {error.strerror}") from None


@functools.lru_cache(maxsize=8)
def client_context(bundle: bytes) -> ssl.SSLContext:
    """Verifies servers against `bundle`. Parsing one is slow, so sandboxes share the result."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=bundle.decode("ascii", "ignore"))
    context.set_alpn_protocols(["http/1.1"])
    context.options |= ssl.OP_NO_RENEGOTIATION
    return context
