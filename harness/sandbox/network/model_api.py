"""Which URLs are those of a model near the user, and which requests make up a model's API."""

import re
from urllib.parse import SplitResult, urlsplit

from harness.errors import SettingsError
from harness.sandbox.network.access import is_public
from harness.sandbox.network.patterns import literal_address, normal_host

_VERSION = r"(/v1|/v1beta|/v1alpha)?"
_NAME = r"\w[\w.:@-]*"  # no dot segment, and nothing encoded
_OPENAI_CALL = r"(chat/)?completions|responses(/compact|/input_tokens)?|embeddings"
_GEMINI_CALL = rf"models(/{_NAME})+:(generateContent|streamGenerateContent|countTokens|embedContent)"
_PATHS = {
    "POST": rf"messages(/count_tokens)?|{_OPENAI_CALL}|{_GEMINI_CALL}",
    "GET": rf"models(/{_NAME})?",
}
_LONGEST_PATH = 2000


def split_model_url(url: str, source: str) -> SplitResult:
    """The parts of a model's base URL. Raises `SettingsError`, which names `source` and not the URL."""
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise SettingsError(f"{source} must be a URL that starts with https:// or http://, as http://localhost:11434")
    return parts


def is_local_host(host: str) -> bool:
    """Whether its spelling alone shows that `host` is this machine or one on a private network."""
    host = normal_host(host)
    if address := literal_address(host):
        return not is_public(address)
    return host == "localhost" or host.endswith((".localhost", ".local"))


def is_model_request(base_path: str, method: str, target: str) -> bool:
    """Whether a request calls or lists the models at `base_path`. Only the plain spelling of a path counts."""
    path = target.partition("?")[0]
    if method not in _PATHS or len(path) > _LONGEST_PATH:
        return False
    pattern = f"{re.escape(base_path.rstrip('/'))}{_VERSION}/({_PATHS[method]})"
    return re.fullmatch(pattern, path, re.ASCII) is not None
