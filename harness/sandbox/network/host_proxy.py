"""The HTTP proxy that the host's variables name: which traffic it takes, what to say to it, and what its answers mean.

There is no I/O here. No message quotes a variable's value, as that may hold a password.
"""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_network
from urllib.parse import quote, unquote_to_bytes, urlsplit

from harness._util.redaction import Secrets
from harness.errors import SettingsError
from harness.sandbox.network.model_api import is_local_host
from harness.sandbox.network.patterns import is_host, literal_address, normal_host

PROXY_VARIABLE = re.compile(r"(https?|all|no)_proxy|(HTTPS?|ALL|NO)_PROXY")
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
SET_THE_LOGIN = (
    "Set {variable} to http://USER:PASSWORD@HOST:PORT, with special characters percent-encoded. "
    "For NTLM or Kerberos, name a local relay such as px or cntlm there"
)

_URL = re.compile(r"(?:(?P<scheme>[A-Za-z][A-Za-z0-9+]*)://)?(?:(?P<login>.*)@)?(?P<place>[^/]*)(/.*)?", re.DOTALL)
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] (\d{3})\b")
_ENTRY_WITH_PORT = re.compile(r"(\[.*\]|[^:]*):(\d+)")


class ProxyError(ConnectionError):
    """The host's proxy cannot be used, or refused. The message has the remedy, and a sandbox may read it."""


@dataclass(frozen=True, slots=True)
class ProxyServer:
    """One proxy, and the variable that names it. `str` gives words for it that have no login."""

    variable: str
    is_tls: bool
    host: str
    port: int
    login: tuple[bytes, bytes] | None = field(repr=False)

    def __str__(self) -> str:
        return f"the proxy at {host_and_port(self.host, self.port)} ({self.variable})"

    @property
    def url(self) -> str:
        """Its URL, login included, in the spelling that every tool accepts."""
        login = ":".join(quote(part, safe="") for part in self.login) + "@" if self.login else ""
        return f"{'https' if self.is_tls else 'http'}://{login}{host_and_port(self.host, self.port)}"

    @property
    def token(self) -> str | None:
        """Its login as Basic authentication writes it."""
        return base64.b64encode(b":".join(self.login)).decode() if self.login else None

    @property
    def headers(self) -> list[tuple[str, str]]:
        """What to add to each request to it."""
        return [("Proxy-Authorization", f"Basic {self.token}")] if self.login else []

    def tunnel_request(self, host: str, port: int) -> bytes:
        """The request for a tunnel."""
        target = host_and_port(host, port)
        headers = "".join(f"{name}: {value}\r\n" for name, value in [("Host", target), *self.headers])
        return f"CONNECT {target} HTTP/1.1\r\n{headers}\r\n".encode()

    def check_tunnel(self, answer: bytes, host: str, port: int) -> None:
        """Raise `ProxyError` unless the head of this answer opens the tunnel."""
        found = _STATUS_LINE.match(answer)
        if not found:
            raise ProxyError(f"{self} gave no HTTP answer. Check its port and scheme in {self.variable}")
        if not found[1].startswith(b"2"):
            raise self.refusal(int(found[1]), host, port)

    def refusal(self, status: int, host: str, port: int) -> ProxyError:
        """The error for an answer of the proxy's own. Its page is never quoted, since some repeat the login."""
        target = host_and_port(host, port)
        if status in (401, 407):
            what = "refused the user name or password" if self.login else "wants a password"
            return ProxyError(f"{self} {what} ({status}). {SET_THE_LOGIN.format(variable=self.variable)}")
        what = "does not allow" if status < 500 else "could not reach"
        remedy = "Ask its administrator to allow that" if status < 500 else "Check the name and port"
        return ProxyError(
            f"{self} {what} {target} ({status}). {remedy}, or add the host to NO_PROXY if it can be reached directly"
        )

    def unreachable(self, cause: str) -> ProxyError:
        """The error for a proxy that gives no answer."""
        return ProxyError(
            f"{self} does not answer ({cause}). Check its address and your VPN, "
            f"or unset {self.variable} if this network has no proxy"
        )


