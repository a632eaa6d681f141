"""The sandbox that a command holds, with the agent's session in it and what `--resume` will need of both."""

from pathlib import Path
from typing import Any, Self

from harness import ResumeState, Session
from harness._util.asyncs import uninterrupted
from harness.agent.provision import Provisioner
from harness.errors import SandboxError, SessionStateError
from harness.sandbox.project import Project
from mock_sandbox import state
from mock_sandbox.conversation.saved import SavedConversation, baseline_file
from mock_sandbox.conversation.setup import ConversationSetup
from mock_sandbox.local.session import LocalSession
from mock_sandbox.state import SandboxRecord


class HeldSandbox:
    """The sandbox outlasts the agent, so that changes come out whether or not the agent can run."""

    def __init__(self, box: LocalSession, setup: ConversationSetup, saved: SavedConversation) -> None:
        self._box, self._agent, self._saved = box, setup.agent, saved
        self._session: Session[Any] | None = None
        self.work_dir = saved.work_dir or _provisioner(setup).work_dir(box.default_working_directory, saved.id)
        saved.work_dir = self.work_dir

    @classmethod
    async def create(cls, setup: ConversationSetup, saved: SavedConversation) -> Self:
        """A new sandbox, which goes with this program until `keep` is called."""
        if setup.template_provider:
            async with _provisioner(setup).create(setup.template_provider, None):
                pass
        box = await _provisioner(setup).create(setup.provider, saved.id)
        assert isinstance(box, LocalSession)
        return cls(box, setup, saved)

    @classmethod
    async def resume(cls, setup: ConversationSetup, saved: SavedConversation) -> Self:
        """Raises `SessionStateError` if another program holds the sandbox, and leaves that one alone."""
        box = await setup.provider.resume_session(saved.id)
        if not box.is_holder:
            await box.detach()
            raise SessionStateError(
                f"The session {saved.id} is in use by another command. Try again when it has ended."
            )
        saved.state = SavedConversation.find(saved.id).state  # the last holder may have saved since we read it
        return cls(box, setup, saved)

    @property
    def session(self) -> Session[Any]:
        """The agent's, between `start_agent` and `stop_agent`."""
        assert self._session
        return self._session

    @property
    def record(self) -> SandboxRecord:
        """Raises `SandboxError` if the sandbox has been removed by force."""
        record = SandboxRecord.find(self._saved.id)
        if not record:
            raise SandboxError(f"The sandbox {self._saved.id!r} has been removed")
        return record

    def project(self) -> Project | None:
        """None if the session has no folder."""
        if not self._saved.directory:
            return None
        return Project(
            Path(self._saved.directory),
            self._box,
            self.work_dir,
            baseline_file=baseline_file(self.record.directory),
            backups=state.folder(state.BACKUPS) / self._saved.id,
            private=[state.home()],
            history=not self._saved.no_history,
        )

    async def port_urls(self) -> dict[int, str]:
        """Where each port of `--port` is reached from this machine."""
        return {port: (await self._box.port_endpoint(port, "http")).url for port in self._saved.ports}

    async def start_agent(self) -> None:
        """With the saved conversation, if there is one."""
        assert self._agent
        self._session = await self._agent.create_session(
            session_id=self._saved.id, resume_from=self._saved.state, sandbox_session=self._box
        )

    async def keep(self) -> None:
        """Make the session as it is now resumable, even if this program is then killed."""
        await self._box.keep()
        await uninterrupted(self._save_and_go_on())

    async def stop_agent(self) -> None:
        """Its commands end with it, so the files no longer change."""
        if self._session and self._session.status == "active":
            await uninterrupted(self._stop(self._session))

    async def stop(self) -> None:
        """Stop the sandbox and keep its files."""
        try:
            self._saved.save(self.record)
            await self.stop_agent()
        finally:
            await self._box.stop()

    async def destroy(self) -> None:
        """Delete the sandbox with its files."""
        if self._session:
            await self._session.destroy()
        await self._box.destroy()

    async def _save_and_go_on(self) -> None:
        self._save(await self.session.detach())
        await self.start_agent()

    async def _stop(self, session: Session[Any]) -> None:
        session.abort()
        self._save(await session.stop())

    def _save(self, agent_state: ResumeState) -> None:
        self._saved.state = agent_state.to_wire()
        self._saved.save(self.record)


def _provisioner(setup: ConversationSetup) -> Provisioner:
    assert setup.agent
    return Provisioner(setup.agent.harness, setup.config)
