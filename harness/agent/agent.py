"""`HarnessAgent`: settings that do not change, from which sessions are made."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Generic, Unpack

from pydantic import Field, InstanceOf, PositiveFloat, field_validator

from harness._util.asyncs import uninterrupted
from harness._util.models import Settings, validating
from harness._util.opening import Opening
from harness.adapter import Adapter, BuiltinTool, StartOptions, TurnOptions
from harness.agent.holding import SessionHold
from harness.agent.output import Output, OutputT
from harness.agent.provision import Provisioner, SandboxConfigLike, read_config, restricted
from harness.agent.schemas import Schema
from harness.agent.serialising import random_id
from harness.agent.session import Session, clean_up
from harness.agent.states import ContinueState, ResumeState, StateJson, read_state
from harness.agent.telemetry import diagnostics
from harness.agent.telemetry.callbacks import Callbacks, Telemetry
from harness.agent.tools.tool import Tool, Tools
from harness.agent.tools.toolbox import ToolApproval, Toolbox, refuse_unknown
from harness.agent.turn.driver import Place, TurnDriver, TurnPlan
from harness.agent.turn.planning import Instructions, Planner, PrepareCall, Skills, read_instructions, read_skills
from harness.agent.turn.reader import StopCondition
from harness.errors import CapabilityUnsupportedError, SessionStateError, SettingsError
from harness.protocol.settings import DebugSettings, PermissionMode
from harness.sandbox.contract import NetworkSandbox, Sandbox, SandboxProvider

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
    """A coding agent: an adapter, a place to run it, and how it is to behave. docs/agent.md explains each setting."""

    def __init__(
        self,
        *,
        harness: Adapter,
        sandbox: SandboxProvider | None = None,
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
        tool_approval: Mapping[str, str | Mapping[str, str] | ToolApproval] | None = None,
        output: type[OutputT] | Output[OutputT] | Mapping[str, Any] | None = None,
        stop_when: StopCondition | Sequence[StopCondition] | None = None,
        timeout: float | None = None,
        call_options_schema: Any = None,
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
        if not isinstance(sandbox, SandboxProvider | None):
            raise SettingsError("sandbox must be a provider; a running one goes to create_session(sandbox_session=...)")
        if inspect.iscoroutinefunction(on_log):
            raise SettingsError("on_log must be a plain function, not an async one")
        with validating("HarnessAgent"):
            plain = self._plain = _TypedSettings.model_validate(
                {
                    "model": model,
                    "permission_mode": permission_mode,
                    "active_tools": active_tools,
                    "inactive_tools": inactive_tools,
                    "tool_approval": tool_approval or {},
                    "headers": headers or {},
                    "timeout": timeout,
                    "debug": {"enabled": debug} if isinstance(debug, bool | None) else debug,
                    "forward_credentials": forward_credentials,
                    "raw_events": raw_events,
                    "stop_when": [stop_when] if callable(stop_when) else stop_when or [],
                    "telemetry": [telemetry] if isinstance(telemetry, Telemetry) else telemetry or [],
                    "hooks": {"prepare_call": prepare_call, "on_log": on_log, **callbacks},
                }
            )
        if permission_mode != "allow-all" and harness.builtin_tools and not harness.supports_builtin_approvals:
            message = f"Harness {harness.harness_id!r} cannot ask for approval, so permission_mode must be 'allow-all'"
            raise CapabilityUnsupportedError(message, harness_id=harness.harness_id)
        toolbox = Toolbox(harness, tools or (), plain.active_tools, plain.inactive_tools, plain.tool_approval)
        if not prepare_call:  # which may bring more tools
            toolbox.refuse_unknown_names()
        reader = output if output is None or isinstance(output, Output) else Output(output)
        options = TurnOptions(
            model=model,
            instructions=read_instructions(instructions),
            skills=read_skills(skills or ()),
            tools=toolbox.specs,
            response_format=reader.response_format if reader else None,
            raw_events=plain.raw_events,
        )
        self.id = id
        self.harness = harness
        self.tools: Mapping[str, Tool | BuiltinTool] = toolbox.merged
        """The built-in tools and the host tools, by name."""
        self._provider, self._config = sandbox, read_config(sandbox_config)
        self._on_log = on_log
        self._planner = Planner(
            agent_id=id,
            base=TurnPlan(options, toolbox, tools_context or {}),
            output=reader,
            options_schema=None if call_options_schema is None else Schema(call_options_schema, "the call options"),
            prepare_call=prepare_call,
            stop_when=plain.stop_when,
            timeout=plain.timeout,
            callbacks=callbacks,
            telemetry=plain.telemetry,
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
    ) -> Opening[Session[OutputT]]:
        """Start a session, or resume one. `await` it, or use `async with` to destroy it afterwards.

        `sandbox_session` is a sandbox of your own, which the agent never stops. With `rerun`, a saved turn that was
        lost with its bridge is run again, which may repeat its work.
        """

        async def open_session() -> Session[OutputT]:
            state, unfinished = self._read_states(resume_from, continue_from)
            chosen_id = _choose_id(session_id, resuming=state is not None)
            if tools_context is not None and not unfinished:
                raise SettingsError("create_session takes tools_context only with an unfinished turn to continue")
            plan = self._planner.saved_turn(unfinished, tools_context) if unfinished else None
            owned = None if sandbox_session else await self._obtain_sandbox(chosen_id, state)
            sandbox = sandbox_session or owned
            assert sandbox is not None
            try:
                place = await self._start(sandbox, chosen_id, state, rerun, owned=bool(owned))
            except BaseException:
                if owned:
                    # A failed resume must not cost the live session that its state came from.
                    undo = partial(owned.release, seems_running="bridge" in state.data) if state else owned.destroy
                    await uninterrupted(clean_up(chosen_id, undo))
                raise
            turn = TurnDriver(place, plan, unfinished, rerun=rerun) if plan else None
            return Session(place, self._planner, sandbox, owned=bool(owned), is_resume=bool(state), turn=turn)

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
            return state.continue_from or state, state.continue_from
        return None, None

    async def _obtain_sandbox(self, session_id: str, state: ResumeState | ContinueState | None) -> NetworkSandbox:
        if self._provider is None:
            raise SettingsError(
                "There is no sandbox: pass sandbox= to HarnessAgent or sandbox_session= to create_session"
            )
        if state:
            if state.sandbox_incarnation:  # first, as a resume would start the sandbox and change its settings
                _refuse_other_sandbox(state, await self._provider.incarnation_of(session_id))
            return await self._provider.resume_session(session_id)
        return await self._provisioner.create(self._provider, session_id)

    async def _start(
        self, sandbox: Sandbox, session_id: str, state: ResumeState | ContinueState | None, rerun: bool, *, owned: bool
    ) -> Place:
        incarnation = sandbox.incarnation if isinstance(sandbox, NetworkSandbox) else None
        if state:
            _refuse_other_sandbox(state, incarnation)
        debug, sinks = diagnostics.resolve(self._plain.debug, self._on_log)
        work_dir = await self._provisioner.enter(sandbox, session_id, resuming=bool(state))
        options = StartOptions(
            session_id=session_id,
            sandbox=sandbox,
            work_dir=work_dir,
            saved=state.data if state else None,
            origin_unknown=bool(state and incarnation and not state.sandbox_incarnation),
            continuing=isinstance(state, ContinueState) and not (state.progress and state.progress.ended),
            rerun=rerun,
            permission_mode=self._plain.permission_mode,
            builtin_filtering=self._planner.base.toolbox.filtering,
            headers=self._plain.headers,
            forward_credentials=self._plain.forward_credentials,
            debug=debug,
            report=partial(diagnostics.report, session_id, sinks + [t.on_diagnostic for t in self._planner.telemetry]),
        )
        runtime = await self.harness.start(options)
        hold = SessionHold(session_id, sandbox, runtime, owned=owned, is_resume=bool(state))
        return Place(session_id, self.harness.harness_id, runtime, restricted(sandbox), work_dir, hold)


def _refuse_other_sandbox(state: ResumeState | ContinueState, incarnation: str | None) -> None:
    if incarnation and state.sandbox_incarnation not in (None, incarnation):
        raise SessionStateError(
            "The state belongs to another sandbox. If this one has the same id, the state's own was deleted."
        )


def _choose_id(given: str | None, *, resuming: bool) -> str:
    if given is None and resuming:
        raise SettingsError("Resuming needs the session_id of the session that was saved")
    if given is not None and not re.fullmatch(r"(?!\.)[A-Za-z0-9._-]{1,128}", given):
        raise SettingsError(
            f"The session id {given!r} goes into paths, so it must be 1 to 128 letters, digits, '.', '_' or '-' "
            "and not start with '.'"
        )
    return given or random_id()
