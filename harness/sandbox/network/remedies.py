"""Adds causes and remedies to what another program, such as an installer or git, said when the network failed it."""

import re
from collections.abc import Iterable, Mapping

from harness.sandbox.network.host_proxy import SET_THE_LOGIN, ProxySettings
from harness.sandbox.network.trust import ADD_THE_CA, tells_of_unknown_ca

MAY_NOT_ANSWER = "The proxy may not answer. Check the address in HTTPS_PROXY and HTTP_PROXY, and your VPN"

_PROBLEMS_SHOWN = 3
_SIGNS_OF_THE_PROXY = {
    r"(code|error:?|response) 407|407 +Proxy|E407": "The proxy wants a user name and password, or refused them (407). "
    + SET_THE_LOGIN.format(variable="HTTPS_PROXY and HTTP_PROXY"),
    r"(code|error:?|response) 403|403 +Forbidden|E403": (
        "The proxy may not allow that host (403). Ask its administrator to, or use a mirror"
    ),
    r"resolve proxy|(failed|unable|could not|cannot) (to )?connect to|ECONNREFUSED": MAY_NOT_ANSWER,
}
_NO_WAY_OUT = r"dns error|failure (in name resolution|resolving)|could not resolve|EAI_AGAIN|Network is unreachable"


def with_remedies(failure: str, env: Mapping[str, str], problems: Iterable[str] = ()) -> str:
    """`failure` with no proxy's password, and then a line for each likely cause, on a host with the variables `env`.

    `problems` are causes that are known, of which the program saw only a status. Without any, its words are the clue.
    """
    proxies = ProxySettings(env)
    notes = list(dict.fromkeys(problems))[-_PROBLEMS_SHOWN:]
    seen = "\n".join([failure, *notes])
    if proxies.is_used and not notes:
        notes = [remedy for sign, remedy in _SIGNS_OF_THE_PROXY.items() if re.search(sign, seen, re.IGNORECASE)]
    if tells_of_unknown_ca(seen) and ADD_THE_CA not in seen:
        notes.append(f"A certificate is not trusted. {ADD_THE_CA}")
    if re.search(_NO_WAY_OUT, seen, re.IGNORECASE) and not (proxies.is_set() and proxies.is_set(plain_http=True)):
        notes.append("If this network's way out is a proxy, name it in both HTTPS_PROXY and HTTP_PROXY")
    return "\n".join([proxies.hide(failure), *map(as_sentence, notes)])


def as_sentence(text: str) -> str:
    """A problem's words, on a line of their own."""
    start = "The" + text[3:] if text.startswith("the ") else text  # any other first word may be a name
    return start.removesuffix(".") + "."
