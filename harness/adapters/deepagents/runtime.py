"""The host's side of one Deep Agents conversation."""

import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from uuid import uuid4

from pydantic import Field

from harness._util.models import WireModel, validating
from harness.adapter import LifecycleData, StartOptions, TurnOptions
from harness.adapters.deepagents.auth import admit
from harness.adapters.deepagents.bridge.checkpoint_file import FILE_NAME
from harness.adapters.deepagents.settings import DeepAgentsSettings
from harness.bridge.host.runtime import BridgeRuntime
from harness.errors import CapabilityUnsupportedError, SessionStateError, SettingsError, TurnLostError
from harness.protocol.events import ApprovalRequest, Event
from harness.protocol.frames import Frame
from harness.sandbox.mcp_credentials import Placeholders, admit_mcp_servers, without_secret_headers
from harness.sandbox.skills import Skill, sync_skills

HARNESS_ID = "deepagents"
_SKILL_NAME = "[a-z0-9]([a-z0-9-]{0,62}[a-z0-9])?"
_SENT_SETTINGS = {"thinking", "effort", "recursion_limit"}


class _LastTurn(WireModel):
    """What a rerun needs if the bridge died before it had saved the prompt."""

    id: str
    prompt: str


class _Answer(WireModel):
    approved: bool
    reason: str | None = None


class _Data(WireModel):
    sandbox_credential_environment: dict[str, str] | None = Field(default=None, repr=False)
    mcp_placeholders: Placeholders | None = Field(default=None, repr=False)
    last_turn: _LastTurn | None = None
    held_answers: dict[str, _Answer] | None = None
    """Approvals given in a rerun. One that comes before the new bridge has asked is dropped there."""


class DeepAgentsRuntime(BridgeRuntime):
    def __init__(self, settings: DeepAgentsSettings, options: StartOptions, state_dir: str) -> None:
        super().__init__(HARNESS_ID, settings, options, state_dir)
        with validating(f"The saved {HARNESS_ID} state", SessionStateError):
            self._data = _Data.model_validate(options.saved or {})
        self._settings = settings
        self._state_dir = state_dir
        self._checkpoint = f"{state_dir}/{FILE_NAME}"
        self._env: Mapping[str, str] = {}
        self._mcp_servers = without_secret_headers(settings.mcp_servers or {})
        self._skills_root = ""
        self._skills: Sequence[Skill] | None = None

    async def admit_credentials(self) -> None:
        options, data = self.options, self._data
        mcp = admit_mcp_servers(
            options.sandbox,
            self._settings.mcp_servers or {},
            saved=data.mcp_placeholders,
            forward_credentials=options.forward_credentials,
        )
        credentials = await admit(self._settings, options, data.sandbox_credential_environment, mcp.rules)
        self.secrets.add(credentials.secret_values)
        self.secrets.add_settings([credentials.env, self._settings.model_dump(include={"mcp_servers"})])
        self._env = credentials.env | {"AI_SDK_HARNESS_CLIENT_APP": _client_app()}
        data.sandbox_credential_environment = credentials.placeholders
        self._mcp_servers, data.mcp_placeholders = mcp.servers, mcp.placeholders or None

    async def has_other_conversation(self) -> bool:
        if not (turn := self._data.last_turn):
            return False
        # The checkpoint has the id of every prompt, but may have split one between two pages.
        search = ["grep", "-rqsF", "-e", turn.id[:16], "-e", turn.id[-16:], self._state_dir]
        return (await self.options.sandbox.run(shlex.join(search))).exit_code != 0

    async def launch_settings(self, resuming: bool) -> tuple[Mapping[str, str], Mapping[str, str]]:
        if resuming and (await self.options.sandbox.run(f"test -f {shlex.quote(self._checkpoint)}")).exit_code:
            raise SessionStateError(
                f"The conversation of session {self.options.session_id!r} is not in this sandbox: {self._checkpoint} "
                "is missing. Resuming needs the original session id and sandbox."
            )
        return {"--resume": "true"} if resuming else {}, self._env

    async def start_frame(self, prompt: Sequence[str], options: TurnOptions) -> Frame:
        turn = _LastTurn(id=uuid4().hex, prompt="\n\n".join(prompt))
        if not turn.prompt.strip():
            # It would stay in the conversation, and the model's API takes no request that holds an empty message.
            raise SettingsError("The prompt is blank")
        frame = await self._frame(turn, options)
        self._data.last_turn = turn
        return frame

    async def rerun_frame(self, options: TurnOptions) -> Frame:
        if not self._data.last_turn:
            raise TurnLostError("The turn cannot be run again, because the saved state does not hold its prompt")
        return await self._frame(self._data.last_turn, options) | {"rerun": True}

    def lifecycle_data(self) -> LifecycleData:
        return self._data.to_wire()

    def submit_approval(self, approval_id: str, approved: bool, reason: str | None = None) -> None:
        if self.recovery == "lossy-rerun":
            answer = {approval_id: _Answer(approved=approved, reason=reason)}
            self._data.held_answers = (self._data.held_answers or {}) | answer
        super().submit_approval(approval_id, approved, reason)

    def translate(self, events: list[Event]) -> list[Event]:
        held = self._data.held_answers
        return [event for event in events if not self._answered_before(event, held)] if held else events

    def _answered_before(self, event: Event, held: Mapping[str, _Answer]) -> bool:
        if not isinstance(event, ApprovalRequest) or event.approval_id not in held:
            return False
        answer = held[event.approval_id]
        super().submit_approval(event.approval_id, answer.approved, answer.reason)
        return True

    async def _frame(self, turn: _LastTurn, options: TurnOptions) -> Frame:
        wanted = options.response_format or {}
        if wanted.get("type") == "json" and wanted.get("schema") is None:
            raise CapabilityUnsupportedError("Deep Agents needs a schema for JSON output", harness_id=HARNESS_ID)
        changed = await self._sync_skills(options.skills)
        self._data.held_answers = None
        optional = {
            "instructions": options.instructions,
            "headers": dict(self.options.headers),
            "skillsChanged": changed,
        }
        return {
            **self.shared_start(options),
            "prompt": turn.prompt,
            "turnId": turn.id,
            "skillsPaths": [f"{self.options.work_dir}/.agents/skills", self._skills_root],
            **self._settings.model_dump(include=_SENT_SETTINGS, exclude_none=True),
            **({} if self._settings.mcp_servers is None else {"mcpServers": self._mcp_servers}),
            **{name: value for name, value in optional.items() if value},
        }

    async def _sync_skills(self, skills: Sequence[Skill]) -> bool:
        sandbox = self.options.sandbox
        self._skills_root = self._skills_root or f"{await sandbox.home_directory()}/.agents/skills"
        previous, self._skills = self._skills, None
        changed = await sync_skills(
            sandbox, self._skills_root, skills, previous=previous, name_pattern=_SKILL_NAME, strip_leading_slashes=True
        )
        self._skills = skills
        return changed


@cache
def _client_app() -> str:
    return f"ai-sdk/harness-deepagents/{version('harness-kit')}"
