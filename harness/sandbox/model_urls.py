"""How the model's URL that a user gave reaches a runtime: as it is, or as a name that leads back to this machine."""

import hashlib
from urllib.parse import urlsplit

from harness.errors import CapabilityUnsupportedError
from harness.sandbox.contract import NetworkSandbox, Sandbox
from harness.sandbox.network.model_api import is_local_host, split_model_url

_DOMAIN = "model.internal"


async def admit_model_url(
    sandbox: Sandbox, variable: str, url: str | None, *, session_id: str, forward_credentials: bool = False
) -> str | None:
    """The URL by which a runtime in `sandbox` reaches the model at `url`. Call it on every start.

    Args:
        sandbox: The sandbox that the runtime runs in.
        variable: The variable that the user gave the URL in.
        url: Its value, which must not come from the sandbox. None closes what an earlier start opened.
        session_id: Tells apart the sessions that share a sandbox.
        forward_credentials: Lets a URL that the provider cannot route enter as it is.

    Raises:
        SettingsError: The URL is not valid, or the network policy is `deny-all`.
        CapabilityUnsupportedError: The model is on this machine or its network, and the sandbox is elsewhere.
    """
    if url:
        url = split_model_url(url, variable).geturl()
    if not isinstance(sandbox, NetworkSandbox):
        return url
    # The name holds nothing of the URL, so a running agent goes on using it when a resume gives another port.
    label = hashlib.sha256(f"{session_id} {variable}".encode()).hexdigest()[:12]
    try:
        return await sandbox.route_model(f"{label}.{_DOMAIN}", url)
    except CapabilityUnsupportedError:
        if forward_credentials:
            return url
        raise


def is_local_model(url: str) -> bool:
    """Whether a URL from `admit_model_url` leads to this machine or its network, where a key is optional."""
    host = urlsplit(url).hostname or ""
    return host.endswith(f".{_DOMAIN}") or is_local_host(host)
