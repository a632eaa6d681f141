"""Modes and config options. Rules over the traffic judge most of the answers."""

from conformance.acp.findings import kept
from conformance.acp.live.context import ScenarioContext, not_offered
from conformance.acp.live.scheduler import scenario
from conformance.acp.live.turn import ScenarioSession
from conformance.acp.shapes import choices
from conformance.acp.traffic import TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, objects


@scenario("session", "mode.set", "mode.current", "config.mode-in-step")
async def modes(scene: ScenarioContext) -> None:
    session = await scene.new_session()
    if not session.modes:
        raise not_offered("modes")
    # A single mode may be barred, for instance to root.
    for mode in session.other_modes or session.modes:
        if not (response := await scene.set_mode(session, mode)).error:
            break
    scene.judge("mode.set", not response.error, "No advertised mode could be selected.", response.request, response)
    await scene.linger()
    echoes = [e for e in scene.agent.traffic.updates("current_mode_update") if e.session == session.id]
    if not response.error and echoes and response.request and echoes[-1].index > response.request.index:
        now = echoes[-1].update.get("currentModeId", mode)
        scene.judge("mode.set", now == mode, f"After {quote(mode)} was set, the mode is {quote(now)}.", echoes[-1])
    other = next((option for option in session.options if option is not session.mode_option), None)
    if mode not in choices(session.mode_option) or not other:
        raise not_offered("its modes as one of several options too")
    # Setting another option to the value that it has is the only way to ask for the state.
    state = await _set(scene, session, other, other.get("currentValue"))
    for option in objects(state.result, "configOptions"):
        if option.get("id") == session.mode_option.get("id"):
            detail = f"The mode was set to {quote(mode)}, but its option says {quote(option.get('currentValue'))}."
            scene.judge("config.mode-in-step", option.get("currentValue") == mode, detail, response.request, state)


@scenario("session", "config.set", "config.default", "config.category", "capability.boolean-options")
async def options(scene: ScenarioContext) -> None:
    session = await scene.new_session()
    if not session.options:
        raise not_offered("config options")
    for option in session.options:
        if option.get("currentValue") in choices(option):
            response = await _set(scene, session, option, option["currentValue"])
            with scene.blaming("config.set"):
                await scene.agent.result(response.request or response)
    # From the last, since a change to an early option, such as the model, may remove later ones.
    for option in reversed(session.options):
        if others := [value for value in choices(option) if value != option.get("currentValue")]:
            await _set(scene, session, option, others[0])


@scenario("model", "config.model")
async def model_choice(scene: ScenarioContext) -> None:
    """Two choices may be names for one model, so several are tried."""
    session = await scene.new_session()
    others = [value for value in choices(session.model_option) if value != session.model_option.get("currentValue")]
    if not others:
        raise not_offered("a choice of models")
    tried = []
    for value in others[::-1][:3]:
        if (response := await _set(scene, session, session.model_option, value)).error:
            continue
        turn = await scene.turn(session, may_fail=True)
        if any(request.model != scene.offer.model for request in turn.script.requests):
            return scene.add(kept("config.model"))
        tried += [(value, response)] if turn.script.requests else []
    for value, response in tried[:1]:
        detail = f"{quote(value)} was chosen, but the agent still called {quote(scene.offer.model)}."
        scene.judge("config.model", False, detail, response.request, response)


@scenario("session", "config.set")
async def flags(scene: ScenarioContext) -> None:
    session = await scene.new_session()
    for option in session.options:
        if option.get("type") == "boolean":
            await _set(scene, session, option, not option.get("currentValue"))


async def _set(scene: ScenarioContext, session: ScenarioSession, option: JsonObject, value: object) -> TrafficEntry:
    change = {"configId": option.get("id"), "value": value} | ({"type": "boolean"} if isinstance(value, bool) else {})
    return await scene.agent.response(scene.agent.send("session/set_config_option", session.params | change))
