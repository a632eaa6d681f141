"""A command of the agent's that runs for as long as a scenario needs, and whose end can be seen."""

import asyncio
from dataclasses import dataclass
from typing import Self

from conformance.acp.findings import Finding
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.model_router import ModelStep
from conformance.acp.live.stopping import not_provoked
from conformance.acp.live.turn import ScenarioTurn
from conformance.acp.scenarios.tools import REFUSED_REMEDY, require_shell, takes_two_calls
from conformance.acp.shapes import background_work
from conformance.acp.traffic import TrafficEntry
from mock_sandbox import hold, reply, shell
from mock_sandbox.model.steps import Hold

EARLIER_PROMPT = "Keep the dunlin in mind."

# The script and its child keep the pipe `alive` open, so its reader sees them start and end, even if the agent runs
# them in a sandbox of its own. They end by themselves only when the pipe `gate` is opened.
_SLOW_SCRIPT = 'cd "$(dirname "$0")"\nexec 3> alive\necho started >&3\ncat gate\necho finished\n'


@dataclass(frozen=True)
class RunningCommand:
    """A turn in which the agent has started a script, which has a child."""

    context: ScenarioContext
    turn: ScenarioTurn
    ended: asyncio.Task[int]
    """Done when the script and its child have both ended."""
    next_answer: Hold
    """Some agents let a command run on in the background, and then ask the model again. That request is held too."""

    @classmethod
    async def start(cls, context: ScenarioContext, *, among_others: bool = False) -> Self:
        """Have the agent run the script in a new session, or end the scenario if it does not.

        With `among_others`, the session has had a turn, the turn has a finished call, and another call comes with the
        script's. A cancel must leave the first two alone, and give the last a result too.
        """
        require_shell(context)
        session = await context.tool_session()
        if among_others:
            await context.turn(session, text=EARLIER_PROMPT)
        sandbox = context.sandbox
        await sandbox.write_text(f"{session.cwd}/slow.sh", _SLOW_SCRIPT)
        await sandbox.run("mkfifo alive gate", working_directory=session.cwd)
        watcher = await sandbox.spawn(["cat", "alive"], working_directory=session.cwd)
        started = context.in_background(watcher.stdout.__anext__())
        ended = context.in_background(watcher.wait())
        next_answer = hold()
        slow = shell(f"sh {session.cwd}/slow.sh")
        steps: list[ModelStep] = [slow]
        if among_others:
            steps = [shell("echo before"), reply(slow, shell("echo after")) if takes_two_calls(context) else slow]
        turn = context.start(session, *steps, next_answer)
        await context.reach(
            turn, lambda: started.done() or len(turn.model_requests) > len(steps), "running the command"
        )
        if not await context.soon(started.done):
            next_answer.release()
            await context.finish(turn, may_fail=True)
            raise not_provoked("The agent did not run the command that the model called.", REFUSED_REMEDY)
        return cls(context, turn, ended, next_answer)

    def let_end(self) -> None:
        """Let the script run to its end."""
        self.context.in_background(self.context.sandbox.run(": > gate", working_directory=self.turn.session.cwd))

    async def judge_stop(self, stop: TrafficEntry, *, ends_turn: str, ends_command: str) -> bool:
        """Judge, under these two requirements, that the cancel or close `stop` ends the turn and the command.

        Returns whether it ended the command.
        """
        context = self.context
        turn = self.turn
        has_stopped = await context.soon(self.ended.done)
        if not has_stopped and not turn.is_over:  # the answer may be waiting for the command
            self.let_end()
        if not await context.soon(lambda: turn.is_over):
            self.next_answer.release()
        with context.failure_breaks(ends_turn):
            ending = await context.end_of(turn)
        if not has_stopped and stop.method == "session/cancel" and background_work(ending.update):
            detail = "The agent lists the command as background work, which a cancel in v2 leaves running."
            context.add(Finding(ends_command, "not-applicable", detail))
        else:
            detail = f"The command, or its child, was still running after {stop.method}."
            context.judge(ends_command, has_stopped, detail, stop)
        await context.listen(3)
        return has_stopped
