"""A connection to one local sandbox, and its life cycle: holding it, letting go and ending it."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Self, cast

from typing_extensions import override

from harness._util.asyncs import uninterrupted
from harness.errors import SandboxError
from harness.sandbox.contract import NetworkSandbox
from mock_sandbox.engine_names import EngineName
from mock_sandbox.guest.link import Link
from mock_sandbox.guest.operation import AnswerT, NoFields, Operation, RequestT
from mock_sandbox.local.process import LocalProcess
from mock_sandbox.state import NO_TERM, NoSuchSandbox, SandboxRecord
from mock_sandbox.supervisor import client, requests
from mock_sandbox.supervisor.client import SandboxSystemError, translating


class LocalHandle(NetworkSandbox):
    """The part of `LocalSession` that knows which sandbox it is on, and whether it holds that."""

    engine: EngineName

    def __init__(
        self,
        link: Link,
        description: requests.SandboxDescription,
        resources: AsyncExitStack | None = None,
        resume_options: requests.ResumeOptions | None = None,
    ) -> None:
        self._resume_options = resume_options or requests.ResumeOptions()  # applied by a resume or a takeover
        self._resumed = False
        self._term: int | None = None
        self._detached = False
        self._extra_env: dict[str, str] = {}
        self._stopped = False
        self._asked_to_keep = False
        self._link = link
        self._resources = resources or AsyncExitStack()
        self._processes: set[LocalProcess] = set()
        self._adopt(description)
        link.lost.add_done_callback(self._link_lost)

    @classmethod
    @asynccontextmanager
    async def visit(cls, name: str, key: str | None = None) -> AsyncIterator[Self]:
        """Open, for an `async with` block, a handle that neither starts the sandbox nor holds it.

        Args:
            name: The sandbox's name.
            key: Its `incarnation`, to rule out a later sandbox of that name.

        Raises:
            SandboxError: There is no such sandbox.
        """
        async with client.attached(name, key) as (link, description):
            yield cls(link, description)

    @contextmanager
    def extra_env(self, env: Mapping[str, str]) -> Iterator[None]:
        """Give `env` to every command that this handle starts within a block. The provider does so for a hook."""
        self._extra_env = dict(env)
        try:
            yield
        finally:
            self._extra_env = {}

    async def claim(self, name: str | None) -> None:
        """Give a sandbox from a pool its whole lifetime, and `name` if there is one. The provider calls it."""
        self._adopt(await self._call(requests.CLAIM, requests.ClaimRequest(name=name)))

    async def resume(self, *, take: bool = False) -> None:
        """Start the sandbox if it is stopped, and hold it if it is free or `take` is true. The provider calls it."""
        request = requests.AttachRequest(name=self.id, key=self._record.key, take=take)
        request.update(cast("requests.AttachRequest", self._resume_options))  # it has only fields of that type
        self._adopt(await self._call(requests.ATTACH, request))
        self._resumed = True

    @override
    async def hold(self) -> None:
        """Take the sandbox over from any other handle, and apply the settings that the resume was given."""
        if await self.was_taken_over():
            await self.resume(take=True)

    @override
    async def was_taken_over(self) -> bool:
        """Whether another handle holds the sandbox, or has held it since this one did. It updates `is_holder`."""
        stored = SandboxRecord.find(self.id)
        taken = stored is not None and (stored.key, stored.term) != (self._record.key, self._term)
        self.is_holder = not (taken or self._link.lost.done())
        return taken

    @override
    async def release(self, *, seems_running: bool = True) -> None:
        """Let go, and leave a resumed sandbox as it was found. A sandbox that this handle made is detached.

        Args:
            seems_running: Not used, as the supervisor knows whether the sandbox was running.
        """
        if not self._resumed:
            await self.detach()
            return
        self._detached = True
        self._term = NO_TERM
        try:
            if not self._link.lost.done():
                await self._call(requests.UNDO, NoFields())
        finally:
            await self._let_go("let go of")

    async def keep(self) -> None:
        """Let the files outlive this program, however it ends. This handle goes on holding the sandbox.

        Raises:
            SandboxError: The sandbox is not kept yet, and this handle does not hold it.
        """
        if not self._record.kept:
            await self._call(requests.KEEP, NoFields())
        self._record.kept = True
        self._asked_to_keep = True

    @override
    async def keep_running(self) -> None:
        """Let the sandbox run on when its holder's program ends, until it is stopped or its lifetime ends.

        Raises:
            SandboxError: This handle does not hold the sandbox.
        """
        await self._call(requests.KEEP_RUNNING, NoFields())
        self._record.kept = True

    @override
    async def leave(self) -> None:
        """Do what the end of an `async with` block does.

        That is nothing after `detach` or `stop`, `stop` after `keep` or the end of the lifetime, and else `destroy`.
        """
        if self._detached or self._stopped:
            return
        stored = SandboxRecord.find(self.id)
        if self._asked_to_keep or (stored and stored.has_expired):
            await self.stop()
        else:
            await self.destroy()

    @override
    async def detach(self) -> None:
        """Close this handle, and leave the sandbox running until its lifetime ends, even if this program ends first."""
        if not self._link.lost.done():
            await self._call(requests.DETACH, NoFields())
        self._detached = True
        await self._let_go("detached")

    @override
    async def stop(self) -> None:
        """End all processes, keep the files, and close this handle.

        A second call does nothing. If another handle holds the sandbox, or has since this one did, it only lets go.

        Raises:
            SandboxError: The supervisor does not answer.
        """
        if not self._stopped:  # a second call must not stop a later resume
            await uninterrupted(self._end(keep_files=True))
            self._stopped = True

    @override
    async def destroy(self) -> None:
        """End all processes, delete the files, and close this handle.

        A second call does nothing. If another handle holds the sandbox, or has since this one did, it only lets go.

        Raises:
            SandboxError: The supervisor does not answer, or the engine cannot remove the sandbox.
        """
        await uninterrupted(self._end(keep_files=False))

    async def _call(self, operation: Operation[RequestT, AnswerT], request: RequestT) -> AnswerT:
        with translating():
            return await operation.call(self._link, request)

    async def _call_even_if_lost(self, operation: Operation[RequestT, AnswerT], request: RequestT) -> AnswerT:
        """For what needs no running sandbox: after `stop` or the supervisor's death, it goes over a new connection."""
        try:
            return await self._call(operation, request)
        except SandboxError:
            if not self._link.lost.done():
                raise
        async with client.attached(self.id, self._record.key, self._term) as (link, _):
            return await operation.call(link, request)

    async def _end(self, *, keep_files: bool) -> None:
        try:
            stored = SandboxRecord.find(self.id)
            if not stored or stored.key != self._record.key:
                return
            if keep_files:
                await self._call_even_if_lost(requests.STOP, requests.EndRequest())
            else:
                await self._call_even_if_lost(requests.DESTROY, requests.EndRequest())
        except NoSuchSandbox:
            pass
        except SandboxSystemError:  # the supervisor has answered, so it needs no note in the record
            raise
        except SandboxError:
            self._store_kept(keep_files)
            raise
        finally:
            await self._let_go("stopped" if keep_files else "destroyed")

    def _link_lost(self, lost: asyncio.Future[str]) -> None:
        """A frozen supervisor that wakes would take the closed connection for this program's end."""
        if self._link.timed_out:
            self._store_kept(True)

    def _store_kept(self, kept: bool) -> None:
        """Tell a supervisor that does not answer, by way of the record, whether to keep the files."""
        with suppress(SandboxError, OSError):
            stored = SandboxRecord.find(self.id)
            if stored and (stored.key, stored.term) == (self._record.key, self._term):
                stored.model_copy(update={"kept": kept}).save()

    async def _let_go(self, outcome: str) -> None:
        self.is_holder = False
        self._link.close(f"The sandbox {self.id!r} was {outcome}")
        for process in list(self._processes):
            await process.abandon()
        await self._resources.aclose()

    def _adopt(self, description: requests.SandboxDescription) -> None:
        self._record = SandboxRecord.model_validate(description["record"])
        self._home: str = description["home"]
        # A sandbox may still run under the supervisor of an earlier release, for which every handle holds it.
        self.is_holder = description.get("holds", True)
        self._term = description.get("term", self._record.term)
        self.term = 0 if self._term is None else max(self._term, 0)
        self.id = self._record.name
        self.incarnation = self._record.key
        self.engine = self._record.spec.engine
        self.ports = self._record.ports
        self.default_working_directory = description["cwd"]
        self.transforms_requests = self.engine != "process"
        self.description = f"Local {self.engine} sandbox. The working directory is {description['cwd']}."