class ProxySettings:
    """What `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` say. Lower case wins, as for curl.

    A value is checked only when traffic needs it, so that a bad one stops no work that stays on the machine.
    """

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self.unproxied = self._setting("no_proxy")[1].replace(",", " ").replace(";", " ").split()
        """The entries of `NO_PROXY`."""

    def is_set(self, *, plain_http: bool = False) -> bool:
        """Whether a variable names a proxy for tunnels, or for plain HTTP."""
        return bool(self._named(plain_http)[1])

    @property
    def is_used(self) -> bool:
        """Whether any traffic goes to a proxy."""
        return (self.is_set() or self.is_set(plain_http=True)) and "*" not in self.unproxied

    def server(self, *, plain_http: bool = False) -> ProxyServer | None:
        """The proxy for tunnels, or for plain HTTP. Raises `SettingsError` if its URL cannot be used."""
        variable, value = self._named(plain_http)
        return _parse(variable, value) if value else None

    def applies(self, host: str, port: int, *, plain_http: bool = False) -> bool:
        """Whether traffic for `host` goes to a proxy. What is spelt as this machine or its network never does."""
        return self.is_set(plain_http=plain_http) and not is_local_host(host) and not self.excludes(host, port)

    def server_for(self, host: str, port: int, *, plain_http: bool = False) -> ProxyServer | None:
        """The proxy that takes traffic for `host`, if one does. Raises `ProxyError` if its URL cannot be used."""
        try:
            return self.server(plain_http=plain_http) if self.applies(host, port, plain_http=plain_http) else None
        except SettingsError as error:
            raise ProxyError(str(error).removesuffix(".")) from None

    def missing_for(self, host: str, port: int, *, plain_http: bool = False) -> str | None:
        """The variable that would send `host` to a proxy, if only the one for the other kind of traffic is set."""
        if self.is_used and not (
            self.is_set(plain_http=plain_http) or is_local_host(host) or self.excludes(host, port)
        ):
            return "HTTP_PROXY" if plain_http else "HTTPS_PROXY"
        return None

    def excludes(self, host: str, port: int) -> bool:
        """Whether `NO_PROXY` has `*`, the host, a domain above it or a range with it, with this port or with none."""
        return any(_covers(entry, normal_host(host), port) for entry in self.unproxied)

    def variables(self) -> dict[str, str]:
        """The settings for another program, well formed and in both cases. Raises `SettingsError` as `server` does."""
        if not self.is_used:
            return {}
        servers = {"https_proxy": self.server(), "http_proxy": self.server(plain_http=True)}
        urls = {name: server.url for name, server in servers.items() if server}
        return in_both_cases(urls | {"no_proxy": ",".join(dict.fromkeys([*LOOPBACK_HOSTS, *self.unproxied]))})

    def hide(self, text: str) -> str:
        """`text`, which another program wrote, without a proxy's password."""
        secrets = Secrets()
        for name, value in self._env.items():
            if PROXY_VARIABLE.fullmatch(name) and (login := _parts(_trimmed(value))["login"]):
                user, _, written = login.partition(":")
                in_url = ":".join(quote(_decoded(part), safe="") for part in (user, written)) + "@"
                for spelling in (f"{login}@", in_url, quote(in_url, safe="")):  # the last is that URL within a query
                    text = text.replace(spelling, "")
                decoded = _decoded(login)
                password = decoded.partition(b":")[2].decode(errors="replace")
                secrets.add([written, password, base64.b64encode(decoded).decode()])
        return str(secrets.hide(text))

    def _named(self, plain_http: bool) -> tuple[str, str]:
        own = self._setting("http_proxy" if plain_http else "https_proxy")
        return own if own[1] else self._setting("all_proxy")

    def _setting(self, name: str) -> tuple[str, str]:
        """The spelling of the variable that counts, and its value."""
        if value := _trimmed(self._env.get(name, "")):
            return name, value
        return name.upper(), _trimmed(self._env.get(name.upper(), ""))


def host_and_port(host: str, port: int) -> str:
    """Both as a URL has them."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def in_both_cases(variables: Mapping[str, str]) -> dict[str, str]:
    """Variables with lower-case names, and the same in upper case. Tools differ in which they read."""
    return {**variables, **{name.upper(): value for name, value in variables.items()}}


def _trimmed(value: str) -> str:
    return value.strip().strip("\"'")  # an env file keeps the quotes that a shell would take off


def _decoded(written: str) -> bytes:
    return unquote_to_bytes(written.encode(errors="surrogateescape"))  # a variable need not be UTF-8


def _parts(url: str) -> re.Match[str]:
    """The login ends at the last `@`, so a password that was not percent-encoded works too."""
    found = _URL.fullmatch(url)
    assert found  # each part may be empty
    return found


def _parse(variable: str, url: str) -> ProxyServer:
    parts = _parts(url)
    scheme = (parts["scheme"] or "http").lower()
    if scheme.startswith("socks"):
        raise SettingsError(
            f"{variable} names a {scheme} proxy, and only HTTP proxies can be used. "
            f"Name one in HTTPS_PROXY and HTTP_PROXY, or unset {variable}."
        )
    with suppress(ValueError):
        place = urlsplit(f"//{parts['place']}")
        host = normal_host(place.hostname or "")
        if scheme in ("http", "https") and is_host(host) and host not in ("http", "https") and place.port != 0:
            user, _, password = (parts["login"] or "").partition(":")
            login = (_decoded(user), _decoded(password)) if parts["login"] else None
            return ProxyServer(
                variable, scheme == "https", host, place.port or (80 if scheme == "http" else 443), login
            )
    raise SettingsError(
        f"{variable} is not a proxy's URL. Write it as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT."
    )


def _covers(entry: str, host: str, port: int) -> bool:
    name = entry.rpartition("://")[2].rstrip("/")
    if found := _ENTRY_WITH_PORT.fullmatch(name):
        if int(found[2]) != port:
            return False
        name = found[1]
    if name == "*":
        return True
    if address := literal_address(host):
        try:
            return address in ip_network(name.strip("[]"), strict=False)
        except ValueError:
            return False
    domain = normal_host(name).lstrip("*.")
    return bool(domain) and f".{host}".endswith(f".{domain}")
