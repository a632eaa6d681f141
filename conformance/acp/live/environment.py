"""What all scenarios share: the sandbox, the scripted model, and what is known of the agent so far."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count

from conformance.acp.live.client import CheckClient
from conformance.acp.live.connection import AgentConnection
from conformance.acp.live.model_router import ModelRouter
from conformance.acp.live.target import AgentCommand, Target
from conformance.acp.live.timeouts import Timeouts
from conformance.acp.live.turn import ScenarioSession
from harness._util.json_values import JsonObject
from mock_sandbox import LocalSession, ModelRequest, ScriptedModel


@dataclass
class Survey:
    """What the first turn showed. Each field is empty if the agent did not get that far."""

    introduction: JsonObject = field(default_factory=dict)
    has_turn: bool = False
    request: ModelRequest | None = None
    session: ScenarioSession | None = None
    signed_in_with: str = ""
    asking_mode: str | None = None
    """The mode in which the agent was seen to ask for permission; empty for its default."""


@dataclass
class CheckEnvironment:
    target: Target
    box: LocalSession
    model: ScriptedModel
    director: ModelRouter
    launch: AgentCommand
    patience: Timeouts
    root: str
    python: str
    survey: Survey = field(default_factory=Survey)

    def __post_init__(self) -> None:
        self._numbers = count(1)
        self.starting = asyncio.Semaphore(os.cpu_count() or 1)
        """Starting is what costs an agent most, so only as many start at once as there are cores."""

    async def new_directory(self, kind: str) -> str:
        path = f"{self.root}/{kind}-{next(self._numbers)}"
        await self.box.write_text(f"{path}/.keep", "")
        return path

    async def new_home(self) -> str:
        home = await self.new_directory("home")
        for path, content in self.launch.home_files.items():
            await self.box.write_text(f"{home}/{path}", content)
        return home

    async def spawn(self, home: str) -> AgentConnection:
        process = await self.box.spawn(self.launch.argv, env={"HOME": home, **self.launch.env}, stdin=True)
        return AgentConnection(process, CheckClient(self.box), self.patience)

    @asynccontextmanager
    async def timed_start(self) -> AsyncIterator[None]:
        async with self.starting:
            started = time.monotonic()
            yield
            self.patience.note_start(time.monotonic() - started)


@asynccontextmanager
async def open_environment(target: Target, timeout: float) -> AsyncIterator[CheckEnvironment]:
    director = ModelRouter()
    async with (
        ScriptedModel(otherwise=director.answer, side_calls=False, tools=target.scripted.tools) as model,
        target.open_sandbox(model.url) as box,
    ):
        root, python = (await box.run("pwd -P; command -v python3")).stdout.splitlines()
        launch = target.launch(model.url, root)
        yield CheckEnvironment(target, box, model, director, launch, Timeouts(timeout), f"{root}/check", python)
