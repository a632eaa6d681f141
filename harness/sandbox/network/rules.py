"""Which rule claims a request, and how rules are added to a list."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar
from urllib.parse import parse_qsl

from harness.sandbox.network.patterns import compile_regex, host_matches, normal_host
from harness.sandbox.network.policy import EntryMatcher, Matcher, RequestMatch

_DOT_SEGMENT = re.compile(r"(?:/|\\|%2f|%5c)(?:\.|%2e){2}(?:$|/|\\|;|%2f|%5c)", re.IGNORECASE)


class Matching(Protocol):
    """Any kind of rule that has a match."""

    @property
    def match(self) -> RequestMatch:
        """The requests that it covers."""


R = TypeVar("R", bound=Matching)


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    """An HTTPS request. `host` and `port` are where it is really going, whatever its headers say."""

    host: str
    port: int
    method: str
    target: str
    headers: Sequence[tuple[str, str]]


def covers(match: RequestMatch, host: str, port: int) -> bool:
    """Whether a request to this host and port could match, so that the gateway must read the connection."""
    return match.port in (None, port) and host_matches(match.host, host)


def first_match(rules: Iterable[R], request: Request) -> R | None:
    """The rule that claims `request`: the first in the list that matches, across all hosts."""
    if not _is_addressed_to_its_host(request):
        return None
    return next((rule for rule in rules if _matches(rule.match, request)), None)


def merged(rules: Iterable[R], added: Iterable[R], header_names: Callable[[R], Iterable[str]]) -> list[R]:
    """An added rule replaces, in place, one with the same match that sets the same headers. Others go last."""

    def identity(rule: R) -> object:
        match = rule.match.model_copy(update={"host": normal_host(rule.match.host)})
        return match.model_dump_json(), frozenset(name.lower() for name in header_names(rule))

    result = list(rules)
    places: dict[object, int] = {}
    for place, rule in enumerate(result):
        places.setdefault(identity(rule), place)
    for rule in added:
        place = places.setdefault(identity(rule), len(result))
        if place == len(result):
            result.append(rule)
        else:
            result[place] = rule
    return result


def _is_addressed_to_its_host(request: Request) -> bool:
    """A shared front end picks the site by `Host` or an absolute target, so these must not name another one."""
    claimed = [value for name, value in request.headers if name.lower() == "host"]
    if len(claimed) != 1 or not request.target.startswith("/"):
        return False
    name = re.sub(r":\d*$", "", claimed[0]).removeprefix("[").removesuffix("]")
    return normal_host(name) == request.host


def _matches(match: RequestMatch, request: Request) -> bool:
    path, _, query = request.target.partition("?")
    return (
        covers(match, request.host, request.port)
        and (not match.method or request.method in match.method)
        and _path_matches(match, path)
        and _all_present(match.headers, request.headers, ignore_key_case=True)
        and (not match.query_string or _all_present(match.query_string, parse_qsl(query, keep_blank_values=True)))
    )


def _path_matches(match: RequestMatch, path: str) -> bool:
    if match.path is None:
        return True
    if _DOT_SEGMENT.search(path):  # the server would take /v1/../admin to be outside /v1
        return False
    if match.whole_segments and match.path.starts_with is not None:
        return f"{path}/".startswith(f"{match.path.starts_with.rstrip('/')}/")
    return _holds(match.path, path)


def _all_present(
    wanted: list[EntryMatcher] | None, entries: Sequence[tuple[str, str]], *, ignore_key_case: bool = False
) -> bool:
    return all(
        any(_holds(one.key, key, ignore_case=ignore_key_case) and _holds(one.value, value) for key, value in entries)
        for one in wanted or ()
    )


def _holds(matcher: Matcher | None, text: str, *, ignore_case: bool = False) -> bool:
    if matcher is None:
        return True
    if matcher.regex is not None:
        return compile_regex(matcher.regex, ignore_case=ignore_case)(text) is not None
    expected = matcher.exact or matcher.starts_with or ""
    if ignore_case:
        expected, text = expected.lower(), text.lower()
    return text == expected if matcher.exact is not None else text.startswith(expected)
