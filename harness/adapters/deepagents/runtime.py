"""The host's side of one Deep Agents conversation."""

import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from typing import cast
from uuid import uuid4

from pydantic import Field
from typing_extensions import override

from harness._util.json_values import JsonObject
from harness._util.models import WireModel, validating
from harness.adapter import LifecycleData, StartOptions, TurnOptions
from harness.adapters.deepagents.auth import admit_model_credentials, preload_variable
from harness.adapters.deepagents.bridge.checkpoint_file import FILE_NAME
from harness.adapters.deepagents.bridge.frames import DeepAgentsStart, SubagentSpec
from harness.adapters.deepagents.settings import DeepAgentsSettings
from harness.bridge.host.log_reader import Translator
from harness.bridge.host.runtime import BridgeRuntime
from harness.errors import CapabilityUnsupportedError, SessionStateError, SettingsError, TurnLostError
from harness.protocol.events import ApprovalRequest, Event
from harness.sandbox.credentials import GATEWAY_KEY_VARIABLES
from harness.sandbox.mcp_credentials import without_secret_headers
from harness.sandbox.skills import Skill, sync_skills
from harness.sandbox.variables import refuse_reserved
from harness.turn_log import LoggedTurn

HARNESS_ID = "deepagents"
# The bridge takes these for its model.
_KEPT_FROM_COMMANDS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", *GATEWAY_KEY_VARIABLES)
_SKILL_NAME = "[a-z0-9]([a-z0-9-]{0,62}[a-z0-9])?"


class _LastTurn(WireModel):
    """What a rerun needs if the bridge died before it had saved the prompt."""

    id: str
    prompt: str
    had_attachments: bool | None = None


class _HeldApproval(WireModel):
    approved: bool
    reason: str | None = None


class _DeepAgentsData(WireModel):
    """This adapter's part of a saved state."""

    sandbox_credential_environment: dict[str, str] | None = Field(default=None, repr=False)
    last_turn: _LastTurn | None = None
    held_answers: dict[str, _HeldApproval] | None = None
    """Approvals given in a rerun. The new bridge drops one that comes before it has asked, so they are sent again."""


