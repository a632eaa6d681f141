"""`LocalSandbox` for code with no `async`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from typing import Any, Self, cast

from harness._util.background import background_loop
from harness._util.blocking import Blocking, as_blocking, blocking, like
from harness._util.user_functions import call_back
from harness.sandbox.contract import SandboxHook
from harness.sync.sandbox import NetworkSandbox, Process, Sandbox, each_in_thread
from mock_sandbox.engine_names import EngineName
from mock_sandbox.local import process, provider, session, terminal

__all__ = ["LocalProcess", "LocalSandbox", "LocalSession", "LocalTerminal"]


class LocalProcess(Process):
    """A command in a local sandbox, with no `await`. Made by `LocalSession.spawn`."""

    pid: int

    signal = blocking(process.LocalProcess.signal)
    write_stdin = blocking(process.LocalProcess.write_stdin)
    close_stdin = blocking(process.LocalProcess.close_stdin)
    abandon = blocking(process.LocalProcess.abandon)


class LocalTerminal(LocalProcess):
    """A command on a pseudo-terminal, with no `await`. Made by `LocalSession.open_terminal`."""

    resize = blocking(terminal.LocalTerminal.resize)
    hang_up = blocking(terminal.LocalTerminal.hang_up)


class LocalSession(NetworkSandbox[session.LocalSession]):
    """A handle on one local sandbox: `mock_sandbox.LocalSession` with no `await`. Any thread may use it."""

    engine: EngineName

    set_lifetime = blocking(session.LocalSession.set_lifetime)
    egress_log = blocking(session.LocalSession.egress_log)
    snapshot = blocking(session.LocalSession.snapshot)
    keep = blocking(session.LocalSession.keep)
    update_gateway = blocking(session.LocalSession.update_gateway)
    claim = blocking(session.LocalSession.claim)
    resume = blocking(session.LocalSession.resume)

    @like(session.LocalSession.spawn)
    def spawn(self, *args: Any, **kwargs: Any) -> LocalProcess:
        return cast(LocalProcess, self._call("spawn", *args, **kwargs))

    @like(session.LocalSession.open_terminal)
    def open_terminal(self, *args: Any, **kwargs: Any) -> LocalTerminal:
        return cast(LocalTerminal, self._call("open_terminal", *args, **kwargs))

    def write_stream(self, path: str, chunks: Iterable[bytes], *, mode: int | None = None) -> None:
        """Write `chunks` to the file at `path`, creating its parent directories. `mode` sets its permission bits."""
        self._call("write_stream", path, each_in_thread(iter(chunks)), mode=mode)


class LocalSandbox(Blocking[provider.LocalSandbox]):
    """Makes sandboxes on this machine, with the settings of `mock_sandbox.LocalSandbox`.

    Constructing it starts nothing. It also serves as an agent's `sandbox`. Used with `with`, it closes its pools at
    the end.
    """

    provider_id: str
    engine: EngineName

    incarnation_of = blocking(provider.LocalSandbox.incarnation_of)
    list_sandboxes = blocking(provider.LocalSandbox.list_sandboxes)
    pool_ready = blocking(provider.LocalSandbox.pool_ready)
    close = blocking(provider.LocalSandbox.aclose)

    @like(provider.LocalSandbox.__init__)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(provider.LocalSandbox(*args, **kwargs))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._leave("aclose")

    def create_session(
        self,
        *,
        session_id: str | None = None,
        identity: str | None = None,
        on_first_create: Callable[[Sandbox], object] | None = None,
        on_standby: Callable[[Sandbox], object] | None = None,
    ) -> LocalSession:
        """Make and start a sandbox, with the arguments and errors of `mock_sandbox.LocalSandbox.create_session`.

        Returns:
            The running sandbox. Use it with `with`, or end it with `destroy`, `stop` or `detach`.
        """
        opening = self.async_object.create_session(
            session_id=session_id,
            identity=identity,
            on_first_create=_as_hook(on_first_create),
            on_standby=_as_hook(on_standby),
        )
        return LocalSession(self.loop.run(lambda: opening), self.loop)

    def resume_session(self, session_id: str) -> LocalSession:
        """Attach to the sandbox of that name, as `mock_sandbox.LocalSandbox.resume_session` does, and return it."""
        return LocalSession(self.loop.run(partial(self.async_object.resume_session, session_id)), self.loop)

    @contextmanager
    def borrow(self, session_id: str) -> Iterator[LocalSession]:
        """Use the commands and files of the sandbox of that name within a `with` block, without holding it."""
        loop = self.loop
        stack = AsyncExitStack()
        try:
            borrowed = loop.run(lambda: stack.enter_async_context(self.async_object.borrow(session_id)))
            yield LocalSession(borrowed, loop)
        finally:
            if not loop.is_gone:
                loop.run(stack.aclose)

    @staticmethod
    def delete_snapshot(name: str) -> None:
        """Delete the snapshot of that name, if it exists. Sandboxes that were started from it go on working."""
        background_loop().run(partial(provider.LocalSandbox.delete_snapshot, name))


def _as_hook(function: Callable[[Sandbox], object] | None) -> SandboxHook | None:
    if function is None:
        return None

    async def hook(sandbox: object) -> None:
        await call_back(function, sandbox)

    return hook


as_blocking.register(process.LocalProcess, LocalProcess)
as_blocking.register(terminal.LocalTerminal, LocalTerminal)
as_blocking.register(session.LocalSession, LocalSession)
