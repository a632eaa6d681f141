"""Modes and config options. Rules over the traffic judge most of the answers."""

from conformance.acp.findings import passed
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import not_supported
from conformance.acp.live.turn import ScenarioSession
from conformance.acp.shapes import choices, other_choices
from conformance.acp.traffic import TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, objects

_TRIED_CHOICES = 3


@scenario("session", "mode.set", "mode.current", "config.mode-in-step", versions=(1,))
async def modes(context: ScenarioContext) -> None:
    """An advertised mode can be set, and the config option for the mode then agrees."""
    session = await context.new_session()
    if not session.modes:
        raise not_supported("modes")
    # A single mode may be barred, for instance to root.
    candidates = session.other_modes if session.other_modes else session.modes
    for mode in candidates:
        response = await context.set_mode(session, mode)
        if not response.error:
            break
    context.judge("mode.set", not response.error, "No advertised mode could be selected.", response.request, response)
    await context.listen()
    echoes = [e for e in context.traffic.updates("current_mode_update") if e.session == session.id]
    if not response.error and echoes and response.request and echoes[-1].index > response.request.index:
        now = echoes[-1].update.get("currentModeId", mode)
        context.judge("mode.set", now == mode, f"After {quote(mode)} was set, the mode is {quote(now)}.", echoes[-1])
    other = next((option for option in session.options if option is not session.mode_option), None)
    if mode not in choices(session.mode_option) or not other:
        raise not_supported("its modes as one of several options too")
    # Setting another option to the value that it has is the only way to ask for the state.
    state = await _set(context, session, other, other.get("currentValue"))
    for option in objects(state.result, "configOptions"):
        if option.get("id") == session.mode_option.get("id"):
            detail = f"The mode was set to {quote(mode)}, but its option says {quote(option.get('currentValue'))}."
            context.judge("config.mode-in-step", option.get("currentValue") == mode, detail, response.request, state)


@scenario("session", "config.set", "config.default", "config.category", "capability.boolean-options", "config.unique")
async def options(context: ScenarioContext) -> None:
    """Each `select` option can be set to the value that it has. Each is then set to another, for the rules to judge."""
    session = await context.new_session()
    if not session.options:
        raise not_supported("config options")
    for option in session.options:
        if option.get("currentValue") in choices(option):
            response = await _set(context, session, option, option["currentValue"])
            with context.failure_breaks("config.set"):
                await context.agent.result(response.request or response)
    # From the last, since a change to an early option, such as the model, may remove later ones.
    answers = []
    for option in reversed(session.options):
        for value in other_choices(option)[:_TRIED_CHOICES]:  # a single choice may be barred
            answers.append(await _set(context, session, option, value))
            if not answers[-1].error:
                break
    if len(answers) > 1 and all(answer.error for answer in answers):
        detail = f"No option could be set to another of its choices: {quote(answers[0].error)}"
        context.judge("config.set", False, detail, answers[0].request, answers[0])


@scenario("model", "config.model")
async def model_choice(context: ScenarioContext) -> None:
    """Choosing another model changes the one that is called. Two choices may name one model, so several are tried."""
    session = await context.new_session()
    others = other_choices(session.model_option)
    if not others:
        raise not_supported("a choice of models")
    without_effect = []
    for value in reversed(others[-_TRIED_CHOICES:]):
        response = await _set(context, session, session.model_option, value)
        if response.error:
            continue
        turn = await context.turn(session, may_fail=True)
        called = [request.model for request in turn.model_requests]
        if any(_is_chosen(model, value, session) for model in called if model != context.sample_request.model):
            context.add(passed("config.model"))
            return
        if called:
            without_effect.append((value, response, called[0]))
    if without_effect:
        value, response, model = without_effect[0]
        detail = f"{quote(value)} was chosen, but the agent called {quote(model)}."
        context.judge("config.model", False, detail, response.request, response)


def _is_chosen(model: str, value: str, session: ScenarioSession) -> bool:
    """A choice may be an alias, so any model may be its own, but for one that only another choice names."""
    return model in value or value in model or not any(other.endswith(model) for other in choices(session.model_option))


@scenario("session", "config.set")
async def flags(context: ScenarioContext) -> None:
    """Each boolean option is flipped, and a rule checks that the result gives the new value."""
    session = await context.new_session()
    for option in session.options:
        if option.get("type") == "boolean":
            await _set(context, session, option, not option.get("currentValue"))


async def _set(context: ScenarioContext, session: ScenarioSession, option: JsonObject, value: object) -> TrafficEntry:
    change = {"configId": option.get(context.dialect.option_key), "value": value}
    if isinstance(value, bool):
        change["type"] = "boolean"
    return await context.agent.response(context.agent.send("session/set_config_option", session.params | change))
