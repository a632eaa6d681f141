"""The agent executable that a client is given, and the socket behind it."""

import asyncio
import shlex
import sys
from collections import deque
from pathlib import Path

from conformance.acp.clients.live import relay
from conformance.acp.clients.live.agent import CheckAgent
from conformance.acp.clients.live.connection import CheckedConnection
from conformance.acp.clients.live.offers import AgentOffer
from conformance.acp.clients.live.turn import AgentTurn
from conformance.core.waiting import Waiter

_MAX_CONNECTIONS = 200


class AgentEndpoint:
    """Each process of `executable` becomes a connection with a `CheckAgent`. `folder` must be the owner's alone."""

    def __init__(self, folder: Path) -> None:
        self.executable = folder / "agent"
        self.waiter = Waiter()
        """Is told of all that happens on any connection."""
        self.agents: list[CheckAgent] = []
        self.turns: deque[AgentTurn] = deque()
        """The prompts that nothing has answered yet."""
        self._folder = folder
        self._offer = AgentOffer()
        self._highest_version = 1
        self._scenario = ""
        self._holds_prompts = True
        self._sessions: dict[str, str] = {}

    async def open(self) -> None:
        """Write the executable, and listen."""
        command = [sys.executable, "-I", "-S", relay.__file__, str(self._folder)]
        self.executable.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        self.executable.chmod(0o700)
        self._server = await asyncio.start_unix_server(self._serve, self._folder / relay.SOCKET)
        (self._folder / relay.SOCKET).chmod(0o600)

    def close(self) -> None:
        """Stop listening, and end every process of the agent."""
        self._server.close()
        self.disconnect()

    def prepare(self, scenario: str, offer: AgentOffer, highest_version: int) -> None:
        """Say how new connections are served, and keep prompts for the scenario."""
        self._scenario, self._offer, self._highest_version = scenario, offer, highest_version
        self._holds_prompts = True
        for agent in self.connected:
            agent.connection.traffic.begin_scenario(scenario)

    def answer_prompts(self) -> None:
        """End at once the turns that wait, and those to come."""
        self._holds_prompts = False
        while self.turns:
            self._on_prompt(self.turns.popleft())

    def disconnect(self) -> None:
        """End every process of the agent."""
        self.turns.clear()
        for agent in self.agents:
            agent.connection.close()

    @property
    def connected(self) -> list[CheckAgent]:
        """The agents whose connections are open."""
        return [agent for agent in self.agents if not agent.connection.ended]

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self.agents) >= _MAX_CONNECTIONS:
            writer.close()
            return
        connection = CheckedConnection(writer, self.waiter)
        connection.traffic.begin_scenario(self._scenario)
        agent = CheckAgent(connection, self._offer, self._highest_version, self._sessions, self._on_prompt)
        self.agents.append(agent)
        await connection.read(reader, agent.serve)

    def _on_prompt(self, turn: AgentTurn) -> None:
        if self._holds_prompts:
            self.turns.append(turn)
        else:
            turn.begin()
            turn.say("Nothing to do.")
            turn.end()
