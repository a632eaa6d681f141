"""The Deep Agents graph and its one conversation. Importing this loads Deep Agents, which takes seconds."""

import os
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

import httpx2
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AnyMessage, HumanMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph

from harness._util.redaction import Secrets
from harness.adapters.deepagents.bridge.builder import GraphBuilder
from harness.adapters.deepagents.bridge.checkpoints import InlineSqliteSaver
from harness.adapters.deepagents.bridge.compaction import compact
from harness.adapters.deepagents.bridge.frames import DeepAgentsStart
from harness.adapters.deepagents.bridge.mcp.pool import McpConnectionPool
from harness.adapters.deepagents.bridge.mcp.tool import McpTool
from harness.adapters.deepagents.bridge.memory import DEFAULT_FILES, read_memory
from harness.adapters.deepagents.bridge.model.access import OPENAI_PREFIX, ModelAccess
from harness.adapters.deepagents.bridge.model.chat_model import StreamedModel
from harness.adapters.deepagents.bridge.model.failures import ModelStatusError, overflow_failure
from harness.adapters.deepagents.bridge.model.listener import ReplySummary
from harness.adapters.deepagents.bridge.model.messages import finish_reason_of
from harness.adapters.deepagents.bridge.model.usage import Tokens
from harness.adapters.deepagents.bridge.prompts import has_media, prompt_content
from harness.adapters.deepagents.bridge.run import GraphRun, current_run
from harness.adapters.deepagents.bridge.steering import SteeringQueue
from harness.adapters.deepagents.bridge.tools.backend import build_backend
from harness.adapters.deepagents.bridge.tools.paths import WorkDir
from harness.bridge.reaper import Reaper
from harness.bridge.server import Turn
from harness.errors import TurnError, TurnLostError

DEFAULT_MODEL = "claude-sonnet-4-6"
_THREAD_ID = "bridge-session"


