"""Joins a guest to its gateway. These are the only requests that a guest may make, and none is trusted."""

from harness._util.json_values import JsonObject
from mock_sandbox.gateway import CA_VARIABLES, Gateway
from mock_sandbox.guest.link import LinkChannel
from mock_sandbox.guest.requests import DIAL, RESOLVE, ResolveAnswer

BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
CA_FILES = (
    "/usr/local/share/ca-certificates/vercel-proxy-ca.crt",
    "/etc/pki/ca-trust/source/anchors/vercel-proxy-ca.pem",
)
TRUST_ENV = dict.fromkeys(CA_VARIABLES, BUNDLE)


def trust_files(gateway: Gateway, *, system_writable: bool) -> dict[str, str]:
    """The bundle, and the CA alone where `update-ca-certificates` and scripts written for Vercel look for it."""
    own = dict.fromkeys(CA_FILES if system_writable else (), gateway.ca_pem.decode())
    return {BUNDLE: gateway.trust_bundle().decode(errors="replace"), **own}


async def serve_guest(gateway: Gateway, channel: LinkChannel, request: JsonObject) -> JsonObject | None:
    """Answer a lookup or carry a connection. Raises `ValueError` for any other request, or a field of another type."""
    match request:
        case {"op": RESOLVE.name, "host": str(host)}:
            return dict(ResolveAnswer(allowed=await gateway.answer_lookup(host)))
        case {"op": DIAL.name, "host": str(host), "port": int(port)}:
            await gateway.handle(channel, host, port)
            return None
    raise ValueError("A guest cannot ask for that")
