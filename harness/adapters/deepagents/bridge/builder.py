"""Puts the graph together: the main agent and its subagents, each with a model, a prompt and our middleware."""

from typing import Any, NamedTuple

import httpx2
from deepagents import SubAgent, create_deep_agent
from deepagents.backends.protocol import BackendProtocol
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents.middleware import AgentMiddleware, TodoListMiddleware
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph

from harness._util import codec
from harness.adapters.deepagents.bridge.context import context_middleware
from harness.adapters.deepagents.bridge.frames import DeepAgentsStart, SubagentSpec
from harness.adapters.deepagents.bridge.middleware import HarnessMiddleware
from harness.adapters.deepagents.bridge.model.access import ModelAccess, ModelApi, api_of
from harness.adapters.deepagents.bridge.model.chat_model import StreamedModel
from harness.adapters.deepagents.bridge.model.clients import load_client
from harness.adapters.deepagents.bridge.roles import MAIN_AGENT, AgentRole
from harness.adapters.deepagents.bridge.run import current_run

# The graph is built again when one of these fields of `start` changes, or the model, the skills' folders or the memory.
_GRAPH_FIELDS = (
    *("instructions", "subagents", "headers"),
    *("thinking", "effort", "maxTokens", "temperature", "contextWindow"),
)


class BuiltGraph(NamedTuple):
    """A graph, and its main agent's model."""

    graph: CompiledStateGraph[Any, Any, Any, Any]
    model: StreamedModel


class GraphBuilder:
    """Builds the graphs of one conversation, which share their files, checkpoints and connections to the models."""

    def __init__(
        self,
        work_dir: str,
        backend: BackendProtocol,
        checkpoints: BaseCheckpointSaver[Any],
        access: ModelAccess,
        http: httpx2.AsyncClient | None,
    ) -> None:
        self._work_dir_note = f"The working directory is {work_dir}."
        self._backend = backend
        self._checkpoints = checkpoints
        self._access = access
        api = access.preloaded_api
        self._http: dict[ModelApi, httpx2.AsyncClient] = {api: http or load_client(api).new_http_client()}
        self._last: tuple[object, BuiltGraph] | None = None

    def graph_for(self, model_name: str, start: DeepAgentsStart, skills: list[str], memory: str) -> BuiltGraph:
        """A graph with these settings, which is the last one if none has changed."""
        settings = (model_name, skills, memory, [start.get(field) for field in _GRAPH_FIELDS])
        if not self._last or self._last[0] != settings:
            self._last = settings, self._build(model_name, start, skills, memory)
        return self._last[1]

    def _build(self, model_name: str, start: DeepAgentsStart, skills: list[str], memory: str) -> BuiltGraph:
        model = self._model(model_name, start)
        subagents = {GENERAL_PURPOSE_SUBAGENT["name"]: self._general_subagent(model, skills)}
        for spec in start.get("subagents") or ():
            subagents[spec["name"]] = self._subagent(spec, model, start)
        sections = [self._work_dir_note, codec.mend(start.get("instructions") or ""), memory]
        graph = create_deep_agent(
            model,
            system_prompt="\n\n".join(filter(None, sections)),
            middleware=self._middleware(model, MAIN_AGENT),
            subagents=list(subagents.values()),
            skills=skills or None,
            backend=self._backend,
            checkpointer=self._checkpoints,
        )
        return BuiltGraph(graph, model)

    def _general_subagent(self, model: StreamedModel, skills: list[str]) -> SubAgent:
        subagent = GENERAL_PURPOSE_SUBAGENT.copy()
        subagent["system_prompt"] += f"\n\n{self._work_dir_note}"
        subagent["middleware"] = self._middleware(model, AgentRole(is_subagent=True))
        subagent["skills"] = skills
        return subagent

    def _subagent(self, spec: SubagentSpec, main_model: StreamedModel, start: DeepAgentsStart) -> SubAgent:
        model = main_model
        if spec.get("model", main_model.asked_name) != main_model.asked_name:
            # Thinking, effort and the limits were chosen for the main model, and another may refuse them.
            model = self._model(spec["model"], {"type": "start", "prompt": "", "headers": start.get("headers") or {}})
            model = model.model_copy(update={"used_call_ids": main_model.used_call_ids})
        role = AgentRole(is_subagent=True, tools=frozenset(spec["tools"]) if "tools" in spec else None)
        return {
            "name": spec["name"],
            "description": codec.mend(spec["description"]),
            "system_prompt": f"{codec.mend(spec['systemPrompt'])}\n\n{self._work_dir_note}",
            "model": model,
            "middleware": self._middleware(model, role),
        }

    def _model(self, name: str, start: DeepAgentsStart) -> StreamedModel:
        api = api_of(name)
        client = load_client(api)
        if api not in self._http:
            self._http[api] = client.new_http_client()
        return client.build_model(name, start, self._access, self._http[api], get_listener=current_run.get)

    def _middleware(self, model: StreamedModel, role: AgentRole) -> list[AgentMiddleware[Any, Any, Any]]:
        return [*context_middleware(model, self._backend, role), TodoListMiddleware(), HarnessMiddleware(role)]