class DeepAgentsRuntime(BridgeRuntime):
    """Launches the Deep Agents bridge of one session, and builds the `start` of each turn."""

    def __init__(self, settings: DeepAgentsSettings, options: StartOptions, state_dir: str) -> None:
        refuse_reserved(options.env, _KEPT_FROM_COMMANDS)
        super().__init__(HARNESS_ID, settings, options, state_dir)
        with validating(f"The saved {HARNESS_ID} state", SessionStateError):
            self._data = _DeepAgentsData.model_validate(options.saved or {})
        self._settings = settings
        self._sandbox = options.sandbox
        self._state_dir = state_dir
        self._env: Mapping[str, str] = {}
        self._mcp_servers = without_secret_headers(settings.mcp_servers or {})
        self._skills_root = ""
        self._synced_skills: Sequence[Skill] | None = None

    @override
    async def admit_credentials(self) -> None:
        mcp = self.admit_mcp_servers(self._settings.mcp_servers or {})
        saved = self._data.sandbox_credential_environment
        credentials = await admit_model_credentials(self._settings, self.options, saved, mcp.rules)
        self.secrets.add(credentials.secret_values)
        self.secrets.add_settings([credentials.env, self._settings.model_dump(include={"mcp_servers"})])
        preload = preload_variable(self._settings.auth, self.options.model)
        self._env = credentials.env | preload | {"AI_SDK_HARNESS_CLIENT_APP": _client_app()}
        self._data.sandbox_credential_environment = credentials.placeholders
        self._mcp_servers = mcp.servers

    @override
    async def has_other_conversation(self) -> bool:
        turn = self._data.last_turn
        if not turn:
            return False
        # The checkpoint has the id of every prompt, but may have split one between two pages.
        return not await self._succeeds("grep", "-rqsF", "-e", turn.id[:16], "-e", turn.id[-16:], self._state_dir)

    @override
    async def launch_settings(self, resuming: bool) -> tuple[Mapping[str, str], Mapping[str, str]]:
        if not resuming:
            return {}, self._env
        checkpoint = f"{self._state_dir}/{FILE_NAME}"
        if not await self._succeeds("test", "-f", checkpoint):
            raise SessionStateError(
                f"The conversation of session {self.options.session_id!r} is not in this sandbox: {checkpoint} "
                "is missing. Resuming needs the original session id and sandbox."
            )
        return {"--resume": "true"}, self._env

    @override
    async def start_frame(self, prompt: Sequence[str], options: TurnOptions) -> DeepAgentsStart:
        turn = _LastTurn(id=uuid4().hex, prompt="\n\n".join(prompt), had_attachments=bool(options.attachments) or None)
        if not turn.prompt.strip() and not options.attachments:
            # It would stay in the conversation, and the model's API takes no request that holds an empty message.
            raise SettingsError("The prompt is blank")
        # A resumed sandbox may have the bridge of an earlier release.
        if self._settings.subagents:
            self._require("subagents")
        if self._settings.memory:
            self._require("memory")
        start = await self._prepare_turn(turn, options)
        if options.attachments:
            start["texts"] = list(prompt)
        self._data.last_turn = turn
        return start

    @override
    async def rerun_frame(self, options: TurnOptions) -> DeepAgentsStart:
        if not self._data.last_turn:
            raise TurnLostError("The turn cannot be run again, because the saved state does not hold its prompt")
        start = await self._prepare_turn(self._data.last_turn, options)
        start["rerun"] = True
        if self._data.last_turn.had_attachments:
            start["attachmentsLost"] = True
        return start

    @override
    async def compact_frame(self, instructions: str | None, options: TurnOptions) -> DeepAgentsStart:
        start: DeepAgentsStart = {"type": "start", "prompt": ""}
        self._add_model_settings(start)
        return {**self.shared_start(TurnOptions(model=options.model)), **start}

    @override
    def lifecycle_data(self) -> LifecycleData:
        return self._data.to_wire()

    @override
    def turn_data(self) -> JsonObject:
        return self._data.model_dump(include={"last_turn"}, exclude_none=True)

    @override
    def adopt_turn_data(self, data: JsonObject) -> None:
        with validating("The log of the latest turn", SessionStateError):
            self._data.last_turn = _DeepAgentsData.model_validate(data).last_turn
        self._data.held_answers = None

    @override
    def log_translator(self, turn: LoggedTurn) -> Translator:
        return list

    @override
    def submit_approval(self, approval_id: str, approved: bool, reason: str | None = None) -> None:
        if self.recovery == "lossy-rerun":
            held = self._data.held_answers or {}
            self._data.held_answers = held | {approval_id: _HeldApproval(approved=approved, reason=reason)}
        super().submit_approval(approval_id, approved, reason)

    @override
    def translate(self, events: list[Event]) -> list[Event]:
        held = self._data.held_answers
        if not held:
            return events
        unanswered = []
        for event in events:
            if isinstance(event, ApprovalRequest) and event.approval_id in held:
                answer = held[event.approval_id]
                super().submit_approval(event.approval_id, answer.approved, answer.reason)
            else:
                unanswered.append(event)
        return unanswered

    async def _succeeds(self, *command: str) -> bool:
        result = await self._sandbox.run(shlex.join(command))
        return result.exit_code == 0

    async def _prepare_turn(self, turn: _LastTurn, options: TurnOptions) -> DeepAgentsStart:
        """Write the turn's skills into the sandbox, and build its `start`."""
        response_format = options.response_format or {}
        if response_format.get("type") == "json" and response_format.get("schema") is None:
            raise CapabilityUnsupportedError("Deep Agents needs a schema for JSON output", harness_id=HARNESS_ID)
        skills_changed = await self._sync_skills(options.skills)
        self._data.held_answers = None
        start: DeepAgentsStart = {
            "type": "start",
            "prompt": turn.prompt,
            "turnId": turn.id,
            "skillsPaths": [f"{self.options.work_dir}/.agents/skills", self._skills_root],
        }
        self._add_model_settings(start)
        settings = self._settings
        if settings.recursion_limit:
            start["recursionLimit"] = settings.recursion_limit
        if settings.mcp_servers is not None:
            start["mcpServers"] = self._mcp_servers
        if settings.subagents:
            start["subagents"] = [cast(SubagentSpec, subagent.to_wire()) for subagent in settings.subagents]
        if settings.memory is not None:
            start["memory"] = list(settings.memory)
        if options.instructions:
            start["instructions"] = options.instructions
        if skills_changed:
            start["skillsChanged"] = True
        return {**self.shared_start(options), **start}

    def _add_model_settings(self, start: DeepAgentsStart) -> None:
        settings = self._settings
        if settings.thinking:
            start["thinking"] = settings.thinking.to_wire()
        if settings.effort:
            start["effort"] = settings.effort
        if settings.max_tokens:
            start["maxTokens"] = settings.max_tokens
        if settings.temperature is not None:
            start["temperature"] = settings.temperature
        if settings.context_window:
            start["contextWindow"] = settings.context_window
        if self.options.headers:
            start["headers"] = dict(self.options.headers)

    async def _sync_skills(self, skills: Sequence[Skill]) -> bool:
        if not self._skills_root:
            self._skills_root = f"{await self._sandbox.home_directory()}/.agents/skills"
        previous = self._synced_skills
        self._synced_skills = None  # if the sync fails, what the sandbox holds is unknown
        changed = await sync_skills(
            self._sandbox,
            self._skills_root,
            skills,
            previous=previous,
            name_pattern=_SKILL_NAME,
            strip_leading_slashes=True,
        )
        self._synced_skills = skills
        return changed


@cache
def _client_app() -> str:
    return f"ai-sdk/harness-deepagents/{version('harness-kit')}"
