"""Starting, signing in, and requests that the agent cannot serve."""

from uuid import uuid4

from conformance.acp.findings import Finding, kept
from conformance.acp.live.context import (
    AUTHENTICATION_REQUIRED,
    SIGN_IN_REMEDY,
    ScenarioContext,
    not_offered,
    not_provoked,
)
from conformance.acp.live.scheduler import NO_MODEL, NO_MODEL_REMEDY, scenario
from conformance.acp.rules.logs import refusal_of_method, refusal_of_params
from conformance.acp.traffic import LOAD, PROMPT
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, dig
from harness.protocol.jsonrpc import METHOD_NOT_FOUND
from harness.sandbox.network.policy import EgressRecord
from mock_sandbox import say

GREETING = ("Grüße, ", "世界", " ", '🌍 "quoted" \\ and\n\n', "  a second line", ".")
QUESTION = "Say hello to Zoë in 東京 🌸,\nplease."


@scenario(
    "nothing", "initialize.answer", "initialize.agent-info", "session.new", "prompt.text", "capability.terminal-auth"
)
async def first_turn(scene: ScenarioContext) -> None:
    """Also finds out how far the other scenarios can go."""
    if type(version := scene.agent.traffic.version) is int and version != 1:
        detail = f"Asked for version 1, the agent chose version {version}."
        raise not_provoked(detail, "This kit checks ACP v1.", essential=True)
    scene.survey.introduction = {"protocolVersion": 1} | scene.agent.introduction
    session = scene.survey.session = await scene.new_session()
    turn = await scene.turn(session, say(*GREETING), text=QUESTION, may_fail=True)
    scene.add(kept("rpc.answers"))
    error = turn.prompt.response and turn.prompt.response.error
    if not turn.script.requests:
        denied = sorted({record.host for record in await _egress(scene) if record.verdict == "denied"})
        if error or denied:
            cause = f"It tried to reach {', '.join(denied)}." if denied else f"Its turn failed: {quote(error, 400)}"
            remedy = SIGN_IN_REMEDY if dig(error, "code") == AUTHENTICATION_REQUIRED else NO_MODEL_REMEDY
            scene.add(Finding("turn.text", "not-exercised", f"{NO_MODEL} {cause}", remedy=remedy, essential=True))
        scene.survey.has_turn = not error
        return
    await scene.agent.result(turn.prompt)
    scene.survey.has_turn = True
    scene.survey.request = max(turn.script.requests, key=lambda request: len(request.tools))
    scene.judge_text(turn, "".join(GREETING))
    scene.judge("prompt.delivered", turn.model_saw(QUESTION), "The model did not get the prompt's text.", turn.prompt)
    detail = f"The model finished its answer, but the stop reason is {quote(turn.prompt.stop_reason)}."
    scene.judge("turn.stop-reason", turn.prompt.stop_reason == "end_turn", detail, turn.prompt.response)


async def _egress(scene: ScenarioContext) -> list[EgressRecord]:
    return await scene.box.egress_log() if scene.box.transforms_requests else []


@scenario("agent", "initialize.version")
async def unknown_version(scene: ScenarioContext) -> None:
    """Its lane opens with a version that does not exist."""
    chosen, [request] = scene.agent.traffic.version, scene.agent.traffic.calls("initialize")
    detail = f"The agent supports version 1, but gave {quote(chosen)} as its latest."
    scene.judge("initialize.version", chosen != 0, detail, request, request.response)


@scenario(
    "session",
    *("rpc.unknown-method", "rpc.invalid-params", "rpc.response-id", "rpc.notification-reply"),
    *("extension.unknown-notification", "session.unknown"),
)
async def bad_requests(scene: ScenarioContext) -> None:
    """Every line is valid JSON-RPC, since the specification forbids a client to send anything else."""
    agent, cwd = scene.agent, await scene.stage.new_directory("work")
    for id in ("007", 0):  # one that looks like a number, and one that looks like none
        await agent.response(agent.send("session/new", {"cwd": cwd, "mcpServers": [], "_meta": {"harness": 1}}, id=id))
    with scene.blaming("extension.unknown-notification"):
        agent.notify("_harness.check/unknown_notification", {})
        await scene.open("session/new", {"cwd": cwd, "mcpServers": []})
        scene.add(kept("extension.unknown-notification"))
    for method in ("_harness.check/unknown_method", "session/unknown_method"):
        await agent.response(request := agent.send(method, {}))
        scene.add(refusal_of_method(request))
    unknown: dict[str, JsonObject] = {
        PROMPT: {"prompt": [{"type": "text", "text": "Hello."}]},
        LOAD: {"cwd": cwd, "mcpServers": []},
    }
    for method in (PROMPT, LOAD) if agent.has("loadSession") else (PROMPT,):
        response = await agent.response(request := agent.send(method, {"sessionId": str(uuid4()), **unknown[method]}))
        is_refused = response.error or request.stop_reason == "refusal"
        scene.judge("session.unknown", is_refused, f"{method} succeeded for a made-up session.", request, response)
    await agent.response(request := agent.send("session/new", {"mcpServers": []}))
    scene.add(refusal_of_params(request))


@scenario("agent", "auth.authenticate", "auth.status", "auth.logout")
async def sign_in_and_out(scene: ScenarioContext) -> None:
    """Comes last in its lane, because a logout may erase the agent's credentials."""
    agent = scene.agent
    if methods := scene.sign_in_methods():
        request = agent.send("authenticate", {"methodId": methods[0]})
        await scene.soon(lambda: request.response or agent.ended)
        error = request.response and request.response.error
        if agent.ended or dig(error, "code") == METHOD_NOT_FOUND:
            with scene.blaming("auth.authenticate"):
                await agent.result(request)
        if request.response and not error:
            await scene.new_session()
            scene.add(kept("auth.authenticate"))
        else:
            detail = f"The method {quote(methods[0])} did not succeed without a person or a real account."
            scene.add(Finding("auth.authenticate", "not-exercised", detail, remedy=SIGN_IN_REMEDY))
            await scene.restart(0)
    for id, method in (("auth.status", "auth/status"), ("auth.logout", "logout"), ("auth.status", "auth/status")):
        if scene.agent.has(id):
            with scene.blaming(id):
                await scene.agent.call(method, {})
                scene.add(kept(id))
    raise not_offered("this part of authentication")
