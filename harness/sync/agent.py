"""The agent and its sessions, for synchronous code."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar, cast

from harness._util.background import BackgroundLoop, background_loop
from harness._util.blocking import Blocking, as_async, as_blocking, blocking, forwarded, like
from harness.agent import agent, provision, session
from harness.agent.output import OutputT
from harness.agent.parts import ApprovalRequestPart, ToolCallPart
from harness.agent.results import Result
from harness.agent.states import ContinueState, ResumeState, StateJson
from harness.agent.tools import tool
from harness.agent.tools.tool import ContextT
from harness.sync.sandbox import Sandbox
from harness.sync.stream import Stream
from harness.sync.watch import Watch

T = TypeVar("T")


class Session(Blocking[session.Session[OutputT]], Generic[OutputT]):
    """One conversation: `harness.Session` with no `await`. Made by `HarnessAgent.create_session`.

    Any thread may use it, and one turn runs at a time. Ctrl-C does what cancelling does in async code, and then raises
    `KeyboardInterrupt`. The end of a `with` block destroys the session, unless it was saved.
    """

    id: str
    work_dir: str
    sandbox: Sandbox
    is_resume: bool
    status: session.Status
    saved_state: ResumeState | None
    turn_state: session.TurnState
    pending_approvals: list[ApprovalRequestPart]
    pending_tool_calls: list[ToolCallPart]

    has_unfinished_turn = forwarded(session.Session.has_unfinished_turn)
    abort = forwarded(session.Session.abort)
    steer = blocking(session.Session.steer)
    compact = blocking(session.Session.compact)
    start = blocking(session.Session.start)
    checkpoint = blocking(session.Session.checkpoint)
    detach = blocking(session.Session.detach)
    stop = blocking(session.Session.stop)
    suspend_turn = blocking(session.Session.suspend_turn)
    destroy = blocking(session.Session.destroy)
    leave = blocking(session.Session.leave)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._leave("leave")

    @like(session.Session.stream)
    def stream(self, *args: Any, **kwargs: Any) -> Stream[OutputT]:
        return cast("Stream[OutputT]", self._call("stream", *args, **kwargs))

    @like(session.Session.continue_stream)
    def continue_stream(self, *args: Any, **kwargs: Any) -> Stream[OutputT]:
        return cast("Stream[OutputT]", self._call("continue_stream", *args, **kwargs))

    @like(session.Session.watch)
    def watch(self, *args: Any, **kwargs: Any) -> Watch:
        return cast(Watch, self._call("watch", *args, **kwargs))

    @like(session.Session.generate)
    def generate(self, *args: Any, **kwargs: Any) -> Result[OutputT]:
        return cast("Result[OutputT]", self._call("generate", *args, **kwargs))

    @like(session.Session.continue_generate)
    def continue_generate(self, *args: Any, **kwargs: Any) -> Result[OutputT]:
        return cast("Result[OutputT]", self._call("continue_generate", *args, **kwargs))


class HarnessAgent(agent.HarnessAgent[OutputT]):
    """A coding agent whose sessions need no `await`. It takes the settings of `harness.HarnessAgent`.

    It starts nothing until `create_session` is called, so it may be made at import, before a server forks. Plain `def`
    tools and callbacks run in threads that have no event loop. They may block, and get a synchronous sandbox.
    """

    def create_session(  # type: ignore[override]
        self,
        *,
        session_id: str | None = None,
        resume_from: ResumeState | StateJson | None = None,
        continue_from: ContinueState | StateJson | None = None,
        sandbox_session: Sandbox | None = None,
        tools_context: Mapping[str, Any] | None = None,
        rerun: bool = False,
        env: Mapping[str, str] | None = None,
    ) -> Session[OutputT]:
        """Start or resume a session, with the arguments and errors of `harness.HarnessAgent.create_session`.

        Returns:
            The running session. Use it with `with`, or end it with `destroy`, `stop` or `detach`.
        """
        opening = super().create_session(
            session_id=session_id,
            resume_from=resume_from,
            continue_from=continue_from,
            sandbox_session=as_async(sandbox_session),
            tools_context=tools_context,
            rerun=rerun,
            env=env,
        )
        loop = sandbox_session.loop if isinstance(sandbox_session, Blocking) else background_loop()
        return Session(loop.run(lambda: opening), loop)


@dataclass(frozen=True, repr=False)
class ToolContext(tool.ToolContext[ContextT]):
    """What a plain `def` tool of a synchronous agent gets: `harness.ToolContext`, whose `sandbox` needs no `await`."""

    sandbox: Sandbox  # type: ignore[assignment]


class SandboxConfig(provision.SandboxConfig):
    """`harness.SandboxConfig`, typed for plain `def` hooks, whose sandbox needs no `await`."""

    on_bootstrap: Callable[[Sandbox, str], object] | None = None  # type: ignore[assignment]
    on_session: Callable[[Sandbox, str], object] | None = None  # type: ignore[assignment]


def run(awaitable: Awaitable[T], *, timeout: float | None = None) -> T:
    """Wait for something async that has no synchronous form, such as `hold().reached()`, and return its value.

    Args:
        awaitable: It runs on the event loop of the synchronous sessions and models.
        timeout: Seconds after which it is cancelled. By default there is no limit.

    Raises:
        TimeoutError: It took longer than `timeout`.
    """
    try:
        return background_loop().run(lambda: asyncio.wait_for(awaitable, timeout))
    finally:
        if inspect.iscoroutine(awaitable) and inspect.getcoroutinestate(awaitable) == inspect.CORO_CREATED:
            awaitable.close()  # the call was refused, and that error says more than a warning would


def _for_plain_tool(given: tool.ToolContext[T], loop: BackgroundLoop) -> ToolContext[T]:
    return ToolContext(**vars(given) | {"sandbox": as_blocking(given.sandbox, loop)})


as_blocking.register(tool.ToolContext, _for_plain_tool)
