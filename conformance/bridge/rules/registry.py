"""The list of rule cases, which the modules beside this one fill."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from conformance.bridge.transcript.format import AdapterName

F = TypeVar("F", bound=Callable[[Any], Awaitable[None]])

_FIRST_RULE_OF_LATER_VERSIONS = 75


@dataclass(frozen=True)
class Rule:
    """A case that provokes the protocol rules in `ids`. Its `check` raises if one is broken."""

    ids: tuple[str, ...]
    title: str
    check: Callable[[Any], Awaitable[None]]
    adapter: AdapterName | None
    """The only adapter through which it can be provoked, if there is such a limit."""

    @property
    def applies_to_other_bridges(self) -> bool:
        """Our own additions (BX) and those of later upstream versions are not asked of someone else's bridge."""
        return all(one.startswith("BR-") and int(one[3:]) < _FIRST_RULE_OF_LATER_VERSIONS for one in self.ids)


BRIDGE_RULES: list[Rule] = []
HOST_RULES: list[Rule] = []


def rule(*ids: str, adapter: AdapterName | None = None, among: list[Rule] = BRIDGE_RULES) -> Callable[[F], F]:
    """Register a function as the check of the rules in `ids`. Its name says what must hold, and becomes the title."""

    def register(check: F) -> F:
        title = check.__name__.replace("_", " ").strip().capitalize() + "."
        among.append(Rule(ids, title, check, adapter))
        return check

    return register
