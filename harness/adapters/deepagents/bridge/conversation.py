"""The Deep Agents graph and its one thread. Importing this loads the runtime."""

import asyncio
import os
import sqlite3
from collections import Counter
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import anthropic
import httpx2
from deepagents import create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents.middleware import AgentMiddleware, TodoListMiddleware
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AnyMessage, HumanMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph

from harness._util import codec
from harness._util.redaction import Secrets
from harness.adapters.deepagents.bridge.checkpoints import Checkpoints
from harness.adapters.deepagents.bridge.context import context_middleware
from harness.adapters.deepagents.bridge.mcp.names import named_tools
from harness.adapters.deepagents.bridge.middleware import HarnessMiddleware
from harness.adapters.deepagents.bridge.model.access import ModelAccess
from harness.adapters.deepagents.bridge.model.chat_model import (
    DEFAULT_MODEL,
    build_model,
    model_failure,
    overflow_failure,
)
from harness.adapters.deepagents.bridge.run import GraphRun, McpTool, current_run
from harness.adapters.deepagents.bridge.tools.backend import build_backend
from harness.adapters.deepagents.bridge.tools.paths import WorkDir
from harness.bridge.reaper import Guard
from harness.bridge.server import Turn
from harness.errors import TurnError
from harness.protocol.frames import Frame

if TYPE_CHECKING:
    from harness.adapters.deepagents.bridge.mcp.servers import McpConnection

THREAD = "bridge-session"
_BUILT_IN = ("instructions", "thinking", "effort", "headers")


class AgentGraph:
    _graph: CompiledStateGraph[Any, Any, Any, Any]

    def __init__(
        self,
        work_dir: str,
        artifacts_dir: str,
        database: sqlite3.Connection,
        access: ModelAccess,
        http: httpx2.AsyncClient | None = None,
    ) -> None:
        self._work_dir = WorkDir(work_dir)
        self._access = access
        self._http = http or anthropic.DefaultAsyncHttpxClient()
        self._checkpoints = Checkpoints(database)
        self._guard = Guard()
        self._backend = build_backend(work_dir, artifacts_dir, self._guard)
        self._servers: dict[str, McpConnection] = {}
        self._model_name: str | None = None
        self._built_from: object = None

    async def run_turn(self, start: Frame, turn: Turn) -> None:
        try:
            await self._run_turn(start, turn)
        except (anthropic.APIError, TurnError) as error:
            failure = error if isinstance(error, TurnError) else model_failure(error)
            raise TurnError(Secrets(self._access.env).hide(str(failure)), details=failure.details) from None
        except sqlite3.Error as error:
            raise TurnError(f"The conversation's checkpoint could not be used: {error}") from None

    async def _run_turn(self, start: Frame, turn: Turn) -> None:
        skills = [path for path in start.get("skillsPaths") or () if os.path.isdir(path)]
        self._model_name = start.get("model") or self._model_name
        rebuilt = self._build_if_changed(start, skills)
        if not self._model_name:
            # Only a graph can read the checkpoint.
            self._model_name = _last_model(await self._saved_messages())
            self._build_if_changed(start, skills)
        run = GraphRun(start, turn, await self._mcp_tools(start.get("mcpServers") or {}), self._work_dir)
        current_run.set(run)
        warnings = {"warnings": run.warnings} if run.warnings else {}
        turn.emit({"type": "stream-start", "modelId": self._model_id, **warnings})

        config = _config()
        if run.recursion_limit:
            config["recursion_limit"] = run.recursion_limit
        turn_id = start.get("turnId") or uuid4().hex
        prompt = HumanMessage(codec.mend(start["prompt"]), id=turn_id, response_metadata={"model_name": self._model_id})
        news: Frame = {"messages": [prompt]}
        if skills and (rebuilt or start.get("skillsChanged")):
            news["skills_metadata"] = None
        try:
            resuming = start.get("rerun") and await self._take_up(turn_id, run)
            await self._graph.ainvoke(None if resuming else news, config, durability="sync")
        except ContextOverflowError as error:
            await self._forget_if_unanswered(turn_id)
            raise overflow_failure(error) from None
        finally:
            run.events.close_all()
        run.events.finish()

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers.values()))
        self._guard.release()

    async def _saved_messages(self) -> list[AnyMessage]:
        state = await self._graph.aget_state(_config())
        return list(state.values.get("messages", []))

    async def _forget_if_unanswered(self, turn_id: str) -> None:
        """A prompt that cannot fit would be sent again with every later one."""
        if (await self._saved_messages())[-1].id == turn_id:
            await self._graph.aupdate_state(_config(), {"messages": [RemoveMessage(turn_id)]}, as_node="model")

    async def _take_up(self, turn_id: str, run: GraphRun) -> bool:
        """Whether the checkpoint has this turn's prompt, so that the graph can go on from where it was."""
        messages = await self._saved_messages()
        if not any(message.id == turn_id for message in messages):
            return False
        if messages[-1].type == "ai" and not messages[-1].tool_calls:
            # The last reply was saved, but the host may never have seen it.
            last = messages[-2] if run.output and messages[-2].type == "tool" else messages[-1]
            run.events.delta("text", last.text)
            run.events.replied(last.response_metadata.get("stop_reason", "end_turn"), Counter())
        return True

    def _build_if_changed(self, start: Frame, skills: list[str]) -> bool:
        settings = (self._model_name or DEFAULT_MODEL, skills, *map(start.get, _BUILT_IN))
        if changed := settings != self._built_from:
            self._build(start, skills)
            self._built_from = settings
        return changed

    def _build(self, start: Frame, skills: list[str]) -> None:
        def middleware(*, nested: bool) -> list[AgentMiddleware[Any, Any, Any]]:
            context = context_middleware(model, self._backend)
            return [*context, TodoListMiddleware(), HarnessMiddleware(nested=nested)]

        model = build_model(self._model_name, start, self._access, self._http)
        self._model_id = model.model
        place = f"The working directory is {self._work_dir.path}."
        subagent = GENERAL_PURPOSE_SUBAGENT.copy()
        subagent["system_prompt"] += f"\n\n{place}"
        subagent["middleware"] = middleware(nested=True)
        subagent["skills"] = skills
        self._graph = create_deep_agent(
            model,
            system_prompt="\n\n".join(filter(None, (place, codec.mend(start.get("instructions") or "")))),
            middleware=middleware(nested=False),
            subagents=[subagent],
            skills=skills or None,
            backend=self._backend,
            checkpointer=self._checkpoints,
        )

    async def _mcp_tools(self, definitions: dict[str, Frame]) -> dict[str, McpTool]:
        """Connections last from turn to turn. One that has broken is made again."""
        for name, server in list(self._servers.items()):
            if server.broken or server.definition != definitions.get(name):
                await server.close()
                del self._servers[name]
        for name in definitions:
            if name not in self._servers:
                from harness.adapters.deepagents.bridge.mcp.servers import McpConnection

                self._servers[name] = McpConnection(name, definitions[name], self._work_dir.path, self._guard)
        return named_tools({name: await self._servers[name].tools() for name in definitions})


def _config() -> RunnableConfig:
    return {"configurable": {"thread_id": THREAD}}


def _last_model(messages: list[AnyMessage]) -> str:
    names = (message.response_metadata.get("model_name") for message in reversed(messages))
    return next(filter(None, names), DEFAULT_MODEL)
