"""What a restarted agent knows of a conversation."""

from conformance.acp.findings import broken, kept
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.model_router import Move
from conformance.acp.live.scheduler import scenario
from conformance.acp.live.turn import ScenarioSession
from conformance.acp.rules.replays import PastTurn, compare_replay
from conformance.acp.scenarios.tools import can
from conformance.acp.traffic import LOAD, RESUME, TrafficEntry
from conformance.core.json_text import quote
from mock_sandbox import say, shell


@scenario(
    "turn", "load.replay", "load.before-response", "load.faithful", "load.tool-calls", "load.context", "load.restart"
)
async def load(scene: ScenarioContext) -> None:
    scene.require("loadSession")
    session, past = await _converse(scene)
    request = await _reopen_after_restart(scene, session, LOAD)
    if request.response and (error := request.response.error):
        scene.add(
            broken("load.restart", f"After a restart, the load failed: {quote(error)}", request, request.response)
        )
        session, past = await _converse(scene)
        request = scene.agent.send(LOAD, session.reopening)
    else:
        scene.add(kept("load.restart"))
    with scene.blaming("load.replay"):
        await scene.agent.result(request)
    await scene.linger(3)
    if not any(entry.during for entry in request.updates):  # give a replay that follows the response time to show
        await scene.agent.until(lambda: False, scene.patience.grace / 4)
    scene.add(*compare_replay(past, request))
    await _judge_memory(scene, session, request, "load.context")


@scenario("turn", "resume.no-replay", "resume.context")
async def resume(scene: ScenarioContext) -> None:
    scene.require("sessionCapabilities.resume")
    session, _ = await _converse(scene)
    request = await _reopen_after_restart(scene, session, RESUME)
    if request.response and request.response.error:  # nothing says that a session must outlive the process for this
        session, _ = await _converse(scene)
        request = scene.agent.send(RESUME, session.reopening)
    with scene.blaming("resume.context"):
        await scene.agent.result(request)
    await _judge_memory(scene, session, request, "resume.context")


async def _converse(scene: ScenarioContext) -> tuple[ScenarioSession, list[PastTurn]]:
    session = await scene.working_session()
    uses_tool = scene.survey.request and can(scene, shell("true"))
    exchanges: list[tuple[str, list[Move], str]] = [
        ("My cat is called Zoë 🐈.", [], "What a fine name for a cat."),
        ("She is nine years old.", [shell("echo nine")] if uses_tool else [], "Nine is a good age."),
    ]
    past = []
    for asked, calls, said in exchanges:
        turn = await scene.turn(session, *calls, say(said[:7], said[7:]), text=asked)
        past.append(PastTurn(turn.prompt, [said]) if scene.survey.request else PastTurn.as_received(turn.prompt))
    return session, past


async def _reopen_after_restart(scene: ScenarioContext, session: ScenarioSession, method: str) -> TrafficEntry:
    await scene.restart(scene.patience.grace)
    scene.agent.client.directories[session.id] = session.cwd
    return await scene.open(method, session.reopening)


async def _judge_memory(scene: ScenarioContext, session: ScenarioSession, request: TrafficEntry, id: str) -> None:
    with scene.blaming(id):
        turn = await scene.turn(session, say("Zoë is nine."), text="How old is she?")
    for earlier in ("My cat is called", "Nine is a good age") if scene.survey.request else ():
        detail = f"After {request.method}, the model was not shown {quote(earlier)}."
        scene.judge(id, turn.model_remembers(earlier), detail, request, turn.prompt)
