"""Who holds a sandbox, and so may change or end it.

At most one connection holds a sandbox. Each change of holder begins a new term, whose number is in the record. A handle
may end the sandbox for as long as its own term is the latest, so also after it has let go, until another takes hold.
"""

import asyncio
from dataclasses import dataclass

from harness.errors import SandboxError
from mock_sandbox.guest.link import Link
from mock_sandbox.state import SandboxRecord


@dataclass(frozen=True)
class Holder:
    link: Link
    pid: int


class Holding:
    def __init__(self, record: SandboxRecord) -> None:
        self.lock = asyncio.Lock()
        """Whoever starts or ends the sandbox has it, from deciding that it may until it is done."""
        self.holder: Holder | None = None
        self.borrowers: set[Link] = set()
        """The visitors for whom alone it runs. It stops when the last has gone."""
        self._record = record

    @property
    def live_holder(self) -> Holder | None:
        return self.holder if self.holder and not self.holder.link.lost.done() else None

    def is_with(self, link: Link) -> bool:
        return self.holder is not None and self.holder.link is link

    def give_to(self, holder: Holder) -> int:
        """Returns the new term."""
        self.holder = holder
        self.borrowers = set()
        self._record.term += 1
        return self._record.term

    def refusal(self, remedy: str) -> SandboxError:
        holder = self.live_holder
        who = f"is held by process {holder.pid}" if holder else "is not held by this handle"
        return SandboxError(f"The sandbox {self._record.name!r} {who}. {remedy}")