class AgentGraph:
    """Runs the turns of one conversation, which it saves in `database` after each step."""

    _graph: CompiledStateGraph[Any, Any, Any, Any]
    _model: StreamedModel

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
        self._reaper = Reaper()
        self._backend = build_backend(work_dir, artifacts_dir, self._reaper)
        self._builder = GraphBuilder(work_dir, self._backend, InlineSqliteSaver(database), access, http)
        self._mcp = McpConnectionPool(work_dir, self._reaper)
        self._steering = SteeringQueue(database)
        self._model_name: str | None = None
        self._skills_read_by: object = None

    async def run_turn(self, start: DeepAgentsStart, turn: Turn) -> None:
        """Emit the turn up to `finish`. Raises `TurnError`, with credentials hidden, if the model or a server fails."""
        try:
            if "compact" in start:
                await self._compact(start, turn)
            else:
                left_over = self._steering.waiting
                with self._steering.accepting(turn.user_messages):
                    await self._run_turn(start, turn, left_over)
        except TurnLostError:
            raise
        except TurnError as error:
            raise self._without_credentials(error) from None
        except sqlite3.Error as error:
            raise TurnError(f"The conversation's checkpoint could not be used: {error}") from None

    async def close(self) -> None:
        """Close the MCP connections, and have the commands that still run killed."""
        await self._mcp.close()
        self._reaper.release()

    async def _run_turn(self, start: DeepAgentsStart, turn: Turn, left_over: Sequence[AnyMessage]) -> None:
        """`left_over` has the messages that an earlier turn accepted, and never came to."""
        skills = [path for path in start.get("skillsPaths") or () if os.path.isdir(path)]
        memory = read_memory(start.get("memory", DEFAULT_FILES), self._work_dir)
        await self._prepare_graph(start, skills, memory.prompt)
        model_id = self._model.asked_name
        turn_id = start.get("turnId") or uuid4().hex
        content = prompt_content(start, self._model)
        prompt = HumanMessage(content, id=turn_id, response_metadata={"model_name": model_id})
        run = self._new_run(start, turn, await self._mcp.tools(start.get("mcpServers") or {}))
        run.frames.start(model_id, run.warnings + memory.warnings)

        update: dict[str, Any] = {"messages": [*left_over, prompt]}
        if skills and (self._graph is not self._skills_read_by or start.get("skillsChanged")):
            self._skills_read_by = self._graph
            update["skills_metadata"] = None  # Deep Agents then reads the skills again
        try:
            resuming = start.get("rerun") and await self._resume_saved_turn(turn_id, run)
            if start.get("attachmentsLost") and not resuming:
                raise TurnLostError("The turn cannot be run again, because its attachments were lost with the bridge")
            await self._invoke(None if resuming else update, run.recursion_limit)
        except ContextOverflowError as error:
            await self._remove_prompt_if_unanswered(turn_id)
            raise overflow_failure(error, dropped=await self._drop_steering()) from None
        except ModelStatusError as error:
            if error.blames_the_input and has_media(prompt):
                await self._remove_prompt_if_unanswered(turn_id)
            raise
        finally:
            run.frames.close_all()
        run.frames.finish()

    async def _invoke(self, update: dict[str, Any] | None, recursion_limit: int | None) -> None:
        """Run the graph, and again for as long as a message of the user has come too late for its last model call."""
        config = _thread_config()
        if recursion_limit:
            config["recursion_limit"] = recursion_limit
        while True:
            state = await self._graph.ainvoke(update, config, durability="sync")
            self._steering.forget(state["messages"])
            if not self._steering.waiting:
                return
            update = {"messages": []}

    async def _compact(self, start: DeepAgentsStart, turn: Turn) -> None:
        await self._prepare_graph(start, skills=[], memory="")
        frames = self._new_run(start, turn, mcp_tools={}).frames
        frames.start(self._model.asked_name, [])
        state = await self._graph.aget_state(_thread_config())
        try:
            compacted = await compact(state.values, self._model, self._backend, start["compact"].get("instructions"))
        except ContextOverflowError as error:
            raise overflow_failure(error) from None
        if compacted:
            await self._graph.aupdate_state(_thread_config(), compacted.update, as_node="model")
            frames.compaction(compacted.summary)
        frames.finish()

    def _new_run(self, start: DeepAgentsStart, turn: Turn, mcp_tools: Mapping[str, McpTool]) -> GraphRun:
        run = GraphRun(start, turn, mcp_tools, self._work_dir, self._steering)
        current_run.set(run)
        return run

    async def _drop_steering(self) -> int:
        """Give up the messages that are still waiting, as they may be what cannot fit. Returns how many there were."""
        self._steering.forget(await self._saved_messages())
        dropped = self._steering.waiting
        self._steering.forget(dropped)
        return len(dropped)

    def _without_credentials(self, error: TurnError) -> TurnError:
        return TurnError(Secrets(self._access.env).hide(str(error)), details=error.details)

    async def _saved_messages(self) -> list[AnyMessage]:
        state = await self._graph.aget_state(_thread_config())
        return list(state.values.get("messages", []))

    async def _remove_prompt_if_unanswered(self, turn_id: str) -> None:
        """A prompt that the API refuses would otherwise be sent again with every later one."""
        messages = await self._saved_messages()
        if messages[-1].id == turn_id:
            await self._graph.aupdate_state(_thread_config(), {"messages": [RemoveMessage(turn_id)]}, as_node="model")

    async def _resume_saved_turn(self, turn_id: str, run: GraphRun) -> bool:
        """Whether the checkpoint has this turn's prompt, so that the graph can go on from where it was.

        If it has the last reply too, that is sent again, because the host may never have seen it.
        """
        messages = await self._saved_messages()
        if not any(message.id == turn_id for message in messages):
            return False
        last = messages[-1]
        if last.type == "ai" and not last.tool_calls:
            if run.output and messages[-2].type == "tool":
                last = messages[-2]  # the structured answer
            run.frames.delta("text", last.text)
            run.frames.end_reply(ReplySummary(finish_reason_of(last), Tokens(), metadata={}))
        return True

    async def _prepare_graph(self, start: DeepAgentsStart, skills: list[str], memory: str) -> None:
        """Have a graph with the turn's settings. A turn that names no model keeps the last."""
        self._model_name = start.get("model") or self._model_name
        if not self._model_name:
            # The last model is in the checkpoint, which only a graph can read.
            self._graph, _ = self._builder.graph_for(self._any_model(), start, skills, memory)
            self._model_name = _last_model(await self._saved_messages())
        self._graph, self._model = self._builder.graph_for(self._model_name, start, skills, memory)

    def _any_model(self) -> str:
        """A name for which a graph can be built with the credentials that there are."""
        only_openai = self._access.has_openai and not self._access.credential_headers("anthropic")
        return f"{OPENAI_PREFIX}any" if only_openai else DEFAULT_MODEL


def _thread_config() -> RunnableConfig:
    return {"configurable": {"thread_id": _THREAD_ID}}


def _last_model(messages: list[AnyMessage]) -> str:
    for message in reversed(messages):
        if name := message.response_metadata.get("model_name"):
            return str(name)
    return DEFAULT_MODEL
