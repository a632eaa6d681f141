"""Says what is wrong with the host's proxy or trust store, and how to mend it."""

import asyncio
from collections.abc import Mapping
from urllib.parse import SplitResult, urlsplit

import h11

from harness.errors import SettingsError
from harness.sandbox.network.host_proxy import ProxyError, host_and_port
from harness.sandbox.network.remedies import MAY_NOT_ANSWER, as_sentence, with_remedies
from harness.sandbox.network.trust import client_context, host_bundle, tells_of_unknown_ca
from mock_sandbox.diagnosis import Diagnosis
from mock_sandbox.gateway.host import host_environment
from mock_sandbox.gateway.http_peer import HttpPeer
from mock_sandbox.gateway.outbound.dialling import HostNetwork, explain
from mock_sandbox.gateway.outbound.forwarding import is_from_a_proxy
from mock_sandbox.gateway.registries import find_registries, port_of

_PROBE_SECONDS = 20
_OUT_OF_THE_BUILDS_REACH = (
    "The build runs on the engine's network. If the engine is in a virtual machine or on another host, "
    "name the proxy by an address that it can reach too, which 127.0.0.1 is not."
)


async def diagnose_network(env: Mapping[str, str] | None = None, url: str | None = None) -> list[Diagnosis]:
    """Findings on the `proxy` and the `certificates` of a host with the variables `env`, by default this program's.

    With a proxy, it connects through that to `url`, by default the host's Python index. Without, it uses no network.
    """
    env = host_environment() if env is None else env
    trust = await asyncio.to_thread(_check_bundle, env)
    network = HostNetwork(env)
    if not network.proxies.is_used:
        return [Diagnosis("proxy", True, "none; HTTPS_PROXY and HTTP_PROXY would name one"), trust]
    try:
        servers = [network.proxies.server(), network.proxies.server(plain_http=True)]
        for server in filter(None, servers):
            (await network.reach(server)).close()
    except (SettingsError, ProxyError) as error:
        return [Diagnosis("proxy", False, as_sentence(str(error))), trust]

    detail = f"{servers[0] or servers[1]} answers"
    if target := await _proxied_target(network, url):
        place = host_and_port(target.hostname or "", port_of(target))
        try:
            await _probe(network, target, verify=trust.works)
            detail += f", and leads to {place}"
        except ProxyError as error:
            return [Diagnosis("proxy", False, as_sentence(str(error))), trust]
        except (OSError, h11.ProtocolError) as error:
            problem = f"{place} cannot be reached through the proxy: {explain(error)}."
            if not tells_of_unknown_ca(problem):
                return [Diagnosis("proxy", False, problem), trust]
            trust = Diagnosis("certificates", False, problem)
    if not servers[0]:
        detail += ". HTTPS goes directly, as HTTPS_PROXY is not set"
    if not servers[1]:
        detail += ". Plain HTTP, which the image build uses, goes directly, as HTTP_PROXY is not set"
    return [Diagnosis("proxy", True, detail), trust]


def explain_build_failure(failure: str, env: Mapping[str, str]) -> str:
    """`with_remedies` for an image build, which talks to the proxy itself. It blocks while it tries that proxy."""
    problems = [finding.detail for finding in asyncio.run(diagnose_network(env)) if not finding.works]
    explained = with_remedies(failure, env, problems)
    is_unreached = not problems and explained.endswith(f"{MAY_NOT_ANSWER}.")
    return f"{explained} {_OUT_OF_THE_BUILDS_REACH}" if is_unreached else explained


def _check_bundle(env: Mapping[str, str]) -> Diagnosis:
    try:
        count = client_context(host_bundle(env)).cert_store_stats()["x509"]
    except SettingsError as error:
        return Diagnosis("certificates", False, str(error))
    source = f"{env['SSL_CERT_FILE']} (SSL_CERT_FILE)" if env.get("SSL_CERT_FILE") else "the system's trust store"
    return Diagnosis("certificates", True, f"{count} from {source}")


async def _proxied_target(network: HostNetwork, url: str | None) -> SplitResult | None:
    """`url`, or the first of the host's registries, if the proxy is the way there."""
    urls = [url] if url else (await asyncio.to_thread(find_registries, network.env)).in_use
    for target in map(urlsplit, urls):
        if network.proxies.applies(target.hostname or "", port_of(target), plain_http=target.scheme == "http"):
            return target
    return None


async def _probe(network: HostNetwork, target: SplitResult, *, verify: bool) -> None:
    host, port = target.hostname or "", port_of(target)
    proxy = network.proxies.server_for(host, port, plain_http=target.scheme == "http")
    assert proxy
    async with asyncio.timeout(_PROBE_SECONDS):
        if target.scheme == "http":
            server = await network.connect_for_http(host, port)
        elif verify:
            server = HttpPeer(h11.CLIENT, await network.secure(await network.connect(host, port), host))
        else:
            return (await network.connect(host, port)).close()
        try:
            server.queue(h11.Request(method="HEAD", target="/", headers=[("host", host_and_port(host, port))]))
            server.queue(h11.EndOfMessage())
            await server.flush()
            answer = await server.receive()
        finally:
            server.stream.abort()
    if isinstance(answer, h11.Response) and is_from_a_proxy(answer):  # one that opens TLS refuses only now
        raise proxy.refusal(answer.status_code, host, port)
