"""One ACP session on the host: what each `start` holds, and how the conversation gets into a new bridge."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from typing_extensions import override

from harness._util.json_values import JsonObject, as_object
from harness.adapter import LifecycleData, StartOptions, TurnOptions
from harness.adapters.acp.bridge.frames import AcpStart, TextBlock
from harness.adapters.acp.bridge.guidance import guidance_block
from harness.adapters.acp.environment import AgentEnvironment
from harness.adapters.acp.home import AgentHome
from harness.adapters.acp.identity import Identity, fingerprint
from harness.adapters.acp.log_translator import LogTranslator
from harness.adapters.acp.presenter import Presenter
from harness.adapters.acp.questions import QuestionHandler
from harness.adapters.acp.settings import KEBAB_CASE, AcpSettings
from harness.adapters.acp.state import AcpState, TurnConfig
from harness.adapters.acp.updates import typed_event
from harness.bridge.host.log_reader import Translator
from harness.bridge.host.process import parse_object
from harness.bridge.host.runtime import BridgeRuntime
from harness.errors import CapabilityUnsupportedError, SessionStateError, TurnLostError
from harness.protocol.events import Delta, Error, Event, Extension, Finish, Raw, ToolCall, ToolResult
from harness.sandbox.mcp_credentials import without_secret_headers
from harness.sandbox.skills import Skill, sync_skills
from harness.turn_log import LoggedTurn

_RECOVERY_REASONS = {"disk-replay": "completed coherent event log", "lossy-rerun": "event log not replayable"}
_LATEST_THREAD = """
cd {state_dir} || exit
[ -e start-config.json ] || echo "never prompted"
grep -asE -m 1 '"type": ?"bridge-thread"' event-log.ndjson
"""


class AcpRuntime(BridgeRuntime):
    """The host's side of one ACP session. Raises `SessionStateError` if a saved state does not fit the settings."""

    def __init__(self, settings: AcpSettings, options: StartOptions, home: AgentHome) -> None:
        super().__init__(settings.harness_id, settings, options, home.state)
        self._settings = settings
        self._home = home
        self._environment = AgentEnvironment(settings, options)
        self._identity = Identity(settings, self._environment.ai_gateway)
        self._state = AcpState.for_session(self.harness_id, self._identity, options)
        # The skills that the sandbox has. A resumed session does not know them.
        self._skills: Sequence[Skill] | None = () if options.saved is None else None
        self._mcp_servers = without_secret_headers(settings.mcp_servers or {})
        self._turn_open = options.continuing
        self._prepare_translation(TurnOptions())

    @override
    async def admit_credentials(self) -> None:
        mcp = self.admit_mcp_servers(self._settings.mcp_servers or {})
        credentials = await self._environment.admit(self._state.sandbox_credential_environment, mcp.rules)
        self.secrets.add(credentials.secret_values)
        settings = self._settings.model_dump(include={"args", "authentication", "mcp_servers", "session"})
        self.secrets.add_settings([credentials.env, settings])
        self._state.note_placeholders(credentials.placeholders)
        self._mcp_servers = mcp.servers

    @override
    async def has_other_conversation(self) -> bool:
        # Some agents answer `session/load` for an id that they do not know with an empty session.
        if not self._state.acp_session_id:
            return False
        latest = await self.options.sandbox.run(_LATEST_THREAD.format(state_dir=shlex.quote(self._home.state)))
        if not latest.stdout:
            return False
        return parse_object(latest.stdout.encode()).get("threadId") != self._state.acp_session_id

    @override
    async def launch_settings(self, resuming: bool) -> tuple[Mapping[str, str], Mapping[str, str]]:
        # The new bridge gets placeholders for the secret headers of MCP servers. See `_bridge_has_real_headers`.
        self._state.replace_fingerprint(self._identity.upstream_configuration, self._identity.configuration)
        await self._home.prepare(await self._environment.login_files())
        flags = {"--implementation-dir": self._home.implementation, "--bridge-type": self.harness_id}
        return flags, self._environment.for_bridge()

    @override
    async def start_frame(self, prompt: Sequence[str], options: TurnOptions) -> AcpStart:
        config = self._turn_config(prompt, options)
        skills_changed = await self._sync_skills(options)
        mapping = self._settings.instruction_mapping
        digest = fingerprint(options.instructions)
        instructions_changed = digest != self._state.instructions_fingerprint
        if instructions_changed and mapping and mapping.type == "filesystem":
            await self._home.write_instructions(mapping.path, options.instructions)
        # A mapping takes effect only as the agent starts.
        prepend = instructions_changed and (not mapping or self._state.initial_guidance_applied)
        frame = self._frame(config, options, options.instructions, prepend=prepend)
        if skills_changed and not self._session_id:
            frame["restartAgent"] = True  # one that was spawned early may have looked for skills already
        self._state.begin_turn(config, digest, options.instructions if mapping else None)
        self._state.note_attachments(len(options.attachments))
        self._prepare_translation(options)
        self._turn_open = True
        return frame

    @override
    async def compact_frame(self, instructions: str | None, options: TurnOptions) -> AcpStart:
        config = self._turn_config([], TurnOptions(model=options.model))
        if latest := self._state.latest_config:
            config = config.model_copy(update={"tools": latest.tools})
        return self._frame(config, TurnOptions(), self._state.mapped_instructions, prepend=False)

    @override
    async def continue_turn(self, options: TurnOptions) -> None:
        await self._sync_skills(options)
        self._prepare_translation(options)
        await super().continue_turn(options)

    @override
    async def restore(self) -> None:
        session_id = self._session_id
        if not session_id:  # there was no conversation (CX-09)
            self._state.forget_instructions()
            return
        saved = self._state.latest_config
        if not saved:
            raise SessionStateError("The state has an ACP session, but no coldSession to restore it with")
        saved.check(self._identity, self.options.permission_mode)
        config = saved.between_turns().model_copy(update={"prompt": []})
        frame = self._frame(config, TurnOptions(), self._state.mapped_instructions, prepend=False)
        frame["recoveryMode"] = {"type": "cold-restore", "acpSessionId": session_id}
        method = None
        for event in await self.run_silently(frame):
            if isinstance(event, Raw) and as_object(event.raw_value).get("type") == "acp-session-restored":
                method = event.raw_value["method"]
        self._state.note_restoration(method)

    @override
    async def rerun_frame(self, options: TurnOptions) -> AcpStart:
        config = self._state.turn_start_config
        if not config:
            raise TurnLostError("The turn cannot be run again, because the state does not hold its prompt")
        if self._state.had_attachments:
            raise TurnLostError("The turn cannot be run again, because the state does not hold its attachments")
        config.check(self._identity, self.options.permission_mode)
        if config.tools != [tool.to_wire() for tool in options.tools]:
            raise SessionStateError("A lost turn can be run again only with the host tools that it was started with")
        if self._questions:
            self._questions.expect_repeats()
        frame = self._frame(config, options, options.instructions, prepend=not self._settings.instruction_mapping)
        if session_id := self._session_id:
            reason = _RECOVERY_REASONS["lossy-rerun"]
            frame["recoveryMode"] = {"type": "lossy-rerun", "acpSessionId": session_id, "reason": reason}
        return frame

    @override
    def lifecycle_data(self) -> LifecycleData:
        state = self._state
        current = {
            "authentication_profile": self._identity.authentication,
            "acp_session_id": self._session_id,
            "cold_session": state.latest_config.between_turns() if state.latest_config else None,
            "skills_directory": self._home.skills,
        }
        if self.recovery in _RECOVERY_REASONS:
            current["recovery"] = {"mode": self.recovery, "reason": _RECOVERY_REASONS[self.recovery]}
        return state.model_copy(update=current).to_wire()

    @override
    def turn_data(self) -> JsonObject:
        return self._state.model_copy(update={"acp_session_id": self._session_id}).turn_data()

    @override
    def adopt_turn_data(self, data: JsonObject) -> None:
        self._state.adopt_turn(data)
        self._turn_open = True

    @override
    def log_translator(self, turn: LoggedTurn) -> Translator:
        return LogTranslator(self._settings, turn)

    @override
    async def stop(self, cursor: int | None = None) -> LifecycleData:
        data = await super().stop(cursor)
        if not self._turn_open:
            data.pop("turnStartConfig", None)
        return data

    @override
    def submit_tool_result(
        self, tool_call_id: str, output: Any, *, is_error: bool = False, part: dict[str, Any] | None = None
    ) -> None:
        if self._questions and self._questions.is_question(tool_call_id):
            self._questions.answer(tool_call_id, output, is_error, part)
        else:
            super().submit_tool_result(tool_call_id, output, is_error=is_error, part=part)

    @override
    def translate(self, events: list[Event]) -> list[Event]:
        shown: list[Event] = []
        for event in events:
            if type(event) is Delta:
                shown.append(event)
                continue
            try:
                shown += self._present(event)
            except Exception as error:  # from one of the caller's functions
                self.abort()
                name = type(error).__name__
                message = f"A function in the {self.harness_id} adapter's settings raised {name}: {error}"
                return [*shown, Error(error={"name": name, "message": message}, seq=event.seq)]
        return shown

    def _present(self, event: Event) -> list[Event]:
        """What the consumer gets for one of the bridge's events."""
        # Not `isinstance` or `match`, which are several times slower with pydantic's classes.
        if type(event) is ToolCall:
            return [self._presenter.call(event)]
        if type(event) is ToolResult:
            return [self._presenter.result(event)]
        if type(event) is Extension:
            return self._present_extension(event)
        if type(event) is Raw:
            shown: list[Event] = [event] if self._wants_raw else []
            if typed := typed_event(event):
                shown.append(typed)
            return shown
        if type(event) in (Finish, Error):
            self._turn_open = False
        return [event]

    def _present_extension(self, event: Extension) -> list[Event]:
        if event.type == "acp-tool-call-candidate":
            self._presenter.candidate(as_object(event.frame.get("toolCall")))
            if self._questions and "requestId" in event.frame:
                self._questions.decide_on_candidate(event.frame)
            return []
        if event.type == "acp-question-request" and self._questions:
            call = self._questions.request(event.frame, event.seq)
            return [call] if call else []
        if event.type == "acp-question-resolved":
            return []
        return [event]

    @property
    def _session_id(self) -> str | None:
        return self.thread_id or self._state.acp_session_id

    @property
    def _bridge_has_real_headers(self) -> bool:
        """Whether another host gave the running bridge these very MCP servers. It refuses any change to them."""
        config = self._state.latest_config
        if not (self.has_bridge and config):
            return False
        has_secret_headers = self._identity.upstream_configuration != self._identity.configuration
        return has_secret_headers and config.configuration_fingerprint == self._identity.upstream_configuration

    def _prepare_translation(self, options: TurnOptions) -> None:
        settings = self._settings
        declared = {*settings.builtin_tools, *(tool.name for tool in options.tools)}
        self._wants_raw = options.raw_events
        self._presenter = Presenter(self._state.dynamic_tools, declared, settings.is_mcp_tool_call)
        self._questions: QuestionHandler | None = None
        if asking := settings.ask_user_questions:
            reply = super().submit_tool_result
            self._questions = QuestionHandler(asking, self.harness_id, self._state.questions, reply)

    async def _sync_skills(self, options: TurnOptions) -> bool:
        known = self._skills
        self._skills = None  # unknown again, should this be cancelled
        changed = await sync_skills(
            self.options.sandbox, self._home.skills, options.skills, previous=known, name_pattern=KEBAB_CASE
        )
        self._skills = options.skills
        return changed

    def _turn_config(self, prompt: Sequence[str], options: TurnOptions) -> TurnConfig:
        identity = self._identity
        output = options.response_format or {}
        model = self._model_to_set(options.model)
        if output.get("type") == "json" and not self._settings.output_schema_mapping:
            raise self._unsupported("cannot give structured output, as it has no output_schema_mapping")
        if output.get("type") == "json" and output.get("schema") is None:
            raise self._unsupported("needs a JSON schema to give structured output")
        digest = identity.upstream_configuration if self._bridge_has_real_headers else identity.configuration
        blocks: list[TextBlock] = [{"type": "text", "text": text} for text in prompt]
        return TurnConfig(
            version=1,
            configuration_fingerprint=digest,
            prompt=blocks,
            tools=[tool.to_wire() for tool in options.tools],
            builtin_tools=identity.builtin_tools,
            permission_mode=self.options.permission_mode,
            permission_mode_mapping=identity.wire.get("permissionModeMapping"),
            model=model,
            model_mapping=identity.wire["modelMapping"] if model else None,
            debug=self.options.debug.to_wire() if self.options.debug else None,
            response_format=options.response_format,
            output_schema_mapping=identity.wire.get("outputSchemaMapping"),
        )

    def _model_to_set(self, model: str | None) -> str | None:
        """The model that the bridge must choose in the session. There is none if a variable has chosen it."""
        mapping = self._settings.model_mapping
        if not model:
            return None
        if not mapping:
            raise self._unsupported("cannot be given a model, as it has no model_mapping")
        if mapping.type != "launch-env":
            return model
        if model != self.options.model:
            raise self._unsupported(f"reads its model from {mapping.path} as it starts, so a turn cannot choose one")
        return None

    def _frame(self, config: TurnConfig, options: TurnOptions, instructions: str | None, *, prepend: bool) -> AcpStart:
        """The `start` for a turn. With `prepend`, the instructions also go before the prompt."""
        frame = config.start_frame(self.shared_start(options))
        if prepend and instructions:
            frame["prompt"] = [guidance_block(instructions), *(config.prompt or ())]
        servers = self._settings.mcp_servers
        if servers is not None:
            frame["mcpServers"] = servers if self._bridge_has_real_headers else self._mcp_servers
        if self.options.ask_about and self._settings.ask_mapping:
            frame["askMapping"] = {"type": "session-meta", "path": self._settings.ask_mapping.path}
        mapping = self._settings.instruction_mapping
        if mapping is None or mapping.type == "filesystem":
            return frame
        if mapping.type == "session-meta":
            frame["instructionMapping"] = {"type": mapping.type, "path": mapping.path}
        else:
            frame["instructionMapping"] = {"type": mapping.type, "variable": mapping.variable, "path": mapping.path}
        if instructions is not None:
            frame["instructions"] = instructions
        return frame

    def _unsupported(self, predicate: str) -> CapabilityUnsupportedError:
        return CapabilityUnsupportedError(f"The ACP agent {self.harness_id} {predicate}", harness_id=self.harness_id)
