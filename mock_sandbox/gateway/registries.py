"""The package registries that the host is configured for, as pip, uv, npm and conda themselves report them."""

import base64
import functools
import logging
import re
import subprocess
import sys
import threading
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from harness.errors import SettingsError
from harness.sandbox.network.host_proxy import ProxyError, ProxySettings
from harness.sandbox.network.patterns import is_host, normal_host
from harness.sandbox.network.policy import RequestMatch, RequestTransformation, Transform
from harness.sandbox.network.trust import client_context, host_bundle

_log = logging.getLogger(__name__)
_asking = threading.Lock()

_URL = re.compile(r"https?://[^\s'\"\\]+")
_UV_DEFAULT_INDEX = re.compile(r"--default-index\b.*?(https://[^\s>)]+)", re.DOTALL)
_LINKED_ORIGIN = re.compile(r"""href=["'](https://[^/"'\s]+)""")
_INDEX_SECONDS = 5


@dataclass(frozen=True, repr=False)
class Registries:
    """The URLs of package registries. They may hold passwords, so it has no `repr`."""

    urls: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    """What aims a sandbox's installers at the same mirrors. No credentials are in them."""
    default_index: str | None = None
    """The one of `urls` that keeps its files on another host, which `find_file_hosts` finds."""

    def including(self, urls: Iterable[str]) -> "Registries":
        """A copy with more URLs."""
        return replace(self, urls=(*self.urls, *urls))

    def is_default_index(self, host: str) -> bool:
        """Whether `host` is that of `default_index`."""
        return self.default_index is not None and urlsplit(self.default_index).hostname == host

    @property
    def in_use(self) -> list[str]:
        """The Python index that installers ask first, and npm's registry."""
        urls = [self.variables.get("UV_DEFAULT_INDEX", self.default_index), self.variables.get("NPM_CONFIG_REGISTRY")]
        return [url.geturl() for _, url in _parsed(filter(None, urls))]

    @functools.cached_property
    def origins(self) -> frozenset[tuple[str, int]]:
        """The host and port of each URL that is well formed."""
        return frozenset(origin for origin, _ in _parsed(self.urls))

    @functools.cached_property
    def logins(self) -> list[RequestTransformation]:
        """A password in a mirror's URL is added on the way out, like any other credential."""
        return [
            RequestTransformation(match=RequestMatch(host=host, port=port), transform=Transform(headers=_login(url)))
            for (host, port), url in _parsed(self.urls)
            if url.username
        ]


def find_registries(env: Mapping[str, str]) -> Registries:
    """The registries of a host with these variables. It blocks the first time, while the installers are asked."""
    with _asking:
        return _find(frozenset(env.items()))


@functools.lru_cache(maxsize=8)
def _find(variables: frozenset[tuple[str, str]]) -> Registries:
    env = dict(variables)
    with ThreadPoolExecutor() as pool:
        asking_npm = pool.submit(
            _ask, ["npm", "config", "get", "registry", "--update-notifier=false", "--logs-max=0"], env
        )
        asking_pip = pool.submit(_ask, [sys.executable, "-m", "pip", "config", "list"], env)
        asking_conda = pool.submit(_conda_channels, env)
        python_builds = _python_builds(env)
        default_index = _default_index()
    conda = asking_conda.result()
    npm = _URL.findall(asking_npm.result())
    pip = asking_pip.result()
    uv_main, uv_extra = _uv_indexes(env)
    main = [*uv_main, *_pip_setting(pip, "index-url")]
    extra = [*uv_extra, *_pip_setting(pip, "extra-index-url")]
    settings = {
        "PIP_INDEX_URL": main[:1],
        "UV_DEFAULT_INDEX": main[:1],
        "PIP_EXTRA_INDEX_URL": extra,
        "UV_INDEX": extra,
        "NPM_CONFIG_REGISTRY": npm,
        "CONDA_CHANNEL_ALIAS": conda,
        "UV_PYTHON_INSTALL_MIRROR": _URL.findall(env.get("UV_PYTHON_INSTALL_MIRROR", "")),
    }
    for_sandbox = {name: " ".join(map(_without_login, urls)) for name, urls in settings.items() if urls}
    defaults = [default_index] if default_index else []
    return Registries((*main, *extra, *npm, *conda, *python_builds, *defaults), for_sandbox, default_index)


