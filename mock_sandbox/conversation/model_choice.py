"""Which model a conversation calls and with which key, settled before its sandbox starts."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from harness.adapters.acp.profile import Profile
from harness.adapters.deepagents.bridge.model.access import OPENAI_PREFIX
from harness.errors import SettingsError
from harness.sandbox.credentials import find_gateway
from harness.sandbox.network.model_api import split_model_url
from harness.terminal import printable
from mock_sandbox.conversation.model_server import ClientApi, ModelList, base_url, list_models
from mock_sandbox.conversation.options import Options
from mock_sandbox.conversation.saved import SavedConversation
from mock_sandbox.gateway import needs_model_route

_NAMES_SHOWN = 10
_ANTHROPIC_PREFIX = "anthropic:"
_KEY_HEADERS = {"ANTHROPIC_API_KEY": "x-api-key", "GEMINI_API_KEY": "x-goog-api-key"}


@dataclass(frozen=True, slots=True)
class ModelChoice:
    """The agent's model, and its `auth` if that is not the environment."""

    name: str | None
    auth: dict[str, str] | None = None


@dataclass(frozen=True, slots=True)
class _Client:
    """How an agent is told of a model: the variables for its URL and key, and what goes before its name."""

    url_variable: str
    key_variables: tuple[str, ...]
    prefix: str

    @property
    def api(self) -> ClientApi:
        if "ANTHROPIC" in self.url_variable:
            return "anthropic"
        return "gemini" if "GEMINI" in self.url_variable else "openai"

    def keys(self) -> dict[str, str]:
        return {name: os.environ[name] for name in self.key_variables if os.environ.get(name)}

    def key_headers(self) -> dict[str, str]:
        for name, key in self.keys().items():
            if not key.strip().isprintable():
                raise SettingsError(f"{name} holds a line break or another control character.")
            header = _KEY_HEADERS.get(name)
            return {header: key.strip()} if header else {"authorization": f"Bearer {key.strip()}"}
        return {}


