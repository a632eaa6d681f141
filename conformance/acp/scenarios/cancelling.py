"""Cancels at points where the turn is held, so that no cancel can race with the turn's own end."""

from conformance.acp.live.context import ScenarioContext, not_provoked
from conformance.acp.live.scheduler import NO_MODEL_REMEDY, scenario
from conformance.acp.live.turn import ScenarioSession, ScenarioTurn
from conformance.acp.scenarios.permissions import asking_turn, judge_not_run, refused
from conformance.acp.scenarios.tools import REFUSED_REMEDY, require_shell
from conformance.acp.traffic import CONVERSATION_UPDATES, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import dig
from harness.protocol.jsonrpc import REQUEST_CANCELLED
from mock_sandbox import hold, reply, say, shell

_PIECES = 16
_TRIES = 3

# The script and its child keep the pipe `alive` open, so its reader sees them start and end, even if the agent runs
# them in a sandbox of its own. They end by themselves only when the pipe `gate` is opened.
_SLOW_SCRIPT = 'cd "$(dirname "$0")"\nexec 3> alive\necho started >&3\ncat gate\necho finished\n'


class Streaming:
    """A turn whose model has begun to answer, and goes on only when it is told to."""

    def __init__(self, scene: ScenarioContext, session: ScenarioSession) -> None:
        self._scene = scene
        self._holds = [hold(f"piece-{number}. ") for number in range(_PIECES)]
        self.turn = scene.start(session, reply(*self._holds, say("The end.")))
        self.reached = scene.watch(self._holds[0].reached())

    async def reach(self) -> None:
        await self._scene.reach(self.turn, self.reached.done, "calling the model")
        await self._scene.agent.until(lambda: self.turn.text, 3 * self._scene.patience.moment)

    def release(self) -> None:
        for each in self._holds:
            each.release()

    async def await_stop(self, stop: TrafficEntry, id: str) -> None:
        """The model sends on, but never to its end: some agents look for a cancel only between two chunks."""
        scene, turn = self._scene, self.turn
        closed = scene.watch(self.reached.result().finished.wait())
        for each in self._holds[:-1]:
            if await scene.agent.until(lambda: turn.is_over and closed.done(), scene.patience.grace / _PIECES):
                break
            each.release()
        has_stopped = closed.done() and len(turn.script.requests) == 1
        # An agent that has fallen silent may be unable to drop its request. One that streams on has no such excuse.
        if f"piece-{_PIECES - 2}" in turn.text and not await scene.soon(lambda: turn.is_over):
            scene.judge(id, False, f"The agent kept streaming after {stop.method}.", stop, turn.prompt.updates[-1])
        self.release()
        with scene.blaming(id):
            await scene.agent.response(turn.prompt)
        await scene.linger(5)
        if stop.method == "session/cancel":
            detail = "The agent did not drop its request to the model, or made another."
            scene.judge("cancel.stops-model", has_stopped, detail, stop)


def cancel(scene: ScenarioContext, turn: ScenarioTurn) -> TrafficEntry:
    return scene.agent.notify("session/cancel", turn.session.params)


@scenario("model", "cancel.stop-reason", "cancel.late-update", "cancel.stops-model", "cancel.next-turn")
async def mid_stream(scene: ScenarioContext) -> None:
    session = await scene.new_session()
    stream = Streaming(scene, session)
    await stream.reach()
    await stream.await_stop(cancel(scene, stream.turn), "cancel.stop-reason")
    await _judge_next_turn(scene, session)


@scenario("turn", "cancel.next-turn", "rpc.notification-reply")
async def while_idle(scene: ScenarioContext) -> None:
    session = await scene.new_session()
    scene.agent.notify("session/cancel", session.params)
    with scene.blaming("cancel.next-turn"):
        # Once this is answered, the cancel has been dealt with.
        await scene.open("session/new", {"cwd": session.cwd, "mcpServers": []})
    await scene.linger()
    await _judge_next_turn(scene, session)


async def _judge_next_turn(scene: ScenarioContext, session: ScenarioSession) -> None:
    with scene.blaming("cancel.next-turn"):
        turn = await scene.turn(session, say("A fresh ", "answer."))
    detail = "A turn that began after a cancel ended as cancelled."
    scene.judge("cancel.next-turn", turn.prompt.stop_reason != "cancelled", detail, turn.prompt, turn.prompt.response)
    if scene.survey.request and turn.prompt.stop_reason != "cancelled":
        scene.judge_text(turn, "A fresh answer.", id="cancel.next-turn")
        scene.judge("cancel.next-turn", "piece-" not in turn.text, "It got text of the cancelled turn.", turn.prompt)


@scenario("turn", "cancel.stop-reason", "cancel.late-update", "permission.respected")
async def during_permission(scene: ScenarioContext) -> None:
    scene.agent.client.permit = "wait"
    turn, path = await asking_turn(scene)
    if turn.is_over:
        raise not_provoked("The agent ended its turn without waiting for permission.", "Have it wait for the answer.")
    cancel(scene, turn)
    await scene.linger()
    scene.agent.client.permit = "reject"
    scene.agent.client.cancel_permissions()
    with scene.blaming("cancel.stop-reason"):
        await scene.agent.response(turn.prompt)
    await scene.linger(3)
    await judge_not_run(scene, turn, path)


