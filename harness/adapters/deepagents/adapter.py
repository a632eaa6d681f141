"""The adapter for LangChain's Deep Agents."""

from functools import cache
from typing import Any

from harness._util.models import validating
from harness.adapter import Adapter, BuiltinTool, Runtime, StartOptions
from harness.adapters.deepagents.bridge.builtins import BY_NATIVE_NAME
from harness.adapters.deepagents.runtime import HARNESS_ID, DeepAgentsRuntime
from harness.adapters.deepagents.settings import DeepAgentsSettings
from harness.bridge.host.fork_server import start_standby
from harness.bridge.recipe import bridge_recipe
from harness.errors import SettingsError
from harness.sandbox.bootstrap import Recipe
from harness.sandbox.contract import Sandbox

# The bridge leans on details of these packages, so they move together, and with the dev group in pyproject.toml.
REQUIREMENTS = (
    "anthropic==2.25.0",
    "deepagents==0.7.32",
    "langchain==1.7.1",
    "langchain-anthropic==1.9.3",
    "langchain-core==1.9.8",
    "langgraph==1.3.6",
    "langgraph-checkpoint==4.4.2",
    "langgraph-checkpoint-sqlite==3.2.0",
    "langgraph-prebuilt==1.2.0",
    "mcp==2.4.1",
    "wcmatch>=11.0",  # not pinned: the newest cannot be installed on Python 3.11.2
)


class DeepAgents(Adapter):
    """Runs Deep Agents inside the bridge process. The keywords are the fields of `DeepAgentsSettings`."""

    harness_id = HARNESS_ID
    supports_builtin_approvals = True
    supports_builtin_filtering = True

    def __init__(self, **settings: Any) -> None:
        if "model" in settings:
            raise SettingsError("The model is a setting of the agent: HarnessAgent(model=...)")
        with validating("DeepAgents"):
            self.settings = DeepAgentsSettings.model_validate(settings)
        self.has_unlisted_tools = bool(self.settings.mcp_servers)
        self.builtin_tools = {
            tool.name: BuiltinTool(native_name=native, tool_use_kind=tool.kind, input_schema=_schema(tool.required))
            for native, tool in BY_NATIVE_NAME.items()
        }

    def recipe(self) -> Recipe | None:
        return None if self.settings.bridge_command else _recipe()

    async def stand_by(self, sandbox: Sandbox) -> None:
        if not self.settings.bridge_command:
            await start_standby(sandbox, HARNESS_ID)

    async def start(self, options: StartOptions) -> Runtime:
        state_dir = f"{await options.sandbox.default_directory()}/.agent-runs/{options.session_id}/bridge"
        return await DeepAgentsRuntime(self.settings, options, state_dir).open()


@cache
def _recipe() -> Recipe:
    package = "harness.adapters.deepagents.bridge"
    return bridge_recipe(HARNESS_ID, f"{package}.main", modules=[package], requirements=REQUIREMENTS)


def _schema(required: tuple[str, ...]) -> dict[str, Any]:
    return {"type": "object", "properties": {name: {"type": "string"} for name in required}, "required": list(required)}
