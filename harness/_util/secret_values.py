"""The one rule for which values are secret. docs/reliability.md states it for users."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

LONG = 8  # a shorter value may well be an ordinary word or number
SHORTEST = 4

# These match a name in upper case, with `_` between its words. They are compiled when first used.
_ALWAYS = "SECRET|PASSW|PASSPHRASE|WEBHOOK"
_WORD = r"KEY|TOKEN|CREDENTIALS?|AUTHORIZATION|COOKIES?|(?<!BY)(?<!COM)(?<!ASK)PASS|(?<=.)(?<!OLD)PWD"
_WHOLE_WORD = "O?AUTH|PAT|DSN|JWT|BEARER|CREDS"
_SINGULAR = rf"(?:{_WORD}|(?<![A-Z])(?:{_WHOLE_WORD}))(?![A-Z])"
_PLURAL = "(?:KEYS|TOKENS)(?![A-Z])"
_IN_A_WORD = "TOKEN(?!I[SZ])|CREDENTIAL|APIKEY"
_DESCRIPTION = "_(?:FILE|PATH|DIR|SOCK|URL|URI|ENDPOINT|HOST|TYPE|MODE|METHOD|NAME|USER|USERNAME|PROVIDER|HELPER)$"

_NO_SECRET = r"(?i:|0|1|true|false|yes|no|on|off|none|null)|\$?\{\w+\}"
_PATH = r"(?:/[a-z]{3,}|/Users|~|\.\.?)/[^\n]*"  # a key in base64 may start with a slash too
_PLAIN_HEADER = "(?i)accept(-.*)?|content-type|user-agent|anthropic-beta|.*-version"
_URL_USER = r"://([^\s/:@]*)(?::([^\s/]+))?@"
_ASSIGNMENT = r"""(?<![^\s;&?,])([\w.:/-]+)=("[^"]*"|'[^']*'|[^\s;&"']+)"""


def is_secret(name: str, value: str) -> bool:
    """Whether a variable, header or setting of this name holds a secret. A path is only where one lies."""
    words = re.sub(r"[^A-Za-z0-9]+|(?<=[a-z])(?=[A-Z])", "_", name).upper()
    if re.fullmatch(_NO_SECRET, value):
        return False
    is_path = re.fullmatch(_PATH, value)
    if re.search(_DESCRIPTION, words):
        named = bool(re.search(_ALWAYS, words))
    elif re.search(_ALWAYS, words):
        return True  # a password may look like a path
    elif value.isdigit():  # as in MAX_TOKENS and KEY_SIZE
        named = bool(re.search(f"{_SINGULAR}$", words))
    else:
        named = bool(re.search(f"{_SINGULAR}|{_PLURAL}|{_IN_A_WORD}", words))
    return named and not is_path


def named_secrets(settings: Any) -> Iterator[str]:
    """The values that are secret by their name, in variables or JSON settings."""
    for name, value in _entries(settings):
        if is_secret(name, value):
            # One that is too short to look for is still known beside its name.
            yield from parts_of(value) if len(value) >= SHORTEST else [f"{name}={value}"]


def secrets_in(settings: Any) -> Iterator[str]:
    """Those, and the secrets inside other values: a URL, a connection string, JSON or a command's arguments."""
    yield from named_secrets(settings)
    for _, value in _entries(settings):
        yield from _inside(value)


def parts_of(secret: str) -> Iterator[str]:
    """A secret, and each part of it that may be quoted alone."""
    yield re.sub(r"(?i)^(Bearer|Basic|Token) +", "", secret.strip())
    yield from _inside(secret)
    items = re.split(r"[\s,;]+", secret)  # the lines of a private key, or a list of tokens
    yield from (item for item in items if len(item) >= 2 * LONG)
    cookies = re.findall(r"(?:^|; ?)[\w.-]+=([^;\s]+)", secret)
    yield from (cookie for cookie in cookies if len(cookie) >= LONG and not cookie.isalpha())


def _inside(text: str) -> Iterator[str]:
    for user, password in re.findall(_URL_USER, text):
        if password and not re.fullmatch(_NO_SECRET, password):
            yield from (password, unquote(password))
        if len(user) >= 2 * LONG and not password:  # a token in place of the user
            yield user
    for name, quoted in re.findall(_ASSIGNMENT, text) + re.findall(r"^([\w-]+): (.+)$", text):
        value = quoted.strip("\"'")
        if is_secret(name, value):
            yield from (*parts_of(value), unquote(value))
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            yield from secrets_in(json.loads(text))


def _entries(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each string with its name. Pairs come as `{NAME: value}`, `{"name", "value"}` or `["--name", value]`."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, Mapping):
        pairs = {str(value["name"]): value["value"]} if {"name", "value"} <= value.keys() else value
        for key, item in pairs.items():
            # A header of the user's own is most often a credential, whatever it is called.
            is_own_header = name == "headers" and len(str(item)) >= LONG and not re.fullmatch(_PLAIN_HEADER, key)
            yield from _entries(item, "SECRET" if is_own_header else key)
    elif isinstance(value, list | tuple):
        for before, item in pairwise([None, *value]):
            follows_flag = re.fullmatch(r"--[\w-]+", str(before)) and not str(item).startswith("-")
            yield from _entries(item, str(before) if follows_flag else name)