@scenario("model", "cancel.stop-reason", "cancel.late-update", "cancel.stops-tools", "tool.in-progress")
async def during_command(scene: ScenarioContext) -> None:
    await _cancel_command(scene)


@scenario("model", "terminal.released", "cancel.stops-tools")
async def in_terminal(scene: ScenarioContext) -> None:
    if any(scene.agent.traffic.calls("terminal/create")):
        await _cancel_command(scene)


@scenario("model", "permission.respected", "cancel.stop-reason")
async def with_client_tools(scene: ScenarioContext) -> None:
    """For an agent that has tools to ask about only when the client lends it files or terminals."""
    if scene.survey.request and scene.offer.tool_for("shell") and not scene.survey.request.tool_for("shell"):
        await refused.play(scene)
        await during_permission.play(scene)


async def _cancel_command(scene: ScenarioContext) -> None:
    require_shell(scene)
    session, box = await scene.working_session(), scene.box
    await box.write_text(f"{session.cwd}/slow.sh", _SLOW_SCRIPT)
    await box.run("mkfifo alive gate", working_directory=session.cwd)
    watcher = await box.spawn(["cat", "alive"], working_directory=session.cwd)
    started, ended = scene.watch(watcher.stdout.__anext__()), scene.watch(watcher.wait())
    # Some agents let a command run on in the background, and then ask the model again. That request is held too.
    waiting = hold()
    turn = scene.start(session, shell(f"sh {session.cwd}/slow.sh"), waiting)
    await scene.reach(turn, lambda: started.done() or len(turn.script.requests) > 1, "running the command")
    if not await scene.soon(started.done):
        waiting.release()
        await scene.finish(turn, may_fail=True)
        raise not_provoked("The agent did not run the command that the model called.", REFUSED_REMEDY)
    await _judge_progress(scene, turn)
    await scene.linger(3)  # the command may be quicker to start than the agent is to take hold of it
    stop = cancel(scene, turn)
    has_stopped = await scene.soon(ended.done)
    if not has_stopped and not turn.is_over:  # the answer may be waiting for the command
        scene.watch(box.run(": > gate", working_directory=session.cwd))
    if not await scene.soon(lambda: turn.is_over):
        waiting.release()
    with scene.blaming("cancel.stop-reason"):
        await scene.agent.response(turn.prompt)
    scene.judge(
        "cancel.stops-tools", has_stopped, "The command, or its child, was still running after the cancel.", stop
    )
    await scene.linger(3)


async def _judge_progress(scene: ScenarioContext, turn: ScenarioTurn) -> None:
    def is_marked() -> bool:
        return any(entry.update.get("status") == "in_progress" for entry in turn.prompt.updates)

    await scene.agent.until(is_marked, scene.patience.grace / 4)
    if reports := [entry for call in turn.calls for entry in call.reports]:
        scene.judge(
            "tool.in-progress", is_marked(), "The command was running, but its call said otherwise.", reports[-1]
        )


@scenario("model", "cancel.request")
async def one_request(scene: ScenarioContext) -> None:
    """An agent is free to ignore `$/cancel_request`."""
    stream = Streaming(scene, await scene.new_session())
    await stream.reach()
    prompt = stream.turn.prompt
    stop = scene.agent.notify("$/cancel_request", {"requestId": prompt.body["id"]})
    await scene.agent.until(lambda: prompt.response, 3 * scene.patience.moment)
    stream.release()
    with scene.blaming("cancel.request"):
        response = await scene.agent.response(prompt)
    is_allowed = not response.error or dig(response.error, "code") == REQUEST_CANCELLED
    scene.judge("cancel.request", is_allowed, f"The request got the error {quote(response.error)}.", stop, response)
    await scene.linger(3)


@scenario("turn", "cancel.stop-reason", "cancel.late-update")
async def without_model(scene: ScenarioContext) -> None:
    """Nothing holds the turn, so a wrong stop reason counts only if each try shows that the agent had the cancel."""
    if scene.survey.request:
        return
    for _ in range(_TRIES):
        scene.agent.client.permit = "allow"
        whole = await scene.turn(await scene.new_session())
        turn = scene.start(await scene.new_session())
        await scene.agent.until(lambda: _progress(turn) or turn.is_over, 3 * scene.patience.moment)  # noqa: B023
        if turn.is_over:
            break
        stop = cancel(scene, turn)
        stop.racing, scene.agent.client.permit = True, "cancel"
        # Input is read in order, so the agent has the cancel by the time that it answers this.
        probe = scene.agent.send("session/new", {"cwd": turn.session.cwd, "mcpServers": []})
        had_time = not await scene.agent.until(lambda: turn.is_over, scene.patience.grace / 4)  # noqa: B023
        with scene.blaming("cancel.stop-reason"):
            await scene.agent.response(turn.prompt)
        await scene.linger(5)
        went_on = probe.response and any(entry.index > probe.response.index for entry in _progress(turn))
        if had_time or turn.prompt.stop_reason == "cancelled":
            stop.racing = False
            break
        if not went_on and len(_progress(turn)) >= len(_progress(whole)):
            break
    else:
        stop.racing = False
    raise not_provoked("With no model to hold, the turn ended before a cancel could take effect.", NO_MODEL_REMEDY)


def _progress(turn: ScenarioTurn) -> list[TrafficEntry]:
    return [entry for entry in turn.prompt.updates if entry.during and entry.update_kind in CONVERSATION_UPDATES]