def _conda_channels(env: Mapping[str, str]) -> list[str]:
    """The URL under which the host's conda finds its channels, if it has one."""
    for command in (["micromamba", "config", "list", "--all"], ["conda", "config", "--show"]):
        if found := _URL.findall(_ask([*command, "channel_alias"], env)):
            return [found[0].rstrip("/")]
    return []


def _python_builds(env: Mapping[str, str]) -> list[str]:
    """The URL of one of the Pythons that uv downloads."""
    from uv import find_uv_bin

    listing = _ask([find_uv_bin(), "python", "list", "cpython", "--only-downloads", "--show-urls", "--offline"], env)
    return _URL.findall(listing)[:1]


def _default_index() -> str | None:
    """The index that installers use when nothing is configured."""
    from uv import find_uv_bin

    found = _UV_DEFAULT_INDEX.search(_ask([find_uv_bin(), "pip", "install", "--help"], {}))
    return found[1] if found else None


def find_file_hosts(index: str, env: Mapping[str, str]) -> list[str]:
    """The origins that an index keeps its files at, or none if it does not answer. It blocks while it asks.

    No installer prints them, so they are read from the links on the index's page for one project.
    """
    import httpx

    try:
        trusted = client_context(host_bundle(env))
        url = urlsplit(f"{index.rstrip('/')}/pip/")
        server = ProxySettings(env).server_for(url.hostname or "", port_of(url), plain_http=url.scheme == "http")
        proxy = httpx.Proxy(server.url, ssl_context=trusted if server.is_tls else None) if server else None
        with httpx.Client(transport=httpx.HTTPTransport(verify=trusted, proxy=proxy), trust_env=False) as client:
            page = client.get(url.geturl(), timeout=_INDEX_SECONDS)
        page.raise_for_status()
    except (httpx.HTTPError, ProxyError, SettingsError) as error:
        _log.info("%s did not say where its files are: %s", index, error)
        return []
    return sorted(set(_LINKED_ORIGIN.findall(page.text)))


def _without_login(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url)


def port_of(url: SplitResult) -> int:
    """The port that an HTTP or HTTPS URL names or implies. Raises `ValueError` if it is not a port's number."""
    if url.port:
        return url.port
    return 443 if url.scheme == "https" else 80


def _ask(command: list[str], env: Mapping[str, str]) -> str:
    """The output of a tool that the host may well lack. It runs outside any project, whose files are not the host's."""
    try:
        done = subprocess.run(command, env=env, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        _log.debug("%s did not name its registries: %s", command[0], error)
        return ""
    return done.stdout.decode(errors="replace")


def _pip_setting(listing: str, key: str) -> list[str]:
    """The URLs in force for `key`, given lines such as `global.index-url='...'`."""
    for section in (":env:", "install", "global"):
        if found := re.search(rf"^{section}\.{key}=(.*)", listing, re.MULTILINE):
            return _URL.findall(found[1])
    return []


def _uv_indexes(env: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """uv's main indexes and its extra ones, each with the strongest setting first."""
    main = [env.get("UV_DEFAULT_INDEX", ""), env.get("UV_INDEX_URL", "")]
    extra = [env.get("UV_INDEX", ""), env.get("UV_EXTRA_INDEX_URL", "")]
    for path in _uv_files(env):
        try:
            config = tomllib.loads(path.read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            _log.debug("%s names no registries: %s", path, type(error).__name__)
            continue
        for table in (config.get("pip", {}), config):
            main.append(table.get("index-url", ""))
            extra.extend(table.get("extra-index-url", ()))
            for index in table.get("index", ()):
                if index.get("explicit"):
                    continue
                if index.get("default"):
                    main.append(index.get("url", ""))
                else:
                    extra.append(index.get("url", ""))
    return _URL.findall(" ".join(main)), _URL.findall(" ".join(extra))


def _uv_files(env: Mapping[str, str]) -> list[Path]:
    if chosen := env.get("UV_CONFIG_FILE"):
        return [Path(chosen)]
    user = env.get("XDG_CONFIG_HOME") or f"{env.get('HOME', '')}/.config"
    system = (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [Path(folder, "uv", "uv.toml") for folder in (user, *system, "/etc")]


def _parsed(urls: Iterable[str]) -> Iterator[tuple[tuple[str, int], SplitResult]]:
    for text in urls:
        try:
            url = urlsplit(text.strip())
            host = normal_host(url.hostname or "")
            port = port_of(url)
        except ValueError:
            continue
        if is_host(host):
            yield (host, port), url


def _login(url: SplitResult) -> dict[str, str]:
    login = unquote(f"{url.username}:{url.password or ''}")
    return {"authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
