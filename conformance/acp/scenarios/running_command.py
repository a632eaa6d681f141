"""A command of the agent's that runs for as long as a scenario needs, and whose end can be seen."""

import asyncio
from dataclasses import dataclass
from typing import Self

from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.stopping import not_provoked
from conformance.acp.live.turn import ScenarioTurn
from conformance.acp.scenarios.tools import REFUSED_REMEDY, require_shell
from mock_sandbox import hold, shell
from mock_sandbox.model.steps import Hold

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
    async def start(cls, context: ScenarioContext) -> Self:
        """Have the agent run the script in a new session, or end the scenario if it does not."""
        require_shell(context)
        session = await context.tool_session()
        sandbox = context.sandbox
        await sandbox.write_text(f"{session.cwd}/slow.sh", _SLOW_SCRIPT)
        await sandbox.run("mkfifo alive gate", working_directory=session.cwd)
        watcher = await sandbox.spawn(["cat", "alive"], working_directory=session.cwd)
        started = context.in_background(watcher.stdout.__anext__())
        ended = context.in_background(watcher.wait())
        next_answer = hold()
        turn = context.start(session, shell(f"sh {session.cwd}/slow.sh"), next_answer)
        await context.reach(turn, lambda: started.done() or len(turn.model_requests) > 1, "running the command")
        if not await context.soon(started.done):
            next_answer.release()
            await context.finish(turn, may_fail=True)
            raise not_provoked("The agent did not run the command that the model called.", REFUSED_REMEDY)
        return cls(context, turn, ended, next_answer)

    def let_end(self) -> None:
        """Let the script run to its end."""
        self.context.in_background(self.context.sandbox.run(": > gate", working_directory=self.turn.session.cwd))
