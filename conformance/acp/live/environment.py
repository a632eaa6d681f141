"""What all scenarios share: the sandbox, the scripted model, and what is known of the agent so far."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count

from conformance.acp.catalogue import VERSIONS
from conformance.acp.live.client import CheckClient
from conformance.acp.live.connection import AgentConnection
from conformance.acp.live.dialects import Dialect
from conformance.acp.live.model_router import ModelRouter
from conformance.acp.live.negotiation import Negotiation
from conformance.acp.live.target import AgentCommand, Target
from conformance.acp.live.timeouts import Timeouts
from conformance.acp.live.turn import ScenarioSession
from conformance.acp.traffic import Traffic
from harness._util.json_values import JsonObject
from mock_sandbox import LocalSession, ModelRequest, NoSuchToolError, ScriptedModel
from mock_sandbox.model.steps import UseAction, UseTool


@dataclass
class AgentTraits:
    """What the scenarios of one version have found out about the agent. Each field is empty until it gets that far."""

    negotiation: Negotiation | None = None
    """How it answered when it was first asked for this version."""
    latest_version: int | None = None
    """The version that it chose when it was asked for one that does not exist yet."""
    initialize_result: JsonObject = field(default_factory=dict)
    session: ScenarioSession | None = None
    """The first session that it opened."""
    completes_turns: bool = False
    model_request: ModelRequest | None = None
    """The request of its first turn that showed the model the most tools."""
    sign_in_method: str = ""
    asking_mode: str | None = None
    """The mode in which it was seen to ask for permission; empty for its default."""

    def record_negotiation(self, negotiation: Negotiation) -> None:
        """The agent has been asked for this version."""
        self.negotiation = negotiation

    def record_latest_version(self, version: int | None) -> None:
        """The agent has named its latest version."""
        self.latest_version = version

    def record_initialized(self, version: int, result: JsonObject) -> None:
        """The agent has accepted a connection for this version."""
        self.initialize_result = {"protocolVersion": version} | result

    def record_session(self, session: ScenarioSession) -> None:
        """The agent has opened its first session."""
        self.session = session

    def record_turn(self, model_request: ModelRequest | None) -> None:
        """The agent has completed its first turn, with or without calling the model."""
        self.completes_turns = True
        self.model_request = model_request

    def record_sign_in(self, method: str) -> None:
        """`authenticate` has succeeded with this method."""
        self.sign_in_method = method

    def record_asking_mode(self, mode: str) -> None:
        """The agent has asked for permission in this mode."""
        self.asking_mode = mode


@dataclass
class CheckEnvironment:
    """The sandbox and the model of one check, and how to start the agent there."""

    target: Target
    sandbox: LocalSession
    model: ScriptedModel
    router: ModelRouter
    launch: AgentCommand
    timeouts: Timeouts
    root: str
    """The folder in the sandbox that holds the homes and working directories."""
    python: str
    """The path of the sandbox's Python."""
    traits: Mapping[int, AgentTraits] = field(default_factory=lambda: {version: AgentTraits() for version in VERSIONS})
    """By the version of ACP, since an agent may serve each with other code."""
    all_traffic: list[Traffic] = field(default_factory=list)
    """That of each process, in the order of their starts."""

    def __post_init__(self) -> None:
        self._numbers = count(1)
        # Starting is what costs an agent most, so only as many start at once as there are cores.
        self._start_slots = asyncio.Semaphore(os.cpu_count() or 1)

    async def new_directory(self, kind: str) -> str:
        """Make a folder in the sandbox, with `kind` in its name, and return its path."""
        path = f"{self.root}/{kind}-{next(self._numbers)}"
        await self.sandbox.write_text(f"{path}/.keep", "")
        return path

    async def new_home(self) -> str:
        """Make a home directory that holds the files of the agent's profile."""
        home = await self.new_directory("home")
        for path, content in self.launch.home_files.items():
            await self.sandbox.write_text(f"{home}/{path}", content)
        return home

    async def spawn(self, home: str, client: CheckClient, dialect: Dialect) -> AgentConnection:
        """Start a process of the agent, whose requests `client` serves."""
        process = await self.sandbox.spawn(self.launch.argv, env={"HOME": home, **self.launch.env}, stdin=True)
        connection = AgentConnection(process, client, self.timeouts, dialect)
        self.all_traffic.append(connection.traffic)
        return connection

    def can_call(self, step: UseAction | UseTool, request: ModelRequest) -> bool:
        """Whether the model could carry out a tool step with the tools in `request`."""
        try:
            self.model.call_for(step, request)
        except NoSuchToolError:
            return False
        return True

    @asynccontextmanager
    async def timed_start(self) -> AsyncIterator[None]:
        """Wait for a free core, and time the block, in which the agent starts and answers `initialize`."""
        async with self._start_slots:
            started = time.monotonic()
            yield
            self.timeouts.record_start(time.monotonic() - started)


@asynccontextmanager
async def open_environment(target: Target, timeout: float) -> AsyncIterator[CheckEnvironment]:
    """Start the scripted model and the sandbox, and remove both at the end."""
    router = ModelRouter()
    async with (
        # Not strict, because a refused model request would be blamed on whichever rule of ACP was being checked.
        ScriptedModel(otherwise=router.answer, side_calls=False, strict=False, tools=target.scripted.tools) as model,
        target.open_sandbox(model.url) as sandbox,
    ):
        root, python = (await sandbox.run("pwd -P; command -v python3")).stdout.splitlines()
        launch = target.launch(model.url, root)
        yield CheckEnvironment(target, sandbox, model, router, launch, Timeouts(timeout), f"{root}/check", python)
