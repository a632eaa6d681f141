"""A session at the command line, from opening it to keeping or destroying it."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

from harness._util.asyncs import uninterrupted
from harness.agent.answers import Answer
from harness.agent.parts import ApprovalRequestPart
from harness.errors import HarnessError, SettingsError, TurnAbortedError
from harness.sandbox.project import Project, TransferReport
from mock_sandbox import LocalSandbox, ScriptedModel
from mock_sandbox.conversation.changes import show_passed_over, show_report
from mock_sandbox.conversation.held import HeldSandbox
from mock_sandbox.conversation.json_view import JsonView
from mock_sandbox.conversation.keyboard import Keyboard
from mock_sandbox.conversation.options import Options
from mock_sandbox.conversation.saved import SavedConversation
from mock_sandbox.conversation.setup import Adapt, ConversationSetup, build, missing_key, plan
from mock_sandbox.conversation.view import View

Talk = Callable[["Conversation"], Awaitable[int]]

FAILED = 1
INTERRUPTED = 130


def converse(options: Options, talk: Talk | None, *, interactive: bool, adapt: Adapt = lambda adapter: adapter) -> int:
    """Open a session, run `talk` in it and close it. Returns the exit code. `adapt` may wrap the adapter.

    With no `talk` the agent is not started, and its changes are only shown or applied.
    """
    conversation = Conversation(plan(options, interactive=interactive), options, interactive=interactive)
    try:
        return asyncio.run(conversation.run(talk, adapt))
    except asyncio.CancelledError:
        return INTERRUPTED
    except BrokenPipeError:
        raise  # click ends quietly on this one
    except OSError as error:
        raise SettingsError(f"{error.filename or 'A file operation failed'}: {error.strerror}") from error


class Conversation:
    """One command's turns and approvals, and its decision whether to keep the session."""

    _held: HeldSandbox
    _model: ScriptedModel | None

    def __init__(self, saved: SavedConversation, options: Options, *, interactive: bool) -> None:
        self.view = JsonView() if options.json else View()
        self.keyboard = Keyboard()
        self._saved = saved
        self._options = options
        self._interactive = interactive
        self._project: Project | None = None
        self._always: set[str] = set()
        self._had_turn = False
        self._in_turn = False
        self._only_ignored_is_left = False

    async def run(self, talk: Talk | None, adapt: Adapt) -> int:
        """However it ends, the session is then kept or deleted, and that step cannot be interrupted."""
        main, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert main
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            loop.add_signal_handler(number, self._on_signal, number, main)
        async with AsyncExitStack() as stack:
            needs_agent = talk or not self._saved.work_dir
            setup = (
                await build(self._saved, self._options, stack, adapt)
                if needs_agent
                else ConversationSetup(LocalSandbox())
            )
            self._model = setup.model
            open_sandbox = HeldSandbox.resume if self._options.resume else HeldSandbox.create
            slow = loop.call_later(3, self.view.notice, "Starting the sandbox. An agent's first start installs it.")
            try:
                self._held = await open_sandbox(setup, self._saved)
            finally:
                slow.cancel()
            code = None
            try:
                code = await self._work(talk)
                return code
            finally:
                await uninterrupted(self._close(succeeded=code == 0))

    async def turn(self, prompt: str) -> int:
        """Run one turn to its end, through any approvals. Returns an exit code."""
        known_errors = len(self._model.errors) if self._model else 0
        if not self._had_turn:
            await self._prepare_for_first_turn()
        self._in_turn = True
        try:
            stream = self._held.session.stream(prompt)
            while True:
                async for part in stream:
                    self.view.part(part)
                result = await stream.result()
                if not result.pending_approvals:
                    break
                answers = [await self._decide(request) for request in result.pending_approvals]
                stream = self._held.session.continue_stream(*answers)
        except TurnAbortedError:
            return INTERRUPTED
        except HarnessError as error:
            self.view.error(error)
            return FAILED
        finally:
            self._in_turn = False
        # Some agents pass a scripted model's error off as an answer.
        if self._model and len(self._model.errors) > known_errors:
            self.view.error(self._model.errors[known_errors])
            return FAILED
        if self._interactive and self._is_kept(succeeded=False):
            await self._held.keep()
        return 0

    async def review(self, *, apply: bool) -> TransferReport | None:
        """Show the agent's changes, or bring them out. None if the session has no folder."""
        if not self._project:
            self.view.notice("This session has no project folder. Start one with --dir.")
            return None
        if apply:
            # An interrupt must not keep the user from learning what was changed, and where the old files are.
            return await uninterrupted(self._apply(self._project))
        report = await self._project.diff()
        show_report(self.view, report, with_diffs=True)
        return report

    async def _apply(self, project: Project) -> TransferReport:
        report = await project.apply()
        show_report(self.view, report, with_diffs=False)
        return report

    async def _work(self, talk: Talk | None) -> int:
        self._project = self._held.project()
        code = 0
        if talk:
            await self._start()
            code = await talk(self)
        if not self._project:
            return code
        await self._held.stop_agent()
        report = await self.review(apply=self._options.apply and not code)
        assert report
        self._held.record.set_unapplied_changes(not report.complete)
        all_applied = all(change.applied for change in report.changes)
        self._only_ignored_is_left = all_applied and not report.complete
        if not code and self._options.apply and not all_applied:
            return FAILED
        return code

    async def _start(self) -> None:
        if self._model:
            self._model.work_dir = self._held.work_dir
        if self._project:
            show_passed_over(self.view, await self._project.send())
        if self._options.resume and not self._saved.state:
            self.view.notice("The session has no saved conversation. A new one starts, with the same files.")
        if warning := missing_key(self._saved):
            self.view.notice(warning)
        await self._held.start_agent()

    async def _prepare_for_first_turn(self) -> None:
        self._had_turn = True
        if self._project:
            self._held.record.set_unapplied_changes(True)
        if self._is_kept(succeeded=False):
            await self._held.keep()

    async def _decide(self, request: ApprovalRequestPart) -> Answer:
        name = request.tool_call.tool_name
        if name in self._always:
            return request.approve()
        self.view.approval_request(request.tool_call)
        if not self.keyboard.is_terminal:
            self.view.notice("Denied, because there is no terminal to ask on. See --permission-mode.")
            return request.deny("Nobody is there to approve it.")
        answer = await self.keyboard.ask("Allow? y / n / a (always for this tool) / or say what to do instead: ")
        if answer is None:
            self._held.session.abort()
            self.view.notice("Aborted.")
            raise TurnAbortedError("The turn was aborted")
        choice = answer.strip().lower()
        if choice in ("a", "always"):
            self._always.add(name)
        if choice in ("y", "yes", "a", "always"):
            return request.approve()
        return request.deny(None if choice in ("", "n", "no") else answer)

    def _is_kept(self, *, succeeded: bool) -> bool:
        options = self._options
        has_work = self._held.record.has_unapplied_changes
        if options.keep is None:
            return has_work or bool(options.resume) or (self._interactive and self._had_turn)
        # --no-keep gives up work only if the command has done what it was asked to.
        return options.keep or (has_work and options.apply) or (bool(options.resume) and not succeeded)

    async def _close(self, *, succeeded: bool) -> None:
        id = self._saved.id
        if not self._is_kept(succeeded=succeeded):
            await self._held.destroy()
            return self.view.session(id, kept=False, advice="")
        use = f"Go on with --resume {id}"
        if self._held.record.has_unapplied_changes:
            use = f"Bring its changes out with `harness run --resume {id} --apply`"
        if self._only_ignored_is_left:
            use = f"Read what is left with `harness sandbox exec {id} COMMAND`, in {self._held.work_dir}"
        try:
            await self._held.stop()
        finally:
            advice = f"The session is kept. {use}, or delete it with `harness sandbox rm {id}`."
            self.view.session(id, kept=True, advice=advice)

    def _on_signal(self, number: int, main: asyncio.Task[Any]) -> None:
        """The first Ctrl-C aborts the turn. Any other signal, or a second one, ends the command."""
        if number == signal.SIGINT and self._in_turn:
            self._in_turn = False
            self._held.session.abort()
        elif not main.cancelling():  # a second cancellation would cut the saving short
            main.cancel()
