"""The list of rule cases, which the modules beside this one fill."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from conformance.bridge.transcript.format import AdapterName

F = TypeVar("F", bound=Callable[[Any], Awaitable[None]])


@dataclass(frozen=True)
class Rule:
    ids: tuple[str, ...]
    title: str
    check: Callable[[Any], Awaitable[None]]
    adapter: AdapterName | None
    """The only adapter through which it can be provoked, if there is such a limit."""

    @property
    def binds_everyone(self) -> bool:
        """Our own additions (BX) and those of later upstream versions are not asked of someone else's bridge."""
        return all(one.startswith("BR-") and int(one[3:]) < 75 for one in self.ids)


BRIDGE_RULES: list[Rule] = []
HOST_RULES: list[Rule] = []


def rule(*ids: str, adapter: AdapterName | None = None, among: list[Rule] = BRIDGE_RULES) -> Callable[[F], F]:
    """The function's name says what must hold."""

    def register(check: F) -> F:
        among.append(Rule(ids, check.__name__.replace("_", " ").capitalize() + ".", check, adapter))
        return check

    return register
