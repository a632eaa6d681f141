"""What the gateway takes from the host: the variables that say whom it trusts, and where its proxy and mirrors are."""

import os
import re

from harness.sandbox.network.host_proxy import PROXY_VARIABLE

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
    r"HOME|PATH|SSL_CERT_(FILE|DIR)|XDG_CONFIG_(HOME|DIRS)|(PIP|UV)_(\w*INDEX(_URL)?|CONFIG_FILE)"
    r"|NPM_CONFIG_(REGISTRY|USERCONFIG|GLOBALCONFIG)|UV_PYTHON_INSTALL_MIRROR|CONDARC|(CONDA|MAMBA)_CHANNEL_ALIAS",
    re.IGNORECASE,
)


def host_environment() -> dict[str, str]:
    """The caller's settings, for a gateway in another process. A URL in them may hold a password: never store them."""
    env = {
        name: value for name, value in os.environ.items() if _RELEVANT.fullmatch(name) or PROXY_VARIABLE.fullmatch(name)
    }
    if env.get("SSL_CERT_FILE"):
        env["SSL_CERT_FILE"] = os.path.abspath(env["SSL_CERT_FILE"])
    return env
