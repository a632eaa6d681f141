"""Who holds a sandbox, and so may change or end it.

At most one connection holds a sandbox. Each change of holder begins a new term, whose number is in the record. A handle
may end the sandbox for as long as its own term is the latest, so also after it has let go, until another takes hold.
"""

import asyncio
from dataclasses import dataclass

from mock_sandbox.guest.link import Link


@dataclass(frozen=True)
class Holder:
    """The connection that holds a sandbox, and the id of its program's process."""

    link: Link
    pid: int


@dataclass(frozen=True)
class HoldingState:
    """A `Holding` as it was at one moment."""

    holder: Holder | None
    term: int
    borrowers: frozenset[Link]


class Holding:
    """The holder of one sandbox, or else its borrowers: visitors that started it, and after whom it stops again."""

    def __init__(self, term: int) -> None:
        self.lock = asyncio.Lock()
        """Whoever starts or ends the sandbox has it, from deciding that it may until it is done."""
        self._holder: Holder | None = None
        self._borrowers: set[Link] = set()
        self._term = term
        self._outlives_holder = False

    @property
    def term(self) -> int:
        """The number of the latest term."""
        return self._term

    @property
    def live_holder(self) -> Holder | None:
        """The holder, unless its connection has closed."""
        return self._holder if self._holder and not self._holder.link.lost.done() else None

    @property
    def is_lent(self) -> bool:
        """Whether the sandbox runs only for borrowers."""
        return bool(self._borrowers)

    @property
    def outlives_holder(self) -> bool:
        """Whether the sandbox goes on running when its holder's connection closes."""
        return self._outlives_holder

    def outlive_holder(self, outlives: bool) -> None:
        """Set `outlives_holder`, for this holder and those that follow."""
        self._outlives_holder = outlives

    def is_with(self, link: Link) -> bool:
        """Whether that connection is the holder, even if it has closed."""
        return self._holder is not None and self._holder.link is link

    def give_to(self, holder: Holder) -> int:
        """Begin a new term, which ends every loan, and return its number."""
        self._holder = holder
        self._borrowers = set()
        self._term += 1
        return self._term

    def let_go(self) -> None:
        """Leave the sandbox without a holder. The term goes on."""
        self._holder = None

    def lend_to(self, link: Link) -> None:
        """Count that connection among the borrowers."""
        self._borrowers.add(link)

    def end_loan(self, link: Link) -> bool:
        """End that connection's loan, if it has one. True if it was the last borrower."""
        if link not in self._borrowers:
            return False
        self._borrowers.remove(link)
        return not self._borrowers

    def state(self) -> HoldingState:
        """What `restore` needs to take a later `give_to` back."""
        return HoldingState(self._holder, self.term, frozenset(self._borrowers))

    def restore(self, state: HoldingState) -> None:
        """Go back to an earlier state, without the borrowers that have gone since."""
        self._holder = state.holder
        self._term = state.term
        self._borrowers = {link for link in state.borrowers if not link.lost.done()}
