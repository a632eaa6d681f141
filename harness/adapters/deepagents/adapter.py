"""The adapter for LangChain's Deep Agents."""

from functools import cache
from pathlib import Path
from typing import Unpack

from typing_extensions import override

from harness._util.json_values import JsonObject
from harness._util.models import validating
from harness.adapter import Adapter, BuiltinTool, Runtime, StartOptions
from harness.adapters.deepagents.auth import preload_variable
from harness.adapters.deepagents.bridge.builtins import BY_NATIVE_NAME, MCP_PREFIX
from harness.adapters.deepagents.keywords import DeepAgentsKeywords
from harness.adapters.deepagents.runtime import HARNESS_ID, DeepAgentsRuntime
from harness.adapters.deepagents.settings import DeepAgentsSettings
from harness.bridge.host.fork_server import start_fork_server
from harness.bridge.recipe import bridge_recipe
from harness.errors import SettingsError
from harness.sandbox.bootstrap import Recipe
from harness.sandbox.contract import Sandbox


class DeepAgents(Adapter):
    """Runs LangChain's Deep Agents inside the sandbox, where its recipe installs it. The host does not need it.

    The model, instructions, skills and host tools are settings of `HarnessAgent`. Upstream's camelCase names work too,
    though a type checker knows only the names below.

    Args:
        **settings: These keywords, all optional.
        auth: Where the model's credentials are read. `auto`, the default, reads `OPENAI_BASE_URL` and `OPENAI_API_KEY`
            if the agent's model is `openai:NAME`. For any other it uses Vercel's AI Gateway if the host has a key for
            it, and else Anthropic's variables. It does the same for each subagent's model. `openai`, `anthropic` and
            `ai-gateway` each choose one of these. A mapping is read in place of the host's environment, and may hold
            the variables of both APIs.
        credential_forwarding: Rewrites each credential, or its placeholder, on the way into the sandbox. It is called
            with the keywords `credential` and `environment_variable_name`, and may be async.
        thinking: `{"type": "adaptive"}`, `{"type": "enabled", "budget_tokens": n}` or `{"type": "disabled"}`. The first
            two take `display`: `summarized` or `omitted`. By default, the model's own setting. An `openai:`
            model ignores it.
        effort: `low`, `medium`, `high`, `xhigh` or `max`. By default, the model's own setting.
        max_tokens: The most tokens in one reply. By default, the model's own limit.
        temperature: How freely the model samples. By default, the model's own setting.
        context_window: The tokens that the model can hold, input and reply together. The history is summarised before
            it fills them. By default, the size that LangChain knows for the model's name.
        recursion_limit: The most LangGraph super-steps in a turn, and in each subagent. The default is 9,999.
        mcp_servers: MCP servers by name, each with a `command` (`StdioServerDict`) or a `url` (`UrlServerDict`).
        subagents: Agents to which the main one can hand a task, each a `SubagentDict` with a `name`, a `description`,
            a `system_prompt`, and optionally `tools` and a `model`.
        memory: Files in the sandbox that are read into the system prompt before each turn, if they exist. A relative
            path starts at the work directory. The default is `["AGENTS.md"]`, and `[]` reads none.
        port: The port that the bridge listens on in the sandbox. By default, the sandbox's port for bridges.
        port_endpoint: The `url` and `headers` by which the host reaches that port. By default, the sandbox is asked.
        bind_address: Where the bridge listens. By default, the narrowest address that the sandbox's ports reach.
        startup_timeout_ms: The deadline for a new bridge to be ready, and again for the first connection to it. The
            default is 120,000.
        idle_timeout_ms: A bridge that no host has been connected to for this long saves its conversation and exits.
            By default it waits for ever.
        reconnect: The delays and the heartbeat by which a dropped link to the bridge is noticed and dialled again.
        mint_bridge_token: Makes the bridge's token from the sandbox's id. By default, the token is random.
        bridge_command: A shell command that starts another implementation of the bridge. Nothing is then installed.

    Attributes:
        settings: The keywords after checking, with the defaults filled in.

    Raises:
        SettingsError: A keyword is unknown or faulty.
    """

    harness_id = HARNESS_ID
    supports_builtin_approvals = True
    supports_builtin_filtering = True
    supports_asking_about = True
    supports_attachments = True

    def __init__(self, **settings: Unpack[DeepAgentsKeywords]) -> None:
        if "model" in settings:
            raise SettingsError("The model is a setting of the agent: HarnessAgent(model=...)")
        with validating("DeepAgents"):
            self.settings = DeepAgentsSettings.model_validate(settings)
        self.has_unlisted_tools = bool(self.settings.mcp_servers)
        self.named_tools = {
            f"The tools of subagent {subagent.name!r}": self._for_the_agent_to_check(subagent.tools or [])
            for subagent in self.settings.subagents or ()
        }
        self.builtin_tools = {
            tool.name: BuiltinTool(native_name=native, tool_use_kind=tool.kind, input_schema=_schema(tool.required))
            for native, tool in BY_NATIVE_NAME.items()
        }

    @override
    def recipe(self) -> Recipe | None:
        return None if self.settings.bridge_command else _recipe()

    @override
    async def stand_by(self, sandbox: Sandbox) -> None:
        if not self.settings.bridge_command:
            await start_fork_server(sandbox, HARNESS_ID, env=preload_variable(self.settings.auth, None))

    @override
    async def start(self, options: StartOptions) -> Runtime:
        directory = await options.sandbox.default_directory()
        state_dir = f"{directory}/.agent-runs/{options.session_id}/bridge"
        return await DeepAgentsRuntime(self.settings, options, state_dir).open()

    def _for_the_agent_to_check(self, tools: list[str]) -> list[str]:
        """The agent takes no native name, and only the bridge knows what an MCP server has."""
        if self.settings.mcp_servers:
            tools = [name for name in tools if not name.startswith(MCP_PREFIX)]
        return [name for name in tools if name not in BY_NATIVE_NAME]


@cache
def _recipe() -> Recipe:
    package = "harness.adapters.deepagents.bridge"
    locked = Path(__file__).with_name("requirements.txt").read_text("utf-8").splitlines()
    modules = [package, "harness._util.models"]
    return bridge_recipe(HARNESS_ID, f"{package}.main", modules=modules, requirements=locked)


def _schema(required: tuple[str, ...]) -> JsonObject:
    return {"type": "object", "properties": {name: {"type": "string"} for name in required}, "required": list(required)}
