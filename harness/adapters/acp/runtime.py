"""One ACP session on the host: what each `start` holds, and how the conversation gets into a new bridge."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from harness._util.json_values import JsonObject, as_object, present
from harness._util.models import validating
from harness.adapter import LifecycleData, StartOptions, TurnOptions
from harness.adapters.acp.bridge.guidance import guidance_block
from harness.adapters.acp.environment import AgentEnvironment
from harness.adapters.acp.home import Home
from harness.adapters.acp.identity import Identity, fingerprint
from harness.adapters.acp.presenter import Presenter
from harness.adapters.acp.questions import QuestionHandler
from harness.adapters.acp.settings import KEBAB_CASE, AcpSettings
from harness.adapters.acp.state import AcpState, TurnConfig
from harness.adapters.acp.updates import typed_event
from harness.bridge.host.process import parse_object
from harness.bridge.host.runtime import BridgeRuntime
from harness.errors import CapabilityUnsupportedError, SessionStateError, TurnLostError
from harness.protocol.events import Delta, Error, Event, Extension, Finish, Raw, ToolCall, ToolResult
from harness.protocol.frames import Frame
from harness.sandbox.mcp_credentials import admit_mcp_servers, without_secret_headers
from harness.sandbox.skills import Skill, sync_skills

_RECOVERY_REASONS = {"disk-replay": "completed coherent event log", "lossy-rerun": "event log not replayable"}
_LATEST_THREAD = """
cd {state_dir} || exit
[ -e start-config.json ] || echo "never prompted"
grep -asE -m 1 '"type": ?"bridge-thread"' event-log.ndjson
"""


class AcpRuntime(BridgeRuntime):
    def __init__(self, settings: AcpSettings, options: StartOptions, home: Home) -> None:
        super().__init__(settings.harness_id, settings, options, home.state)
        self._settings, self._home = settings, home
        self._environment = AgentEnvironment(settings, options)
        self._identity = Identity(settings, self._environment.gateway)
        fresh = {"implementationIdentity": self._identity.implementation, "initialGuidanceApplied": False}
        with validating(f"The saved {self.harness_id} state", SessionStateError):
            self._state = AcpState.model_validate(fresh if options.saved is None else options.saved)
        self._state.check(self._identity)
        if self._state.acp_session_id and self._state.cold_session and not options.continuing:
            self._state.cold_session.check_mode(options.permission_mode)  # a running agent keeps its own
        self._skills: Sequence[Skill] | None = () if options.saved is None else None
        self._mcp_servers = without_secret_headers(settings.mcp_servers or {})
        self._turn_open = options.continuing
        self._begin(TurnOptions())

    async def admit_credentials(self) -> None:
        options, state = self.options, self._state
        mcp = admit_mcp_servers(
            options.sandbox,
            self._settings.mcp_servers or {},
            saved=state.mcp_placeholders,
            forward_credentials=options.forward_credentials,
        )
        credentials = await self._environment.admit(state.sandbox_credential_environment, mcp.rules)
        self.secrets.add(credentials.secret_values)
        settings = self._settings.model_dump(include={"args", "authentication", "mcp_servers", "session"})
        self.secrets.add_settings([credentials.env, settings])
        state.sandbox_credential_environment = self._environment.placeholders
        self._mcp_servers, state.mcp_placeholders = mcp.servers, mcp.placeholders or None

    async def has_other_conversation(self) -> bool:
        """Some agents answer `session/load` for an id that they do not know with an empty session."""
        if not (session_id := self._state.acp_session_id):
            return False
        latest = await self.options.sandbox.run(_LATEST_THREAD.format(state_dir=shlex.quote(self._home.state)))
        return bool(latest.stdout) and parse_object(latest.stdout.encode()).get("threadId") != session_id

    async def launch_settings(self, resuming: bool) -> tuple[Mapping[str, str], Mapping[str, str]]:
        for config in (self._state.turn_start_config, self._state.cold_session):
            if config and config.configuration_fingerprint == self._identity.upstream_configuration:
                config.configuration_fingerprint = self._identity.configuration  # see _bridge_has_real_headers
        await self._home.prepare(await self._environment.login_files())
        flags = {"--implementation-dir": self._home.implementation, "--bridge-type": self.harness_id}
        return flags, self._environment.for_bridge()

    async def start_frame(self, prompt: Sequence[str], options: TurnOptions) -> Frame:
        state, mapping = self._state, self._settings.instruction_mapping
        config = self._turn_config(prompt, options)
        skills_changed = await self._sync_skills(options)
        digest = fingerprint(options.instructions)
        changed = digest != state.instructions_fingerprint
        if changed and mapping and mapping.type == "filesystem":
            await self._home.write_instructions(mapping.path, options.instructions)
        # A mapping takes effect only as the agent starts.
        prepend = changed and (not mapping or state.initial_guidance_applied)
        frame = self._frame(config, options, options.instructions, prepend=prepend)
        if skills_changed and not self._session_id:
            frame["restartAgent"] = True  # one that was spawned early may have looked for skills already
        state.turn_start_config, state.dynamic_tools, state.questions = config, None, None
        state.initial_guidance_applied, state.instructions_fingerprint = True, digest
        state.mapped_instructions = options.instructions if mapping else None
        self._begin(options)
        self._turn_open = True
        return frame

    async def continue_turn(self, options: TurnOptions) -> None:
        await self._sync_skills(options)
        self._begin(options)
        await super().continue_turn(options)

    async def restore(self) -> None:
        state = self._state
        if not self._session_id:  # there was no conversation (CX-09)
            state.initial_guidance_applied, state.instructions_fingerprint = False, None
            return
        saved = state.turn_start_config or state.cold_session
        if not saved:
            raise SessionStateError("The state has an ACP session, but no coldSession to restore it with")
        saved.check(self._identity, self.options.permission_mode)
        config = saved.between_turns().model_copy(update={"prompt": []})
        frame = self._frame(config, TurnOptions(), state.mapped_instructions, prepend=False)
        events = await self.run_silently(frame | {"recoveryMode": self._recovery_mode("cold-restore")})
        for marker in (as_object(event.raw_value) for event in events if isinstance(event, Raw)):
            if marker.get("type") == "acp-session-restored":
                state.restoration = {"method": marker["method"]}
        # The next prompt brings whatever instructions the new process was not started with (CX-08).
        if state.mapped_instructions is None:
            state.instructions_fingerprint = None

    async def rerun_frame(self, options: TurnOptions) -> Frame:
        if not (config := self._state.turn_start_config):
            raise TurnLostError("The turn cannot be run again, because the state does not hold its prompt")
        config.check(self._identity, self.options.permission_mode)
        if config.tools != [tool.to_wire() for tool in options.tools]:
            raise SessionStateError("A lost turn can be run again only with the host tools that it was started with")
        if self._questions:
            self._questions.expect_repeats()
        frame = self._frame(config, options, options.instructions, prepend=not self._settings.instruction_mapping)
        return frame | {"recoveryMode": self._recovery_mode("lossy-rerun")} if self._session_id else frame

    def lifecycle_data(self) -> LifecycleData:
        state = self._state
        config = state.turn_start_config or state.cold_session
        reason = _RECOVERY_REASONS.get(self.recovery or "")
        current = {
            "authentication_profile": self._identity.authentication,
            "acp_session_id": self._session_id,
            "cold_session": config and config.between_turns(),
            "recovery": {"mode": self.recovery, "reason": reason} if reason else state.recovery,
            "skills_directory": self._home.skills,
            "dynamic_tools": state.dynamic_tools or None,
            "questions": state.questions or None,
        }
        return state.model_copy(update=current).to_wire()

    async def stop(self, cursor: int | None = None) -> LifecycleData:
        data = await super().stop(cursor)
        if not self._turn_open:
            data.pop("turnStartConfig", None)
        return data

    def submit_tool_result(
        self, tool_call_id: str, output: Any, *, is_error: bool = False, part: dict[str, Any] | None = None
    ) -> None:
        if not (self._questions and self._questions.answer(tool_call_id, output, is_error, part)):
            super().submit_tool_result(tool_call_id, output, is_error=is_error, part=part)

    def translate(self, events: list[Event]) -> list[Event]:
        shown: list[Event] = []
        for event in events:
            if type(event) is Delta:
                shown.append(event)
                continue
            try:
                shown += filter(None, self._present(event))
            except Exception as error:  # from one of the caller's functions
                self.abort()
                message = (
                    f"A function in the {self.harness_id} adapter's settings raised {type(error).__name__}: {error}"
                )
                return [*shown, Error(error={"name": type(error).__name__, "message": message}, seq=event.seq)]
        return shown

    def _present(self, event: Event) -> Sequence[Event | None]:
        match event:
            case Raw():
                return [event if self._wants_raw else None, typed_event(event)]
            case ToolCall():
                return [self._presenter.call(event)]
            case ToolResult():
                return [self._presenter.result(event)]
            case Extension(type="acp-tool-call-candidate"):
                self._presenter.candidate(as_object(event.frame.get("toolCall")))
                if self._questions and "requestId" in event.frame:
                    self._questions.judge(event.frame)
                return []
            case Extension(type="acp-question-request") if self._questions:
                return [self._questions.request(event.frame, event.seq)]
            case Extension(type="acp-question-resolved"):
                return []
            case Finish() | Error():
                self._turn_open = False
        return [event]

    @property
    def _session_id(self) -> str | None:
        return self.thread_id or self._state.acp_session_id

    @property
    def _bridge_has_real_headers(self) -> bool:
        """Whether another host gave the running bridge these very MCP servers. It refuses any change to them."""
        identity, config = self._identity, self._state.turn_start_config or self._state.cold_session
        if not (self._bridge and config):
            return False
        return config.configuration_fingerprint == identity.upstream_configuration != identity.configuration

    def _begin(self, options: TurnOptions) -> None:
        settings, state = self._settings, self._state
        state.dynamic_tools, state.questions = state.dynamic_tools or {}, state.questions or {}
        taken = {*settings.builtin_tools, *(tool.name for tool in options.tools)}
        self._wants_raw = options.raw_events
        self._presenter = Presenter(state.dynamic_tools, taken, settings.is_mcp_tool_call)
        asking = settings.ask_user_questions
        reply = super().submit_tool_result
        self._questions = QuestionHandler(asking, self.harness_id, state.questions, reply) if asking else None

    async def _sync_skills(self, options: TurnOptions) -> bool:
        known, self._skills = self._skills, None  # unknown again, should this be cancelled
        sandbox, root = self.options.sandbox, self._home.skills
        changed = await sync_skills(sandbox, root, options.skills, previous=known, name_pattern=KEBAB_CASE)
        self._skills = options.skills
        return changed

    def _turn_config(self, prompt: Sequence[str], options: TurnOptions) -> TurnConfig:
        wire, output = self._identity.wire, options.response_format or {}
        if options.model and "modelMapping" not in wire:
            raise self._unsupported("cannot be given a model, as it has no model_mapping")
        if output.get("type") == "json" and "outputSchemaMapping" not in wire:
            raise self._unsupported("cannot give structured output, as it has no output_schema_mapping")
        if output.get("type") == "json" and output.get("schema") is None:
            raise self._unsupported("needs a JSON schema to give structured output")
        identity = self._identity
        digest = identity.upstream_configuration if self._bridge_has_real_headers else identity.configuration
        return TurnConfig(
            version=1,
            configuration_fingerprint=digest,
            prompt=[{"type": "text", "text": text} for text in prompt],
            tools=[tool.to_wire() for tool in options.tools],
            builtin_tools=self._identity.builtin_tools,
            permission_mode=self.options.permission_mode,
            permission_mode_mapping=wire.get("permissionModeMapping"),
            model=options.model or None,
            model_mapping=wire["modelMapping"] if options.model else None,
            debug=self.options.debug and self.options.debug.to_wire(),
            response_format=options.response_format,
            output_schema_mapping=wire.get("outputSchemaMapping"),
        )

    def _frame(self, config: TurnConfig, options: TurnOptions, instructions: str | None, *, prepend: bool) -> Frame:
        saved, wire = config.to_wire(), self._identity.wire
        frame = self.shared_start(options) | saved | {"turnStartConfig": saved}
        if "mcpServers" in wire:
            frame["mcpServers"] = wire["mcpServers"] if self._bridge_has_real_headers else self._mcp_servers
        del frame["version"], frame["configurationFingerprint"]
        if prepend and instructions:
            frame["prompt"] = [guidance_block(instructions), *saved["prompt"]]
        if (mapping := wire.get("instructionMapping")) and mapping["type"] != "filesystem":
            frame |= present(instructionMapping=mapping, instructions=instructions)
        return frame

    def _recovery_mode(self, kind: str) -> JsonObject:
        return present(type=kind, acpSessionId=self._session_id, reason=_RECOVERY_REASONS.get(kind))

    def _unsupported(self, predicate: str) -> CapabilityUnsupportedError:
        return CapabilityUnsupportedError(f"The ACP agent {self.harness_id} {predicate}", harness_id=self.harness_id)
