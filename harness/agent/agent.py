"""`HarnessAgent`: settings that do not change, from which sessions are made."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Generic, Unpack

from pydantic import Field, InstanceOf, PositiveFloat, field_validator

from harness._util.asyncs import uninterrupted
from harness._util.blocking import Blocking, as_async
from harness._util.models import Settings, validating
from harness._util.opening import Opening
from harness.adapter import Adapter, BuiltinTool, StartOptions, TurnOptions
from harness.agent.following import Following
from harness.agent.ids import random_id
from harness.agent.output import Output, OutputT
from harness.agent.ownership import SessionOwnership
from harness.agent.provision import Provisioner, SandboxConfigLike, read_config, restricted
from harness.agent.results import StopCondition
from harness.agent.saving import clean_up
from harness.agent.schemas import Schema
from harness.agent.session import Session
from harness.agent.states import ContinueState, ResumeState, StateJson, read_state
from harness.agent.telemetry import diagnostics
from harness.agent.telemetry.callbacks import Callbacks, Telemetry
from harness.agent.tools.approval import ApprovalFunction, ApprovalLike, ToolApproval, split_approvals
from harness.agent.tools.tool import Tool, Tools, tools_by_name
from harness.agent.tools.toolbox import Toolbox, ToolPolicy, refuse_unknown
from harness.agent.turn.driver import SessionResources
from harness.agent.turn.planning import (
    Instructions,
    Planner,
    PrepareCall,
    Skills,
    TurnPlan,
    read_instructions,
    read_skills,
)
from harness.agent.turns import SessionTurns
from harness.errors import CapabilityUnsupportedError, SessionStateError, SettingsError
from harness.protocol.settings import DebugSettings, PermissionMode
from harness.sandbox.contract import NetworkSandbox, Sandbox, SandboxProvider
from harness.sandbox.variables import checked_variables

_RESERVED_HEADERS = ("authorization", "x-api-key", "user-agent", "x-client-app")


class _TypedSettings(Settings):
    """The settings that pydantic can check by their type."""

    model: str | None
    permission_mode: PermissionMode
    active_tools: list[str] | None
    inactive_tools: list[str] | None
    tool_approval: dict[str, ToolApproval]
    headers: dict[str, str] = Field(repr=False)
    timeout: PositiveFloat | None
    debug: DebugSettings
    forward_credentials: bool
    raw_events: bool
    stop_when: list[StopCondition]
    telemetry: list[InstanceOf[Telemetry]]
    hooks: dict[str, Callable[..., Any] | None]

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if name.lower() in _RESERVED_HEADERS:
                raise ValueError(f"{name!r} is set by the adapter")
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or re.search(r"[\r\n\0]", value):
                raise ValueError(f"{name!r} has a character that a header cannot hold")
        return {name.lower(): value for name, value in headers.items()}


class HarnessAgent(Generic[OutputT]):
    """A coding agent: an adapter, a sandbox provider to run it in, and how it is to behave.

    It holds settings that do not change, and starts nothing until `create_session` is called.

    Args:
        harness: The adapter, such as `DeepAgents()` or `ACP(...)`.
        sandbox: The provider that makes a sandbox for each session. Without one, `create_session` needs a
            `sandbox_session`.
        sandbox_config: The work directory and hooks, as a `SandboxConfig` or a dict of its fields.
        id: A label for callbacks and telemetry.
        model: A model name, which the adapter interprets.
        instructions: Added to the runtime's system prompt. A string or a system message.
        skills: Each is a `Skill` or a dict of its fields.
        tools: Host tools: functions and `Tool` objects, in a list or in a dict by name.
        tools_context: What each host tool gets as `ToolContext.context`, by tool name.
        active_tools: The only tools, built-in or host, that may be used.
        inactive_tools: Tools that may not be used. Give this or `active_tools`, not both.
        permission_mode: Which built-in tools run without approval: `allow-all`, `allow-edits` or `allow-reads`.
        tool_approval: For each host or built-in tool that it names: `approved`, `user-approval`, `denied`, or
            `{"type": "denied", "reason": ...}`. Or a function, sync or async, which gets each call and
            returns one of those. One that raises, or returns anything else, denies.
        output: The shape of `Result.output`: a type, JSON Schema or an `Output`.
        stop_when: One or more functions of a call's steps so far, sync or async. When one returns true, the call ends
            and leaves the turn to `continue_generate`. The turn's last step is never cut off.
        timeout: Seconds for each call, after which the turn is aborted with `TurnTimeoutError`.
        call_options_schema: A type or JSON Schema for the `options` of `generate` and `stream`.
        prepare_call: Runs before each new turn, sync or async. It changes the `Call` that it gets, or returns another.
        headers: Added to model requests. `authorization`, `x-api-key`, `user-agent` and `x-client-app` are refused.
        forward_credentials: Lets real keys into a sandbox that cannot add them to requests from outside.
        raw_events: Adds the runtime's own messages to the stream as `raw` parts.
        debug: True prints diagnostics on stderr. A dict may have `enabled`, `level` and `subsystems`. What is unset
            comes from `HARNESS_DEBUG`, `HARNESS_DEBUG_LEVEL` and `HARNESS_DEBUG_SUBSYSTEMS`.
        on_log: A function, not async, that gets each `Diagnostic`.
        telemetry: One or more `Telemetry` objects, such as `OpenTelemetry()`.
        **callbacks: `on_start`, `on_step_start`, `on_language_model_call_start`, `on_tool_execution_start`,
            `on_tool_execution_end`, `on_language_model_call_end`, `on_step_end` and `on_end`, each sync or async.
            An exception in one is logged, and the turn goes on.

    Attributes:
        id: As given.
        harness: As given.
        sandbox: The provider, as an async one, or None.
        tools: The built-in tools and the host tools by name, active or not.

    Raises:
        SettingsError: A setting is unknown or cannot be used.
        CapabilityUnsupportedError: The adapter cannot enforce the permission mode or the tool filter.
    """

    def __init__(
        self,
        *,
        harness: Adapter,
        sandbox: SandboxProvider | Blocking[SandboxProvider] | None = None,
        sandbox_config: SandboxConfigLike = None,
        id: str | None = None,
        model: str | None = None,
        instructions: Instructions | None = None,
        skills: Skills | None = None,
        tools: Tools | None = None,
        tools_context: Mapping[str, Any] | None = None,
        active_tools: Collection[str] | None = None,
        inactive_tools: Collection[str] | None = None,
        permission_mode: PermissionMode = "allow-all",
        tool_approval: Mapping[str, ApprovalLike | ApprovalFunction] | None = None,
        output: type[OutputT] | Output[OutputT] | Mapping[str, Any] | None = None,
        stop_when: StopCondition | Sequence[StopCondition] | None = None,
        timeout: float | None = None,
        call_options_schema: object = None,
        prepare_call: PrepareCall | None = None,
        headers: Mapping[str, str] | None = None,
        forward_credentials: bool = False,
        raw_events: bool = False,
        debug: bool | DebugSettings | Mapping[str, Any] | None = None,
        on_log: diagnostics.Sink | None = None,
        telemetry: Telemetry | Sequence[Telemetry] | None = None,
        **callbacks: Unpack[Callbacks],
    ) -> None:
        if callbacks:
            known = [*inspect.signature(HarnessAgent).parameters, *Callbacks.__optional_keys__]
            refuse_unknown("HarnessAgent", callbacks, known, "setting")
        if not isinstance(harness, Adapter):
            raise SettingsError(f"harness must be an adapter such as DeepAgents() or ACP(...), not {harness!r}")
        provider: SandboxProvider | None = as_async(sandbox)
        if not isinstance(provider, SandboxProvider | None):
            raise SettingsError("sandbox must be a provider; a running one goes to create_session(sandbox_session=...)")
        if inspect.iscoroutinefunction(on_log):
            raise SettingsError("on_log must be a plain function, not an async one")
        verdicts, approval_functions = split_approvals(tool_approval)
        with validating("HarnessAgent"):
            settings = _TypedSettings.model_validate(
                {
                    "model": model,
                    "permission_mode": permission_mode,
                    "active_tools": active_tools,
                    "inactive_tools": inactive_tools,
                    "tool_approval": verdicts,
                    "headers": headers or {},
                    "timeout": timeout,
                    "debug": {"enabled": debug} if isinstance(debug, bool | None) else debug,
                    "forward_credentials": forward_credentials,
                    "raw_events": raw_events,
                    "stop_when": _as_list(stop_when, is_single=callable(stop_when)),
                    "telemetry": _as_list(telemetry, is_single=isinstance(telemetry, Telemetry)),
                    "hooks": {"prepare_call": prepare_call, "on_log": on_log, **callbacks},
                }
            )
        if permission_mode != "allow-all" and harness.builtin_tools and not harness.supports_builtin_approvals:
            message = f"Harness {harness.harness_id!r} cannot ask for approval, so permission_mode must be 'allow-all'"
            raise CapabilityUnsupportedError(message, harness_id=harness.harness_id)
        host_tools = tools_by_name(tools or ())
        policy = ToolPolicy(
            harness,
            settings.active_tools,
            settings.inactive_tools,
            settings.tool_approval,
            approval_functions,
            settings.permission_mode,
            host_tools,
        )
        toolbox = Toolbox(policy, host_tools)
        if not prepare_call:  # which may bring more tools
            toolbox.refuse_unknown_names()
        if output is not None and not isinstance(output, Output):
            output = Output(output)
        options = TurnOptions(
            model=model,
            instructions=read_instructions(instructions),
            skills=read_skills(skills or ()),
            tools=toolbox.specs,
            response_format=output.response_format if output else None,
            raw_events=settings.raw_events,
        )
        self.id = id
        self.harness = harness
        self.tools: Mapping[str, Tool | BuiltinTool] = toolbox.all_tools
        self._settings = settings
        self.sandbox = provider
        self._config = read_config(sandbox_config)
        self._policy = policy
        self._on_log = on_log
        self._planner = Planner(
            takes_attachments=harness.supports_attachments,
            agent_id=id,
            base=TurnPlan(options, toolbox, tools_context or {}),
            output=output,
            options_schema=None if call_options_schema is None else Schema(call_options_schema, "the call options"),
            prepare_call=prepare_call,
            stop_when=settings.stop_when,
            timeout=settings.timeout,
            callbacks=callbacks,
            telemetry=settings.telemetry,
        )

    def create_session(
        self,
        *,
        session_id: str | None = None,
        resume_from: ResumeState | StateJson | None = None,
        continue_from: ContinueState | StateJson | None = None,
        sandbox_session: Sandbox | None = None,
        tools_context: Mapping[str, Any] | None = None,
        rerun: bool = False,
        env: Mapping[str, str] | None = None,
    ) -> Opening[Session[OutputT]]:
        """Start a session, or resume one.

        Args:
            session_id: Names the session and the sandbox that is made for it: 1 to 128 letters, digits, `.`, `_` or
                `-`, not starting with `.`. It is random by default, and required for a resume.
            resume_from: What `checkpoint`, `detach` or `stop` returned, as the object, its JSON text or a dict.
                If the session has had a later turn, that becomes the unfinished one.
            continue_from: What `suspend_turn` returned, in the same forms. Give this or `resume_from`, not both.
            sandbox_session: A running sandbox of your own, which the agent never stops or deletes.
            tools_context: The context for the tools of a saved, unfinished turn, in place of the agent's.
            rerun: Run a saved turn again if it was lost with its bridge, which may repeat its work. It also lets a
                request be answered that another session from the same state has answered.
            env: Variables for this session alone: for the agent's commands, and those of host tools and `on_session`.
                They are not saved, so give them again on a resume. A runtime that is still running refuses others.

        Returns:
            An object to `await` for the session, or to use with `async with`, which destroys the session on exit
            unless it was saved. Errors are raised then.

        Raises:
            SettingsError: The arguments do not fit together, or there is no sandbox.
            SessionStateError: The state is from another adapter, sandbox or newer release, or does not fit this agent.
            SandboxError: The sandbox cannot be made or prepared, or has been deleted.
            BridgeError: The runtime does not start.
        """

        async def open_session() -> Session[OutputT]:
            state, unfinished = self._read_states(resume_from, continue_from)
            chosen_id = _choose_id(session_id, resuming=state is not None)
            variables = checked_variables(env)
            if tools_context is not None and not (unfinished or (state and state.durable)):
                raise SettingsError("create_session takes tools_context only with an unfinished turn to continue")
            plan = self._planner.plan_saved_turn(unfinished, tools_context) if unfinished else None

            async def open_in(sandbox: Sandbox) -> Session[OutputT]:
                manages = not sandbox_session
                resources = await self._start_runtime(
                    sandbox, chosen_id, state, rerun, variables, manages_sandbox=manages, adopts=resume_from is not None
                )
                turns = SessionTurns(resources, self._planner)
                following = Following(resources, self._planner, turns, rerun=rerun, tools_context=tools_context)
                if state:
                    await following.resume(unfinished, plan, durable=bool(state.durable))
                return Session(
                    resources,
                    self._planner,
                    sandbox,
                    manages_sandbox=manages,
                    is_resume=bool(state),
                    turns=turns,
                    following=following,
                )

            if sandbox_session:
                return await open_in(sandbox_session)
            obtained = await self._obtain_sandbox(chosen_id, state)
            try:
                return await open_in(obtained)
            except BaseException:
                await uninterrupted(clean_up(chosen_id, partial(_undo_obtaining, obtained, state)))
                raise

        return Opening(open_session, Session.leave)

    @cached_property
    def _provisioner(self) -> Provisioner:
        return Provisioner(self.harness, self._config)

    def _read_states(
        self, resume_from: object, continue_from: object
    ) -> tuple[ResumeState | ContinueState | None, ContinueState | None]:
        """The state to start the adapter with, and the unfinished turn."""
        if resume_from is not None and continue_from is not None:
            raise SettingsError("Give resume_from or continue_from, not both")
        if continue_from is not None:
            turn = read_state(ContinueState, continue_from, self.harness.harness_id, "continue_from")
            return turn, turn
        if resume_from is not None:
            state = read_state(ResumeState, resume_from, self.harness.harness_id, "resume_from")
            if state.continue_from:
                return state.continue_from, state.continue_from
            return state, None
        return None, None

    async def _obtain_sandbox(self, session_id: str, state: ResumeState | ContinueState | None) -> NetworkSandbox:
        if self.sandbox is None:
            raise SettingsError(
                "There is no sandbox: pass sandbox= to HarnessAgent or sandbox_session= to create_session"
            )
        if state:
            if state.sandbox_incarnation:  # first, as a resume would start the sandbox and change its settings
                _refuse_other_sandbox(state, await self.sandbox.incarnation_of(session_id))
            return await self.sandbox.resume_session(session_id)
        return await self._provisioner.create(self.sandbox, session_id)

    async def _start_runtime(
        self,
        sandbox: Sandbox,
        session_id: str,
        state: ResumeState | ContinueState | None,
        rerun: bool,
        env: Mapping[str, str],
        *,
        manages_sandbox: bool,
        adopts: bool,
    ) -> SessionResources:
        incarnation = sandbox.incarnation if isinstance(sandbox, NetworkSandbox) else None
        if state:
            _refuse_other_sandbox(state, incarnation)
        debug, sinks = diagnostics.resolve(self._settings.debug, self._on_log)
        sinks += [telemetry.on_diagnostic for telemetry in self._settings.telemetry]
        work_dir = await self._provisioner.enter(sandbox, session_id, env, resuming=bool(state))
        options = StartOptions(
            session_id=session_id,
            sandbox=sandbox,
            work_dir=work_dir,
            saved=state.data if state else None,
            origin_unknown=bool(state and incarnation and not state.sandbox_incarnation),
            continuing=_has_live_turn(state),
            keeps_notes=True,
            adopts_later_turn=adopts,
            rerun=rerun,
            env=env,
            model=self._settings.model,
            permission_mode=self._settings.permission_mode,
            builtin_filtering=self._policy.filtering,
            ask_about=self._policy.ask_about,
            headers=self._settings.headers,
            forward_credentials=self._settings.forward_credentials,
            debug=debug,
            report=partial(diagnostics.report, session_id, sinks),
        )
        runtime = await self.harness.start(options)
        ownership = SessionOwnership(
            session_id, sandbox, runtime, manages_sandbox=manages_sandbox, is_resume=bool(state)
        )
        return SessionResources(
            session_id=session_id,
            harness_id=self.harness.harness_id,
            runtime=runtime,
            sandbox=restricted(sandbox, env),
            work_dir=work_dir,
            ownership=ownership,
        )


def _as_list(setting: object, *, is_single: bool) -> object:
    """Read a setting that takes one value or a list. Anything else is left for pydantic to refuse."""
    if is_single:
        return [setting]
    return setting or []


def _has_live_turn(state: ResumeState | ContinueState | None) -> bool:
    """Whether the runtime must continue a turn. One that has ended only has parts left to read."""
    if not isinstance(state, ContinueState):
        return False
    return state.progress is None or not state.progress.ended


async def _undo_obtaining(sandbox: NetworkSandbox, state: ResumeState | ContinueState | None) -> None:
    if state:  # a failed resume must not cost the live session that its state came from
        await sandbox.release(seems_running="bridge" in state.data)
    else:
        await sandbox.destroy()


def _refuse_other_sandbox(state: ResumeState | ContinueState, incarnation: str | None) -> None:
    if incarnation and state.sandbox_incarnation not in (None, incarnation):
        raise SessionStateError(
            "The state belongs to another sandbox. If this one has the same id, the state's own was deleted."
        )


def _choose_id(given: str | None, *, resuming: bool) -> str:
    if given is None:
        if resuming:
            raise SettingsError("Resuming needs the session_id of the session that was saved")
        return random_id()
    if not re.fullmatch(r"(?!\.)[A-Za-z0-9._-]{1,128}", given):
        raise SettingsError(
            f"The session id {given!r} goes into paths, so it must be 1 to 128 letters, digits, '.', '_' or '-' "
            "and not start with '.'"
        )
    return given
