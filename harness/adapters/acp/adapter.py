"""The adapter for any agent that speaks version 1 of the Agent Client Protocol."""

from functools import cached_property
from os import PathLike
from typing import Unpack

from typing_extensions import override

from harness.adapter import Adapter, BuiltinTool, Runtime, StartOptions
from harness.adapters.acp.home import AgentHome
from harness.adapters.acp.keywords import AcpKeywords, AcpOverrides
from harness.adapters.acp.profile_file import ProfileFile
from harness.adapters.acp.questions import TOOL_NAME
from harness.adapters.acp.recipe import acp_recipe
from harness.adapters.acp.runtime import AcpRuntime
from harness.adapters.acp.settings import parse_settings
from harness.bridge.host.fork_server import start_fork_server
from harness.errors import CapabilityUnsupportedError
from harness.sandbox.bootstrap import Recipe
from harness.sandbox.contract import Sandbox


class ACP(Adapter):
    """Runs an agent that speaks version 1 of the Agent Client Protocol, inside the sandbox.

    For an agent that has a profile, use `ACP.from_profile`. Upstream's camelCase names work too, at any depth, though
    a type checker knows only the names below.

    Args:
        **settings: These keywords, of which the first three are required.
        harness_id: A kebab-case name for the agent. It is part of paths and of saved states.
        source: Where the agent is installed from. Its `type` is `npm-simple`, `npm-locked`, `python-package`,
            `install-command`, `preinstalled` or `host`.
        executable: The bare name of the command that starts the agent.
        args: That command's arguments.
        version: The version of ACP. Only `v1` is supported.
        spawn_early: Whether the agent starts with the session, which is the default, and not at the first prompt.
        env: Variables to set for the agent.
        forward_env: The names of variables to copy from the host. No other host variable enters the sandbox.
        credential_env: The names of variables that hold secrets. It needs `credential_brokering`.
        credential_brokering: Gives the rules that swap the placeholders of those secrets on outgoing requests. It is
            called with `env` and `sandbox_env`, and with `headers` if it takes that keyword.
        credential_forwarding: Rewrites each credential, or its placeholder, on the way into the sandbox.
        auth: Where credentials are read. `auto`, the default, uses Vercel's AI Gateway if there is
            `provider_authentication` and the host has a key for it. `direct` never does, and `ai-gateway` must. A
            mapping is read in place of the host's environment.
        model_urls: The variables of `auth` or the host that give the model's base URL (`ModelUrlDict`). A model on this
            machine or its network is then reached from an isolated sandbox.
        provider_authentication: The variables that point the agent at the AI Gateway, as `{"gateway": {"env": ...}}`.
        authentication: The `method_id`, `meta` and `client_capabilities` for ACP's `authenticate`.
        authentication_files: Gives the files to write under the agent's home, with mode 600, before it starts.
        client_app: The `name` and `version` to send as `clientInfo`. Saved states are tied to them.
        client_capabilities: ACP's `clientCapabilities`.
        session: `{"meta": ...}`, for the `_meta` of the request that opens the session.
        model_mapping: How the agent is told which model to use. Without it, a model is refused.
        instruction_mapping: Where the agent reads instructions. Without it, they go before the prompt.
        output_schema_mapping: Where the agent reads a JSON schema. Without it, structured output is refused.
        permission_mode_mapping: The agent's own mode for each of the three permission modes, or None where it has
            none. Without it, the bridge answers permission requests by each call's kind.
        ask_mapping: Where the agent reads the names of the tools that it must ask about in any mode. Without it, an
            agent that has a `permission_mode_mapping` takes no approval function for a built-in tool.
        builtin_tools: The agent's own tools by name, each with what identifies its calls.
        mcp_servers: ACP's definitions of further MCP servers, by name.
        is_mcp_tool_call: Says whether the call of an undeclared tool is an MCP call. It must not be async.
        host_tool_mcp_transport: How the agent reaches host tools: `stdio`, the default, or `http`.
        ask_user_questions: Turns the agent's own way of asking the user into the `askUserQuestions` tool.
        skills_directory: Where skills are written, under the agent's home. The default is `.agents/skills`.
        port: The sandbox port for the bridge to listen on.
        port_endpoint: The `url` and `headers` by which the host reaches that port, in place of the sandbox's own.
        bind_address: Where the bridge listens in the sandbox. By default, the narrowest address that its ports reach.
        startup_timeout_ms: The wait for the bridge, and for each step of the agent's start. The default is 120,000.
        idle_timeout_ms: A bridge that no host has been connected to for this long saves its conversation and exits.
        reconnect: The delays and the heartbeat by which a dropped link to the bridge is noticed and dialled again.
        mint_bridge_token: Makes the token that the bridge asks of a host, from the sandbox's id.
        bridge_command: A shell command that starts another implementation of the bridge.

    Attributes:
        settings: The keywords after checking, with the defaults filled in.

    Raises:
        SettingsError: A keyword is unknown, missing or faulty.
    """

    supports_builtin_approvals = True
    supports_attachments = True
    has_unlisted_tools = True

    def __init__(self, **settings: Unpack[AcpKeywords]) -> None:
        self.settings = parse_settings(**settings)
        self.harness_id = self.settings.harness_id
        # In a mode of its own, the agent decides what to ask about.
        self.supports_asking_about = bool(self.settings.ask_mapping or not self.settings.permission_mode_mapping)
        self.builtin_tools = dict(self.settings.builtin_tools)
        if self.settings.ask_user_questions:
            self.builtin_tools[TOOL_NAME] = BuiltinTool()

    @staticmethod
    def from_profile(name_or_path: str | PathLike[str], /, **overrides: Unpack[AcpOverrides]) -> "ACP":
        """Make the adapter for the agent that a profile describes.

        Args:
            name_or_path: The name of a bundled profile, such as `codex`, or the path of a TOML file.
            **overrides: Keywords of `ACP`. Each replaces the profile's setting, except `env`, which adds to it.

        Raises:
            SettingsError: There is no such profile, or it or an override is faulty.
            LimitError: The file is too large, or nested too deeply.
        """
        return ProfileFile.load(name_or_path).build(ACP, overrides)

    @override
    def recipe(self) -> Recipe:
        return self._recipe

    @override
    async def stand_by(self, sandbox: Sandbox) -> None:
        if not self.settings.bridge_command:
            await start_fork_server(sandbox, self.harness_id)

    @override
    async def start(self, options: StartOptions) -> Runtime:
        if options.builtin_filtering:
            message = "ACP has no way to turn off an agent's built-in tools; use permission_mode to gate them"
            raise CapabilityUnsupportedError(message, harness_id=self.harness_id)
        home = await AgentHome.find(self.settings, options)
        return await AcpRuntime(self.settings, options, home).open()

    @cached_property
    def _recipe(self) -> Recipe:
        return acp_recipe(self.settings)
