"""From an agent's settings and one call to the plans of that call and of its turn."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from harness._util.models import validating
from harness._util.user_functions import call_back
from harness.adapter import TurnOptions
from harness.agent.messages import Prompt, answers_in, read_prompt
from harness.agent.output import Output
from harness.agent.results import StopCondition
from harness.agent.schemas import Schema
from harness.agent.states import ContinueState
from harness.agent.telemetry.callbacks import Callbacks, CallCallbacks, Observers, Telemetry
from harness.agent.tools.tool import Tools
from harness.agent.tools.toolbox import Toolbox, refuse_unknown
from harness.errors import SessionStateError, SettingsError
from harness.sandbox.skills import Skill

Instructions = str | Mapping[str, Any]
Skills = Sequence[Skill | Mapping[str, Any]]


@dataclass(kw_only=True)
class Call:
    """What `prepare_call` is given before each new turn. It may change this object, or return another.

    Setting any other attribute raises `SettingsError`.

    Attributes:
        prompt: The prompt, as the caller gave it.
        options: The call's `options`, validated if the agent has a `call_options_schema`.
        model: The name of the model for this turn.
        instructions: What is added to the runtime's system prompt.
        skills: The turn's skills. It starts as a list.
        tools: The turn's host tools. It starts as a dict by name.
        tools_context: What each tool gets as `ToolContext.context`, by tool name. It starts as a dict.
    """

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
    """The keywords that `generate`, `stream` and their continuations share, which include the callbacks.

    Attributes:
        timeout: Seconds after which the turn is aborted, in place of the agent's `timeout`. None is no limit.
    """

    timeout: float | None


@dataclass(frozen=True)
class TurnPlan:
    """What a turn is run with, in all of its calls."""

    options: TurnOptions
    toolbox: Toolbox
    tools_context: Mapping[str, Any] = field(repr=False)
    prompt: Sequence[str] = ()


@dataclass(frozen=True)
class CallPlan:
    """What one call reads its turn with."""

    agent_id: str | None
    observers: Observers
    stop_when: Sequence[StopCondition]
    output: Output[Any] | None
    timeout: float | None
    in_background: bool = False


@dataclass(frozen=True, kw_only=True)
class Planner:
    """An agent's settings for turns and calls. `base` is the plan of a turn that nothing has changed."""

    agent_id: str | None
    base: TurnPlan
    output: Output[Any] | None
    options_schema: Schema | None
    prepare_call: PrepareCall | None
    stop_when: Sequence[StopCondition]
    timeout: float | None
    callbacks: Callbacks
    telemetry: Sequence[Telemetry]
    takes_attachments: bool

    def plan_call(self, call: CallOptions) -> CallPlan:
        """Join a call's keywords with the agent's settings. Raises `SettingsError` for a bad keyword."""
        refuse_unknown("The call", call, CallOptions.__optional_keys__, "argument")
        timeout: object = call.get("timeout", self.timeout)
        if not (timeout is None or isinstance(timeout, int | float)):
            raise SettingsError(f"timeout must be a number of seconds, not a {type(timeout).__name__}")
        observers = Observers([self.callbacks, call], self.telemetry)
        return CallPlan(self.agent_id, observers, self.stop_when, self.output, timeout)

    def check_prompt(self, prompt: Prompt) -> None:
        """Raise now if the prompt cannot be sent, unless `prepare_call` may yet change it."""
        if not self.prepare_call:
            read_prompt(prompt, takes_attachments=self.takes_attachments)

    def check_options(self, options: object) -> object:
        """Return a call's `options`, validated. Raises `SettingsError` if they do not fit the schema."""
        if options is None or self.options_schema is None:
            return options
        try:
            return self.options_schema.validate(options)
        except ValueError as error:
            raise SettingsError(f"options does not fit call_options_schema: {error}") from None

    async def plan_new_turn(self, prompt: Prompt, options: object) -> TurnPlan:
        """Run `prepare_call`, if there is one, and check what it changed."""
        base = self.base
        if not self.prepare_call:
            return self._with_prompt(base, prompt)
        call = Call(
            prompt=prompt,
            options=options,
            model=base.options.model,
            instructions=base.options.instructions,
            skills=list(base.options.skills),
            tools=dict(base.toolbox.host),
            tools_context=dict(base.tools_context),
        )
        returned: object = await call_back(self.prepare_call, call)
        if not isinstance(returned, Call | None):
            raise SettingsError(f"prepare_call must return a Call or None, not a {type(returned).__name__}")
        if returned is not None:
            call = returned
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
        return self._with_prompt(TurnPlan(turn_options, toolbox, call.tools_context), call.prompt)

    def _with_prompt(self, plan: TurnPlan, prompt: Prompt) -> TurnPlan:
        texts, attachments = read_prompt(prompt, takes_attachments=self.takes_attachments)
        options = replace(plan.options, attachments=attachments) if attachments else plan.options
        return TurnPlan(options, plan.toolbox, plan.tools_context, texts)

    def plan_saved_turn(self, state: ContinueState, tools_context: Mapping[str, Any] | None) -> TurnPlan:
        """Bind the settings that a turn began with to this agent's tools. Raises if the agent lacks one of them."""
        options = self.base.options
        toolbox = self.base.toolbox
        if state.progress:
            options = replace(options, raw_events=state.progress.raw_events)
        if saved := state.turn_settings:
            missing = [spec.name for spec in saved.tools if spec.name not in toolbox.active]
            if missing:
                raise SessionStateError(f"The saved turn uses host tools that this agent lacks: {', '.join(missing)}")
            toolbox = toolbox.with_tools([toolbox.active[spec.name] for spec in saved.tools])
            options = replace(
                options, model=saved.model, instructions=saved.instructions, skills=saved.skills, tools=saved.tools
            )
        toolbox.refuse_unknown_names()
        return TurnPlan(options, toolbox, self.base.tools_context if tools_context is None else tools_context)


def read_instructions(given: Instructions | None) -> str | None:
    """Return the text of a string or a system message. Raises `SettingsError` for anything else."""
    if given is None or isinstance(given, str):
        return given
    match given:
        case {"role": "system", "content": str(content)}:
            return content
    raise SettingsError('instructions must be a string, or a message {"role": "system", "content": <string>}')


def read_skills(given: Skills) -> list[Skill]:
    """Validate skills that may be dicts. Raises `SettingsError` for a bad one."""
    with validating("skills"):
        return [Skill.model_validate(skill) for skill in given]
