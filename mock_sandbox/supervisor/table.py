"""The sandboxes that one supervisor has locked."""

import asyncio

from harness import limits
from harness.errors import LimitError
from mock_sandbox.state import SandboxRecord, no_such_sandbox
from mock_sandbox.supervisor.sandbox import SupervisedSandbox


class SandboxTable:
    """The sandboxes by key. `address` is the supervisor's socket, which each one's record names."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._sandboxes: dict[str, SupervisedSandbox] = {}

    def add(self, record: SandboxRecord) -> SupervisedSandbox:
        """Lock a sandbox for this supervisor. Raises `SandboxError` if another has it."""
        sandbox = SupervisedSandbox(record.model_copy(update={"supervisor": self._address}))
        self._sandboxes[record.key] = sandbox
        return sandbox

    def find(self, name: str, key: str | None) -> SupervisedSandbox:
        """The sandbox of that name, and of that key if one is given. Raises `NoSuchSandbox`."""
        record = SandboxRecord.find(name)
        if not record or key not in (None, record.key):
            raise no_such_sandbox(name)
        if record.key not in self._sandboxes:
            if record.expires_at:  # it was never stopped
                died = {"expires_at": None, "ended_because": "Its supervisor died", "kept": True}
                record = record.model_copy(update=died)
            self.add(record).save()
        return self._sandboxes[record.key]

    def give_up(self, key: str) -> None:
        """Unlock a sandbox for another supervisor, unless it is running."""
        sandbox = self._sandboxes.get(key)
        if sandbox and not (sandbox.running or sandbox.destroyed):
            self._sandboxes.pop(key).unlock()

    def count_running(self) -> int:
        """How many run, or are being started or stopped."""
        return sum(sandbox.running for sandbox in self._sandboxes.values())

    def check_room(self) -> None:
        """Raise `LimitError` if no further sandbox may be started."""
        if self.count_running() >= limits.SANDBOXES:
            raise LimitError(f"The limit of {limits.SANDBOXES} running sandboxes is reached; see `harness sandbox ls`")

    def drop_destroyed(self) -> None:
        """Free the memory of the sandboxes that are gone."""
        self._sandboxes = {key: sandbox for key, sandbox in self._sandboxes.items() if not sandbox.destroyed}

    async def stop_all(self, reason: str) -> None:
        """Stop every sandbox, and keep its files."""
        await asyncio.gather(*(sandbox.stop(reason) for sandbox in self._sandboxes.values()))
