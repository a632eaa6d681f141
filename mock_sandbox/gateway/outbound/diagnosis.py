"""Says what is wrong with the host's proxy or trust store, and how to mend it."""

import asyncio
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

import h11

from harness.errors import SettingsError
from harness.sandbox.network.host_proxy import ProxyError, ProxySettings, host_and_port
from harness.sandbox.network.trust import ADD_THE_CA, client_context, host_bundle, tells_of_unknown_ca
from mock_sandbox.gateway.host import host_environment
from mock_sandbox.gateway.outbound.dialling import HostNetwork, explain
from mock_sandbox.gateway.registries import find_registries, port_of

_PROBE_SECONDS = 20
_PROBLEMS_SHOWN = 3
_NO_WAY_OUT = re.compile(
    r"dns error|failure (in name resolution|resolving)|could not resolve|EAI_AGAIN|Network is unreachable",
    re.IGNORECASE,
)
_NAME_A_PROXY = "If this network's way out is a proxy, name it in both HTTPS_PROXY and HTTP_PROXY"
# For what goes wrong in a build although the proxy serves this program.
_BUILD_REMEDIES = {
    r"\b403 +Forbidden|E403": "The proxy may not allow that host (403). Ask its administrator to, or use a mirror",
    r"could not (connect to|resolve)|unable to connect|cannot connect to proxy|ECONNREFUSED": (
        "The build runs on the engine's network, and may not reach the proxy from there. For an engine in a virtual "
        "machine or on another host, name the proxy by an address that both can reach, which 127.0.0.1 is not"
    ),
}


class NetworkFinding(NamedTuple):
    """What was tried, whether it works, and the details or the remedy. No password is in it."""

    subject: str
    works: bool
    detail: str


async def diagnose_network(env: Mapping[str, str] | None = None, url: str | None = None) -> list[NetworkFinding]:
    """Findings on the `proxy` and the `certificates` of a host with the variables `env`, by default this program's.

    With a proxy, it connects through that to `url`, by default the host's Python index. Without, it uses no network.
    """
    env = host_environment() if env is None else env
    trust = await asyncio.to_thread(_check_bundle, env)
    network = HostNetwork(env)
    if not network.proxies.is_used:
        return [NetworkFinding("proxy", True, "none; HTTPS_PROXY and HTTP_PROXY would name one"), trust]
    try:
        servers = [network.proxies.server(), network.proxies.server(plain_http=True)]
        for server in filter(None, servers):
            (await network.reach(server)).close()
    except (SettingsError, ProxyError) as error:
        return [NetworkFinding("proxy", False, _sentence(str(error))), trust]

    detail = f"{servers[0] or servers[1]} answers"
    if target := await _proxied_target(network, url):
        place = host_and_port(target.hostname or "", port_of(target))
        try:
            await _probe(network, target, verify=trust.works)
            detail += f", and leads to {place}"
        except ProxyError as error:
            return [NetworkFinding("proxy", False, _sentence(str(error))), trust]
        except (OSError, h11.ProtocolError) as error:
            problem = f"{place} cannot be reached through the proxy: {explain(error)}."
            if not tells_of_unknown_ca(problem):
                return [NetworkFinding("proxy", False, problem), trust]
            trust = NetworkFinding("certificates", False, problem)
    if not servers[0]:
        detail += ". HTTPS goes directly, as HTTPS_PROXY is not set"
    if not servers[1]:
        detail += ". Plain HTTP, which the image build uses, goes directly, as HTTP_PROXY is not set"
    return [NetworkFinding("proxy", True, detail), trust]


def with_remedies(failure: str, env: Mapping[str, str], problems: Iterable[str] = ()) -> str:
    """What an installer said when it failed, with no proxy's password, and then the likely causes and remedies.

    `problems` are those that the gateway or the proxy had meanwhile, of which an installer shows only a status.
    """
    proxies = ProxySettings(env)
    notes = list(dict.fromkeys(problems))[-_PROBLEMS_SHOWN:]
    seen = "\n".join([failure, *notes])
    if tells_of_unknown_ca(seen) and ADD_THE_CA not in seen:
        notes.append(f"A certificate is not trusted. {ADD_THE_CA}")
    if _NO_WAY_OUT.search(seen) and not (proxies.is_set() and proxies.is_set(plain_http=True)):
        notes.append(_NAME_A_PROXY)
    return "\n".join([proxies.hide(failure), *map(_sentence, notes)])


def explain_build_failure(failure: str, env: Mapping[str, str]) -> str:
    """`with_remedies` for an image build, which talks to the proxy itself. It blocks while it tries that proxy."""
    problems = [finding.detail for finding in asyncio.run(diagnose_network(env)) if not finding.works]
    if not problems and ProxySettings(env).is_used:
        problems = [remedy for sign, remedy in _BUILD_REMEDIES.items() if re.search(sign, failure, re.IGNORECASE)]
    return with_remedies(failure, env, problems)


def _check_bundle(env: Mapping[str, str]) -> NetworkFinding:
    try:
        count = client_context(host_bundle(env)).cert_store_stats()["x509"]
    except SettingsError as error:
        return NetworkFinding("certificates", False, str(error))
    source = f"{env['SSL_CERT_FILE']} (SSL_CERT_FILE)" if env.get("SSL_CERT_FILE") else "the system's trust store"
    return NetworkFinding("certificates", True, f"{count} from {source}")


async def _proxied_target(network: HostNetwork, url: str | None) -> SplitResult | None:
    """`url`, or the first of the host's registries, if the proxy is the way there."""
    urls = [url] if url else (await asyncio.to_thread(find_registries, network.env)).in_use
    for target in map(urlsplit, urls):
        if network.proxies.applies(target.hostname or "", port_of(target), plain_http=target.scheme == "http"):
            return target
    return None


async def _probe(network: HostNetwork, target: SplitResult, *, verify: bool) -> None:
    host, port = target.hostname or "", port_of(target)
    async with asyncio.timeout(_PROBE_SECONDS):
        if target.scheme == "https":
            stream = await network.connect(host, port)
            (await network.secure(stream, host) if verify else stream).close()
            return
        server = await network.connect_for_http(host, port)
        try:
            server.queue(h11.Request(method="HEAD", target="/", headers=[("host", host)]))
            server.queue(h11.EndOfMessage())
            await server.flush()
            await server.receive()
        finally:
            server.stream.abort()


def _sentence(text: str) -> str:
    start = "The" + text[3:] if text.startswith("the ") else text  # any other first word may be a name
    return start.removesuffix(".") + "."
