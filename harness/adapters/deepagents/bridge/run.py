"""The parts of the turn that is running. The graph outlives its turns, so its model and middleware look them up."""

from collections.abc import Mapping
from contextvars import ContextVar

from harness.adapters.deepagents.bridge.calls import CallDispatcher
from harness.adapters.deepagents.bridge.events import FrameWriter
from harness.adapters.deepagents.bridge.frames import DeepAgentsStart
from harness.adapters.deepagents.bridge.mcp.tool import McpTool
from harness.adapters.deepagents.bridge.model.listener import BlockKind
from harness.adapters.deepagents.bridge.model.usage import Tokens
from harness.adapters.deepagents.bridge.offered import offered_tools
from harness.adapters.deepagents.bridge.policy import BuiltinToolPolicy
from harness.adapters.deepagents.bridge.steering import SteeringQueue
from harness.adapters.deepagents.bridge.tools.paths import WorkDir
from harness.bridge.server import Turn


class GraphRun:
    """Builds and holds the parts of one turn, and is the model's `ReplyListener` during it."""

    def __init__(
        self,
        start: DeepAgentsStart,
        turn: Turn,
        mcp_tools: Mapping[str, McpTool],
        work_dir: WorkDir,
        steering: SteeringQueue,
    ) -> None:
        self._turn = turn
        self.work_dir = work_dir
        self.steering = steering
        self.recursion_limit = start.get("recursionLimit")
        self.frames = FrameWriter(turn.emit)
        self.policy = BuiltinToolPolicy(start, mcp_tools, work_dir)
        self.tool_definitions, self.warnings, self.output = offered_tools(start, mcp_tools)
        self.calls = CallDispatcher(turn, self.frames, self.policy, work_dir, mcp_tools, self.output)

    async def show(self, kind: BlockKind, text: str) -> None:
        """Send a piece of a reply to the host, and wait while that lags."""
        self.frames.delta(kind, text)
        await self._turn.drain()

    def count(self, tokens: Tokens) -> None:
        """Add the usage of a reply to the turn's."""
        self.frames.count(tokens)


current_run = ContextVar[GraphRun]("current_run")
