"""From an agent's settings and one call to the plan of a turn."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from harness._util.asyncs import resolved
from harness._util.models import validating
from harness.agent.messages import Prompt, answers_in, prompt_texts
from harness.agent.output import Output
from harness.agent.schemas import Schema
from harness.agent.states import ContinueState
from harness.agent.telemetry.callbacks import Callbacks, CallCallbacks, Observers, Telemetry
from harness.agent.tools.tool import Tools
from harness.agent.tools.toolbox import refuse_unknown
from harness.agent.turn.driver import TurnPlan
from harness.agent.turn.reader import ReaderOptions, StopCondition
from harness.errors import SessionStateError, SettingsError
from harness.sandbox.skills import Skill

Instructions = str | Mapping[str, Any]
Skills = Sequence[Skill | Mapping[str, Any]]


@dataclass(kw_only=True)
class Call:
    """What `prepare_call` is given before each new turn. It may change this object, or return another."""

    prompt: Prompt
    options: Any
    model: str | None
    instructions: Instructions | None
    skills: Skills
    tools: Tools
    tools_context: Mapping[str, Any] = field(repr=False)

    def __setattr__(self, name: str, value: object) -> None:
        """`call.active_tools = ...` would otherwise look like a guard, and do nothing."""
        refuse_unknown("prepare_call", [name], [each.name for each in fields(self)], "field of Call")
        super().__setattr__(name, value)


PrepareCall = Callable[[Call], Call | Awaitable[Call | None] | None]


class CallOptions(CallCallbacks, total=False):
    timeout: float | None
    """Seconds after which the turn is aborted."""


@dataclass(frozen=True, kw_only=True)
class Planner:
    agent_id: str | None
    base: TurnPlan
    output: Output[Any] | None
    options_schema: Schema | None
    prepare_call: PrepareCall | None
    stop_when: Sequence[StopCondition]
    timeout: float | None
    callbacks: Callbacks
    telemetry: Sequence[Telemetry]

    def slice_options(self, call: CallOptions) -> ReaderOptions:
        refuse_unknown("The call", call, CallOptions.__optional_keys__, "argument")
        timeout: object = call.get("timeout", self.timeout)
        if not (timeout is None or isinstance(timeout, int | float)):
            raise SettingsError(f"timeout must be a number of seconds, not a {type(timeout).__name__}")
        audience = Observers([self.callbacks, call], self.telemetry)
        return ReaderOptions(self.agent_id, audience, self.stop_when, self.output, timeout)

    def check_options(self, options: Any) -> Any:
        try:
            return options if options is None or not self.options_schema else self.options_schema.validate(options)
        except ValueError as error:
            raise SettingsError(f"options does not fit call_options_schema: {error}") from None

    async def new_turn(self, prompt: Prompt, options: Any) -> TurnPlan:
        base = self.base
        if not self.prepare_call:
            return TurnPlan(base.options, base.toolbox, base.tools_context, prompt_texts(prompt))
        call = Call(
            prompt=prompt,
            options=options,
            model=base.options.model,
            instructions=base.options.instructions,
            skills=list(base.options.skills),
            tools=dict(base.toolbox.host),
            tools_context=dict(base.tools_context),
        )
        returned: object = self.prepare_call(call)
        returned = await resolved(returned)
        if not isinstance(returned, Call | None):
            raise SettingsError(f"prepare_call must return a Call or None, not a {type(returned).__name__}")
        call = returned or call
        if answers_in(call.prompt):
            raise SettingsError("prepare_call cannot turn a new prompt into the continuation of a paused turn")
        toolbox = base.toolbox if call.tools == base.toolbox.host else base.toolbox.with_tools(call.tools)
        toolbox.refuse_unknown_names()
        turn_options = replace(
            base.options,
            model=call.model,
            instructions=read_instructions(call.instructions),
            skills=read_skills(call.skills),
            tools=toolbox.specs,
        )
        return TurnPlan(turn_options, toolbox, call.tools_context, prompt_texts(call.prompt))

    def saved_turn(self, state: ContinueState, tools_context: Mapping[str, Any] | None) -> TurnPlan:
        """The settings that the turn began with, bound to this agent's tools."""
        options, toolbox = self.base.options, self.base.toolbox
        if state.progress:
            options = replace(options, raw_events=state.progress.raw_events)
        if frozen := state.turn_settings:
            if missing := [spec.name for spec in frozen.tools if spec.name not in toolbox.active]:
                raise SessionStateError(f"The saved turn uses host tools that this agent lacks: {', '.join(missing)}")
            toolbox = toolbox.with_tools([toolbox.active[spec.name] for spec in frozen.tools])
            options = replace(
                options, model=frozen.model, instructions=frozen.instructions, skills=frozen.skills, tools=frozen.tools
            )
        toolbox.refuse_unknown_names()
        return TurnPlan(options, toolbox, self.base.tools_context if tools_context is None else tools_context)


def read_instructions(given: Instructions | None) -> str | None:
    if given is None or isinstance(given, str):
        return given
    match given:
        case {"role": "system", "content": str(content)}:
            return content
    raise SettingsError('instructions must be a string, or a message {"role": "system", "content": <string>}')


def read_skills(given: Skills) -> list[Skill]:
    with validating("skills"):
        return [Skill.model_validate(skill) for skill in given]
