"""A session at the command line, from opening it to keeping or destroying it."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness._util.asyncs import uninterrupted
from harness.agent.answers import Answer
from harness.agent.parts import ApprovalRequestPart, Part
from harness.errors import HarnessError, SettingsError, TurnAbortedError, TurnLostError, TurnTimeoutError
from harness.sandbox.project import Project, TransferReport
from mock_sandbox import CassetteError, LocalSandbox, RecordedModel, ScriptedModel
from mock_sandbox.conversation.changes import show_diff, show_outcomes, show_passed_over
from mock_sandbox.conversation.held import HeldSandbox
from mock_sandbox.conversation.json_view import JsonView
from mock_sandbox.conversation.keyboard import Keyboard
from mock_sandbox.conversation.options import Options
from mock_sandbox.conversation.saved import SavedConversation
from mock_sandbox.conversation.setup import Adapt, ConversationSetup, build, plan
from mock_sandbox.conversation.slash_commands import announced_in
from mock_sandbox.conversation.view import View

Talk = Callable[["Conversation"], Awaitable[int]]

FAILED = 1
BAD_USAGE = 2
TIMED_OUT = 124  # as the `timeout` command has it
INTERRUPTED = 130

_NO_PROJECT = "This session has no project folder. Start one with --dir."
_SHORTEST_TIMEOUT = 0.001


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
    _model: ScriptedModel | RecordedModel | None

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

    @property
    def agent_commands(self) -> list[str]:
        """The slash commands that the agent has announced."""
        return self._saved.agent_commands

    async def run(self, talk: Talk | None, adapt: Adapt) -> int:
        """However it ends, the session is then kept or deleted, and that step cannot be interrupted."""
        main, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert main
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            loop.add_signal_handler(number, self._on_signal, number, main)
        async with AsyncExitStack() as stack:
            needs_agent = talk or not self._saved.work_dir
            setup = (
                await build(self._saved, self._options, stack, adapt, self.view.notice)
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
            await self._stream_turn(prompt)
        except TurnTimeoutError:
            self.view.error(TurnTimeoutError(f"it took longer than --timeout, {self._options.timeout:g} seconds"))
            return TIMED_OUT
        except TurnAbortedError:
            return INTERRUPTED
        except HarnessError as error:
            # An agent quotes a cassette's diff as one line of JSON.
            is_recorded = isinstance(self._model, RecordedModel)
            causes = self._model.errors[known_errors:] if self._model and is_recorded else []
            self.view.error(causes[0] if causes else error)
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

    async def diff(self, *, in_full: str | None = None) -> None:
        """Show the agent's changes. `in_full` is a path to show whole however long it is, or "." for all."""
        if self._project:
            await self._diff(self._project, in_full, "/diff PATH shows a part in full, and /diff all everything.")
        else:
            self.view.notice(_NO_PROJECT)

    async def apply(self) -> None:
        """Bring the agent's changes into the folder."""
        if self._project:
            await self._apply(self._project)
        else:
            self.view.notice(_NO_PROJECT)

    async def _stream_turn(self, prompt: str) -> None:
        """The time that the user takes over an approval does not count towards `--timeout`."""
        seconds = self._options.timeout
        try:
            stream = await self._held.session.stream(prompt, timeout=seconds)
        except TurnLostError:  # which is raised once, for the turn of a command that was killed
            self.view.notice("The last turn was cut off. The conversation goes on from where the agent had saved it.")
            stream = await self._held.session.stream(prompt, timeout=seconds)
        while True:
            started = time.monotonic()
            async for part in stream:
                self._show(part)
            result = await stream.result()
            if not result.pending_approvals:
                return
            if seconds:
                seconds = max(seconds - (time.monotonic() - started), _SHORTEST_TIMEOUT)
            answers = [await self._decide(request) for request in result.pending_approvals]
            stream = self._held.session.continue_stream(*answers, timeout=seconds)

    def _show(self, part: Part) -> None:
        commands = announced_in(part)
        if commands is not None:
            self._saved.agent_commands = commands
        self.view.part(part)

    async def _diff(self, project: Project, in_full: str | None, how_to_see_all: str) -> TransferReport:
        report = await project.diff()
        in_full = in_full or ("." if self._options.full_diff else None)
        show_diff(self.view, report, in_full=in_full, how_to_see_all=how_to_see_all)
        return report

    async def _apply(self, project: Project) -> TransferReport:
        async def apply_and_show() -> TransferReport:
            report = await project.apply()
            show_outcomes(self.view, report, in_full=self._options.full_diff)
            return report

        # An interrupt must not keep the user from learning what was changed, and where the old files are.
        return await uninterrupted(apply_and_show())

    async def _patch(self, project: Project, file: Path) -> TransferReport:
        report = await project.patch(file)
        self.view.notice(f"The patch is in {file}")
        if report.backup:
            self.view.backup(report.backup)
        return replace(report, backup=None)

    async def _final_report(self, project: Project, *, succeeded: bool) -> TransferReport:
        """A patch is written however the turn has ended, and first, since it is a difference from the folder."""
        patched = await self._patch(project, self._options.patch) if self._options.patch else None
        if self._options.apply and succeeded:
            return await self._apply(project)
        if patched:
            show_outcomes(self.view, patched, in_full=self._options.full_diff)
            return patched
        command = "--full-diff" if self._options.keep is False else f"harness run --resume {self._saved.id} --full-diff"
        return await self._diff(project, None, f"`{command}` shows everything.")

    async def _work(self, talk: Talk | None) -> int:
        self._project = self._held.project()
        code = 0
        if talk:
            await self._start()
            code = self._checked_against_cassette(await talk(self))
        if not self._project:
            return code
        await self._held.stop_agent()
        report = await self._final_report(self._project, succeeded=not code)
        all_applied = all(change.applied for change in report.changes)
        self._only_ignored_is_left = all_applied and bool(report.left)
        # After a turn that did not finish, a patch is no substitute for the session.
        is_unfinished = bool(code and report.changes)
        self._held.record.set_unapplied_changes(is_unfinished or not report.complete)
        if not code and self._options.brings_changes_out and not all_applied:
            return FAILED
        return code

    def _checked_against_cassette(self, code: int) -> int:
        """The exit code, which is a failure too if the run has left its cassette. A run that failed is not saved."""
        if not isinstance(self._model, RecordedModel):
            return code
        try:
            if not code:
                self._model.check()
        except CassetteError as error:
            self.view.error(error)
            code = FAILED
        if code:
            self._model.discard()
        if code and self._model.recording:
            self.view.notice(f"The run failed, so nothing is saved in {self._model.cassette}.")
        return code

    async def _start(self) -> None:
        if self._model:
            self._model.work_dir = self._held.work_dir
        if self._project:
            show_passed_over(self.view, await self._project.send())
        if self._options.resume and not self._saved.state:
            self.view.notice("The session has no saved conversation. A new one starts, with the same files.")
        if unset := [name for name in self._saved.variables if name not in self._options.env]:
            self.view.notice(f"The values of --env are not stored, so these are not set now: {', '.join(unset)}")
        for port, url in (await self._held.port_urls()).items():
            self.view.port(port, url)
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
        return options.keep or (has_work and options.brings_changes_out) or (bool(options.resume) and not succeeded)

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
