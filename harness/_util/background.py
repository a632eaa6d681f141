"""The event loop that synchronous code runs on, in a thread of its own. A process has one, from its first use."""

import asyncio
import os
import selectors
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Generic, ParamSpec, TypeVar

from harness.errors import SessionStateError

P = ParamSpec("P")
T = TypeVar("T")

THREADS = 256  # how many of the user's functions may block at once

_loop_is_waiting = ContextVar("loop_is_waiting", default=False)


class _DaemonThreads(ThreadPoolExecutor):
    """A thread for each call. A pool would hold up the program's exit for a function that is still blocked."""

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=call, name="harness-worker", daemon=True).start()
        return future


class _UnlockingSelector(selectors.PollSelector):
    """Frees `lock` while the loop waits. It polls, as a forked child would share an epoll set with its parent."""

    def __init__(self, lock: threading.Lock) -> None:
        super().__init__()
        self._lock = lock

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._lock.release()
        try:
            return super().select(timeout)
        finally:
            self._lock.acquire()


class _Job(Generic[T]):
    """One awaited call. Unlike a concurrent future, one that is cancelled is done only when it has cleaned up."""

    value: T

    def __init__(self, start: Callable[[], Awaitable[T]]) -> None:
        self.done = threading.Event()
        self.error: BaseException | None = None
        self._start = start
        self._task: asyncio.Task[None] | None = None

    def begin(self, *groups: set[asyncio.Task[None]]) -> None:
        self._task = asyncio.create_task(self._run(), name="harness sync call")
        for group in groups:
            group.add(self._task)
            self._task.add_done_callback(group.discard)
        self._task.add_done_callback(self._end)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        else:
            self.done.set()

    def _end(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():  # before its first step
            self.error = asyncio.CancelledError()
        self.done.set()

    async def _run(self) -> None:
        try:
            self.value = await self._start()
        except BaseException as error:
            self.error = error
        finally:
            del self._start  # a stream must know at once when its iterator is dropped


class _ThreadCalls(threading.local):
    """The calls that a thread has running on the loop."""

    def __init__(self) -> None:
        self.running: set[asyncio.Task[None]] = set()


class BackgroundLoop:
    """An event loop in a daemon thread, which other threads hand work to."""

    def __init__(self) -> None:
        # The loop's thread holds this, except while it waits for I/O.
        self._lock = threading.Lock()
        self._borrower: int | None = None
        self._threads = _DaemonThreads()
        self._free_threads = asyncio.Semaphore(THREADS)
        self._running: set[asyncio.Task[None]] = set()
        self._calls = _ThreadCalls()
        self._loop = asyncio.SelectorEventLoop(_UnlockingSelector(self._lock))
        self._loop.set_default_executor(self._threads)
        self._lock.acquire()
        thread = threading.Thread(target=self._serve, name="harness-loop", daemon=True)
        thread.start()
        self._thread_id = thread.ident

    @property
    def is_gone(self) -> bool:
        """Whether its thread has been lost, to a fork or to the interpreter's exit."""
        return self is not _current or sys.is_finalizing()

    @property
    def is_this_thread(self) -> bool:
        """Whether the caller runs on the loop."""
        return threading.get_ident() == self._thread_id

    def run(self, start: Callable[[], Awaitable[T]]) -> T:
        """Call `start` on the loop, with the caller's context variables, and wait for its outcome.

        If the wait is interrupted, as by Ctrl-C, the work is cancelled and waited for. A second interrupt ends that.
        """
        __tracebackhide__ = True
        self._refuse_endless_wait()
        job = _Job(start)
        try:
            self._loop.call_soon_threadsafe(job.begin, self._running, self._calls.running)
            self._wait(job.done)
        except BaseException:
            self._loop.call_soon_threadsafe(job.cancel)
            self._wait(job.done)
            raise
        if job.error is None:
            return job.value
        try:
            raise job.error
        finally:
            job.error = None  # or it would be in a cycle with this frame

    def call(self, function: Callable[[], T]) -> T:
        """Call a function that does not wait, but needs the running loop."""
        __tracebackhide__ = True

        async def on_loop() -> T:
            return function()

        return function() if self.is_this_thread else self.run(on_loop)

    def peek(self, function: Callable[[], T]) -> T:
        """Call a function that touches no task or timer in this thread, while the loop stands still.

        It costs a small fraction of `call`, as no other thread has to wake.
        """
        me = threading.get_ident()
        if me in (self._thread_id, self._borrower) or _loop_is_waiting.get() or self.is_gone:
            return function()
        with self._lock:
            self._borrower = me
            try:
                return function()
            finally:
                self._borrower = None

    async def in_thread(self, function: Callable[[], T]) -> T:
        """Run a function that may block in another thread.

        A thread cannot be cancelled, but the call that it is waiting for can. That then raises `CancelledError` in it.
        """
        running: set[asyncio.Task[None]] = set()

        def call() -> T:
            self._calls.running = running
            return function()

        async with self._free_threads:
            try:
                return await self._loop.run_in_executor(None, call)
            except asyncio.CancelledError:
                for task in running:
                    task.cancel()
                raise

    def wait_for_thread(self, function: Callable[[], T]) -> T:
        """From the loop, run a function in a thread that has no loop, and do nothing else until it returns."""
        context = copy_context()
        context.run(_loop_is_waiting.set, True)
        return self._threads.submit(context.run, function).result()

    def _serve(self) -> None:
        while True:
            # asyncio lets these two out of any task, after it has given them to whoever awaits that task.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    def _wait(self, done: threading.Event) -> None:
        if self._borrower != threading.get_ident():
            done.wait()
            return
        # A signal handler has interrupted `peek`, so the loop needs its lock back for now.
        self._borrower = None
        self._lock.release()
        try:
            done.wait()
        finally:
            self._lock.acquire()
            self._borrower = threading.get_ident()

    def _refuse_endless_wait(self) -> None:
        if sys.is_finalizing():
            raise SessionStateError("The synchronous API cannot be used while Python is shutting down")
        if self.is_gone:
            raise SessionStateError(
                "This was opened before the process forked, and only the parent can use it. "
                "Create or resume a session in this process."
            )
        if self.is_this_thread or _loop_is_waiting.get():
            raise SessionStateError(
                "A synchronous call here would wait forever, as harness's event loop is waiting for this code. "
                "That is so in async tools and callbacks, in on_log and in telemetry. "
                "Make the call from a plain def tool or callback."
            )


_current: BackgroundLoop | None = None
_starting = threading.Lock()
_inherited: list[BackgroundLoop] = []


def background_loop() -> BackgroundLoop:
    """Return this process's background loop, starting it if need be."""
    global _current
    with _starting:
        if _current is None:
            _current = BackgroundLoop()
        return _current


def running_background_loop() -> BackgroundLoop | None:
    """Return the background loop if the caller runs on it, and so serves synchronous code."""
    return _current if _current and _current.is_this_thread else None


def _forget_the_parents_loop() -> None:
    global _current, _starting
    if _current:
        _inherited.append(_current)  # if its tasks were collected, they would clean up what the parent still uses
    _current = None
    _starting = threading.Lock()


os.register_at_fork(after_in_child=_forget_the_parents_loop)
