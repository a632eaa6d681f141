"""Asks a model's server what it has, before a sandbox starts. It only lists models, which no API bills."""

import asyncio
import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

import aiohttp

from harness._util.codec import loads
from harness.errors import SettingsError
from harness.sandbox.network.host_proxy import ProxyError
from harness.sandbox.network.model_api import is_local_host, split_model_url
from harness.sandbox.network.patterns import is_host
from mock_sandbox.gateway.model_routes import model_route_to
from mock_sandbox.gateway.outbound.dialling import explain
from mock_sandbox.gateway.outbound.model_client import ModelClient

ClientApi = Literal["anthropic", "openai", "gemini"]

_ANSWER_SECONDS = 10
_LIST_BYTES = 4 * 1024 * 1024
_LIST_PATHS = {"openai": "/models", "anthropic": "/v1/models", "gemini": "/v1beta/models"}


@dataclass(frozen=True, slots=True)
class ModelList:
    """The answer to a request for a server's models. `names` is empty if it has no such list."""

    status: int
    names: list[str]


def base_url(text: str, api: ClientApi) -> str:
    """What `--model-url` stands for, in the form that the API's client wants. Raises `SettingsError`."""
    text = text.strip()
    if "://" not in text:
        parts = split_model_url(f"http://{text}", "--model-url")
        host = parts.hostname or ""
        is_plain = is_local_host(host) or "." not in host or parts.port not in (None, 443)
        text = f"{'http' if is_plain else 'https'}://{text}"
    parts = split_model_url(text, "--model-url")
    host = parts.hostname or ""
    # A resolver takes a port on its own for an address, and the rest of a mistyped scheme for a name.
    if not is_host(host) or host.isdigit() or host in ("http", "https"):
        raise SettingsError("--model-url has no valid host name. It must look like http://localhost:11434/v1")
    model_route_to(parts)  # refuses a login or a query, which would be stored with the session
    path = re.sub(r"/(chat/completions|responses|messages|models)$", "", parts.path.rstrip("/"))
    # OpenAI's client wants the version in its base URL, and the others add it themselves.
    path = (path or "/v1") if api == "openai" else re.sub(r"/v1(beta)?$", "", path)
    return f"{parts.scheme}://{parts.netloc}{path}"


async def list_models(url: str, api: ClientApi, key_headers: dict[str, str]) -> ModelList:
    """Raises `SettingsError`, with the cause and the remedy, if the server does not answer."""
    target = model_route_to(urlsplit(url)).rstrip("/") + _LIST_PATHS[api]
    headers = key_headers | ({"anthropic-version": "2023-06-01"} if api == "anthropic" else {})
    is_tls = url.startswith("https:")
    client = ModelClient(aiohttp.ClientTimeout())
    try:
        async with (
            asyncio.timeout(_ANSWER_SECONDS),
            await client.request("GET", target, headers=headers) as response,
        ):
            body = bytearray()
            while len(body) < _LIST_BYTES and (piece := await response.content.readany()):
                body += piece
            return ModelList(response.status, _names_in(bytes(body)) if response.status == 200 else [])
    except ProxyError as error:
        problem = str(error)
    except aiohttp.ClientConnectorCertificateError as error:
        problem = f"its certificate is not trusted: {explain(error.certificate_error)}"
    except aiohttp.ClientSSLError:
        problem = "it does not speak TLS. Try http://"
    except aiohttp.ClientConnectorError as error:
        problem = f"{explain(error.os_error)}. Start its server, or correct the host and port"
    except TimeoutError:
        problem = f"it gave no answer in {_ANSWER_SECONDS} seconds. Check its server, and the host and port"
    except aiohttp.ClientError:
        problem = f"it gave no HTTP answer. Check the port{'' if is_tls else ', or try https://'}"
    finally:
        await client.close()
    raise SettingsError(f"The model at {url} cannot be reached: {problem}.")


def _names_in(body: bytes) -> list[str]:
    try:
        listed = loads(body)
        names = [model.get("id") or model["name"] for model in listed.get("data") or listed["models"]]
        return [name.removeprefix("models/") for name in names]
    except (ValueError, LookupError, TypeError, AttributeError):
        return []
