"""A session at the command line, from opening it to keeping or destroying it."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from harness import Session
from harness.agent.answers import Answer
from harness.agent.parts import ApprovalRequestPart
from harness.errors import HarnessError, SettingsError, TurnAbortedError
from mock_sandbox import ScriptedModel
from mock_sandbox.cli.conversation.folder import Folder
from mock_sandbox.cli.conversation.keyboard import Keyboard
from mock_sandbox.cli.conversation.options import Options
from mock_sandbox.cli.conversation.project import Change, Project
from mock_sandbox.cli.conversation.saved import SavedConversation
from mock_sandbox.cli.conversation.setup import Adapt, build, plan
from mock_sandbox.cli.conversation.view import JsonView, View, diff_lines

Talk = Callable[["Conversation"], Awaitable[int]]

FAILED = 1
INTERRUPTED = 130


def converse(options: Options, talk: Talk, *, interactive: bool, adapt: Adapt = lambda adapter: adapter) -> int:
    """Open a session, run `talk` in it and close it. Returns the exit code. `adapt` may wrap the adapter."""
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
    _session: Session[Any]
    _model: ScriptedModel | None

    def __init__(self, saved: SavedConversation, options: Options, *, interactive: bool) -> None:
        self.view = JsonView() if options.json else View()
        self.keyboard = Keyboard()
        self._saved = saved
        self._options = options
        self._interactive = interactive
        self._worth_keeping = bool(options.resume)
        self._project: Project | None = None
        self._always: set[str] = set()
        self._in_turn = False

    async def run(self, talk: Talk, adapt: Adapt) -> int:
        main, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert main
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, self._on_signal, number, main)
        async with AsyncExitStack() as stack:
            agent, self._model = await build(self._saved, self._options, stack, adapt)
            slow = loop.call_later(3, self.view.notice, "Starting the sandbox. An agent's first start installs it.")
            try:
                self._session = await agent.create_session(session_id=self._saved.id, resume_from=self._saved.state)
            finally:
                slow.cancel()
            # Until it is known that all changes have come out, the sandbox may hold the only copy of some.
            holds_changes = False
            try:
                await self._bring_project_in()
                holds_changes = self._project is not None
                code = await talk(self)
                holds_changes = await self.review(apply=self._options.apply and not code) if self._project else False
                return code or (FAILED if holds_changes and self._options.apply else 0)
            finally:
                await self._close(holds_changes)

    async def turn(self, prompt: str) -> int:
        """Run one turn to its end, through any approvals. Returns an exit code."""
        known_errors = len(self._model.errors) if self._model else 0
        self._in_turn = True
        self._worth_keeping |= self._interactive
        try:
            stream = self._session.stream(prompt)
            while True:
                async for part in stream:
                    self.view.part(part)
                result = await stream.result()
                if not result.pending_approvals:
                    break
                answers = [await self._decide(request) for request in result.pending_approvals]
                stream = self._session.continue_stream(*answers)
        except TurnAbortedError:
            return INTERRUPTED
        except HarnessError as error:
            self.view.error(error)
            return FAILED
        finally:
            self._in_turn = False
        if self._model and (errors := self._model.errors[known_errors:]):  # some agents pass these off as an answer
            self.view.error(errors[0])
            return FAILED
        return 0

    async def review(self, *, apply: bool) -> bool:
        """Show the agent's changes, or bring them out. Returns whether any are still only in the sandbox."""
        if not self._project:
            self.view.notice("This session has no project folder. Start one with --dir.")
            return False
        changes = await self._project.changes()
        for change in changes:
            kind = "deleted" if not change.fingerprint else "modified" if change.name in self._saved.agreed else "added"
            diff = [] if apply else _diff(self._project.folder, change)
            outcome = self._project.apply(change) or "applied" if apply else "not applied"
            self.view.change(change.name, kind, outcome, diff)
        if self._project.ignored:
            self.view.notice(f"New files that git ignores stay in the sandbox: {len(self._project.ignored)}.")
        if not changes:
            self.view.notice("No changes.")
        return any(change.fingerprint != self._saved.agreed.get(change.name) for change in changes)

    async def _bring_project_in(self) -> None:
        work_dir = self._session.work_dir
        if self._model:
            self._model.work_dir = work_dir
        if self._saved.directory:
            folder = Folder(Path(self._saved.directory))
            self._project = Project(folder, self._session.sandbox, work_dir, self._saved.agreed)
            await self._project.send()

    async def _decide(self, request: ApprovalRequestPart) -> Answer:
        name = request.tool_call.tool_name
        if name in self._always:
            return request.approve()
        self.view.request(request.tool_call)
        if not self.keyboard.is_terminal:
            self.view.notice("Denied, because there is no terminal to ask on. See --permission-mode.")
            return request.deny("Nobody is there to approve it.")
        answer = await self.keyboard.ask("Allow? y / n / a (always for this tool) / or say what to do instead: ")
        if answer is None:
            self._session.abort()
            self.view.notice("Aborted.")
            raise TurnAbortedError("The turn was aborted")
        choice = answer.strip().lower()
        if choice in ("a", "always"):
            self._always.add(name)
        if choice in ("y", "yes", "a", "always"):
            return request.approve()
        return request.deny(None if choice in ("", "n", "no") else answer)

    async def _close(self, holds_changes: bool) -> None:
        id = self._saved.id
        kept = self._worth_keeping or holds_changes if self._options.keep is None else self._options.keep
        if kept:
            self._saved.save()  # what has been applied is on record even if stopping fails
            self._session.abort()
            self._saved.state = (await self._session.stop()).to_wire()
            self._saved.save()
        else:
            await self._session.destroy()
        use = (
            f"Bring its changes out with `harness run --resume {id} --apply`"
            if holds_changes
            else f"Go on with --resume {id}"
        )
        self.view.session(
            id, kept=kept, advice=f"The session is kept. {use}, or delete it with `harness sandbox rm {id}`."
        )

    def _on_signal(self, number: int, main: asyncio.Task[Any]) -> None:
        """The first Ctrl-C aborts the turn. Any other signal, or a second one, ends the command."""
        if number == signal.SIGINT and self._in_turn:
            self._in_turn = False
            self._session.abort()
        else:
            main.cancel()


def _diff(folder: Folder, change: Change) -> list[str]:
    path = folder.root / change.name
    is_file = not folder.is_blocked(change.name) and not path.is_symlink() and path.is_file()
    old, new = path.read_bytes() if is_file else b"", change.content or b""
    return diff_lines(old.decode(errors="replace"), new.decode(errors="replace"))
