"""Host names, host patterns and users' regular expressions."""

import functools
import re
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_address

Address = IPv4Address | IPv6Address

_LABEL = r"[a-z0-9_-]{1,63}"
_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_PATTERN = re.compile(rf"(\*|\*?{_LABEL})(\.(\*|{_LABEL}))*")
_NAME_CHARACTERS = 253


def normal_host(host: str) -> str:
    """The form in which names are compared: lower case, with no final dot."""
    return host.lower().removesuffix(".")


@functools.lru_cache(maxsize=1024)
def literal_address(host: str) -> Address | None:
    """The IP address that `host` spells, or None if it is a name."""
    try:
        return ip_address(host)
    except ValueError:
        return None


def is_host(host: str) -> bool:
    """Whether `host`, in its normal form, is a well-formed name or address."""
    if len(host) > _NAME_CHARACTERS:
        return False
    return bool(_NAME.fullmatch(host)) or ("%" not in host and literal_address(host) is not None)


def check_host_pattern(pattern: str) -> str:
    """The same pattern, if it is well formed. Raises `ValueError` with examples if not."""
    normal = normal_host(pattern)
    if not (is_host(normal) or _PATTERN.fullmatch(normal)):
        # A URL may hold a password, so what comes before an @ is not repeated.
        raise ValueError(
            f"{pattern.rpartition('@')[2]!r} is not a host pattern: give an ASCII name with no scheme, port or path, "
            "such as 'example.com', '*.example.com' or 'www.*.com'"
        )
    return pattern


def host_matches(pattern: str, host: str) -> bool:
    """A leading star stands for any prefix, and a later one for one label. `host` is in its normal form."""
    pattern = normal_host(pattern)
    if "*" not in pattern:
        return pattern == host
    return pattern == "*" or (literal_address(host) is None and bool(_wildcard(pattern).fullmatch(host)))


@functools.lru_cache(maxsize=1024)
def _wildcard(pattern: str) -> re.Pattern[str]:
    prefix = ".*" if pattern.startswith("*") else ""
    return re.compile(prefix + "[^.]+".join(map(re.escape, pattern.removeprefix("*").split("*"))))


@functools.lru_cache(maxsize=1024)
def compile_regex(source: str, *, ignore_case: bool = False) -> Callable[[str], object]:
    """An unanchored search. RE2 takes linear time, so no pattern and no request can stall the gateway."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.case_sensitive = not ignore_case
    try:
        return re2.compile(source, options).search
    except re2.error as error:
        # RE2 ends its message with a piece of the pattern, which may spell out a secret.
        problem = error.args[0].decode(errors="replace").partition(":")[0]
        raise ValueError(f"not an RE2 regular expression: {problem}") from None