_ANTHROPIC = _Client("ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "")
_OPENAI = _Client("OPENAI_BASE_URL", ("OPENAI_API_KEY",), OPENAI_PREFIX)


async def choose_model(
    saved: SavedConversation, options: Options, profile: Profile | None, notice: Callable[[str], None]
) -> ModelChoice:
    """Raises `SettingsError` if the model cannot be reached, or lacks the key that it needs."""
    client = _client_of(profile) if profile else _client_of_deep_agents(saved, options)
    if saved.model_url:
        if not client:
            raise SettingsError(f"--model-url does not work with {saved.agent}: its profile has no URL variable.")
        return await _choose_at(saved, base_url(saved.model_url, client.api), client, notice)
    has_gateway = "provider_authentication" in profile.agent if profile else client is _ANTHROPIC
    if has_gateway and find_gateway("auto"):
        return ModelChoice(saved.model)
    url = os.environ.get(client.url_variable, "").strip() if client else ""
    if client and url and await _is_local(url, client.url_variable, saved):
        found_at, listed = await _find_models(url, client)
        if found_at != url:
            raise SettingsError(f"The server has no API at {url}. Set {client.url_variable} to {found_at}")
        _judge(url, listed, client, notice)
    elif profile:
        keys = list(dict.fromkeys(credential.variable for credential in profile.credentials))
        if keys and not _has_any(keys, options):
            notice(_no_key(keys))  # no error, as an agent may have a login of its own
    elif client and not _has_any(list(client.key_variables), options) and not (url and client is _OPENAI):
        problem = _no_key(list(client.key_variables[:1]))
        if os.environ.get(_OPENAI.url_variable) and not options.needs_anthropic_api:
            problem += f" For the server in {_OPENAI.url_variable}, give --model {OPENAI_PREFIX}NAME."
        raise SettingsError(problem)
    return ModelChoice(saved.model)


async def _choose_at(saved: SavedConversation, url: str, client: _Client, notice: Callable[[str], None]) -> ModelChoice:
    listed = ModelList(404, [])
    if await _is_local(url, "--model-url", saved):
        url, listed = await _find_models(url, client)
        _judge(url, listed, client, notice)
    elif url.startswith("https:"):  # on the internet, a key is not sent in the clear
        listed = await list_models(url, client.api, client.key_headers())
        _judge(url, listed, client, notice)
    api_prefix = OPENAI_PREFIX if client.api == "openai" else _ANTHROPIC_PREFIX
    name = (saved.model or "").removeprefix(client.prefix).removeprefix(api_prefix)
    known = printable(", ".join(listed.names[:_NAMES_SHOWN])) + (" and more" if listed.names[_NAMES_SHOWN:] else "")
    if not name and len(listed.names) == 1:
        name = listed.names[0]
    elif not name and (listed.names or client.prefix):
        raise SettingsError("--model-url needs --model NAME." + (f" The server has: {known}." if known else ""))
    elif listed.names and not {name, f"{name}:latest"} & set(listed.names):
        notice(f"The server does not list the model {name}. It has: {known}.")  # some servers take any name
    return ModelChoice(client.prefix + name if name else None, {client.url_variable: url, **client.keys()})


async def _find_models(url: str, client: _Client) -> tuple[str, ModelList]:
    """The base URL at which a local server lists its models: `url`, or that with its version added or taken off."""
    listed = await list_models(url, client.api, client.key_headers())
    base = url.rstrip("/")
    unversioned = base.removesuffix("/v1").removesuffix("/v1beta")
    other = f"{unversioned}/v1" if client.api == "openai" else unversioned
    if listed.status == 404 and other != base:
        listed_there = await list_models(other, client.api, client.key_headers())
        if listed_there.status in (200, 401, 403):
            return other, listed_there
    return url, listed


def _judge(url: str, listed: ModelList, client: _Client, notice: Callable[[str], None]) -> None:
    """Refuse a key that cannot work. Other answers get a notice, as a server with no list may still take a turn."""
    given = next(iter(client.keys()), None)
    if listed.status == 401 and given:
        raise SettingsError(f"The model at {url} refuses the key in {given}. Set that to the server's own key.")
    if listed.status in (401, 403) and not given:
        raise SettingsError(f"The model at {url} wants a key. Set {' or '.join(client.key_variables) or 'one'}.")
    if listed.status >= 500:
        advice = "It may still be loading."
    elif listed.status == 404:
        advice = "If the turn fails, check the port and the path."
    elif 300 <= listed.status < 400:
        advice = "A redirect fails the turn, so give the URL that the redirect leads to."
    else:
        return
    notice(f"The server at {url} answers HTTP {listed.status} when asked for its models. {advice}")


def _client_of(profile: Profile) -> _Client | None:
    for place in profile.adapter().settings.model_urls:
        if "." not in place.variable:
            return _Client(place.variable, tuple(place.key_variables), place.model_prefix)
    return None


def _client_of_deep_agents(saved: SavedConversation, options: Options) -> _Client:
    """A server of the user's own most often speaks OpenAI's API, so a bare name there means that one."""
    name = saved.model or ""
    if name.startswith(OPENAI_PREFIX):
        if options.needs_anthropic_api:
            raise SettingsError(
                "A transcript of Deep Agents holds Anthropic's API, which Ollama, llama.cpp and vLLM serve too. "
                f"Leave out {OPENAI_PREFIX!r}."
            )
        return _OPENAI
    is_anthropic = options.needs_anthropic_api or name.startswith((_ANTHROPIC_PREFIX, "claude"))
    return _OPENAI if saved.model_url and not is_anthropic else _ANTHROPIC


async def _is_local(url: str, source: str, saved: SavedConversation) -> bool:
    return await needs_model_route(split_model_url(url, source).hostname or "", saved.routes)


def _has_any(keys: list[str], options: Options) -> bool:
    return any(os.environ.get(name) or name in options.env for name in keys)


def _no_key(keys: list[str]) -> str:
    return f"The agent has no key. Set {' or '.join(keys)}, or use --model-url or --script."
