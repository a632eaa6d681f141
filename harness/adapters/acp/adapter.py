"""The adapter for any agent that speaks version 1 of the Agent Client Protocol."""

from functools import cached_property
from os import PathLike
from typing import Any

from harness._util.models import validating
from harness.adapter import Adapter, BuiltinTool, Runtime, StartOptions
from harness.adapters.acp.home import Home
from harness.adapters.acp.questions import TOOL_NAME
from harness.adapters.acp.runtime import AcpRuntime
from harness.adapters.acp.settings import AcpSettings
from harness.adapters.acp.sources import acp_recipe
from harness.bridge.host.fork_server import start_standby
from harness.errors import CapabilityUnsupportedError
from harness.sandbox.bootstrap import Recipe
from harness.sandbox.contract import Sandbox


class ACP(Adapter):
    """Runs an ACP agent as a child of the bridge. The keywords are the fields of `AcpSettings`."""

    supports_builtin_approvals = True
    has_unlisted_tools = True

    def __init__(self, **settings: Any) -> None:
        with validating("ACP"):
            self.settings = AcpSettings.model_validate(settings)
        self.harness_id = self.settings.harness_id
        asking = {TOOL_NAME: BuiltinTool()} if self.settings.ask_user_questions else {}
        self.builtin_tools = self.settings.builtin_tools | asking

    @staticmethod
    def from_profile(name_or_path: str | PathLike[str], /, **overrides: Any) -> "ACP":
        """The agent that a bundled profile or a TOML file describes."""
        from harness.adapters.acp.profile import Profile  # which imports this module

        return Profile.load(name_or_path).adapter(**overrides)

    def recipe(self) -> Recipe:
        return self._recipe

    async def stand_by(self, sandbox: Sandbox) -> None:
        if not self.settings.bridge_command:
            await start_standby(sandbox, self.harness_id)

    async def start(self, options: StartOptions) -> Runtime:
        if options.builtin_filtering:
            message = "ACP has no way to turn off an agent's built-in tools; use permission_mode to gate them"
            raise CapabilityUnsupportedError(message, harness_id=self.harness_id)
        return await AcpRuntime(self.settings, options, await Home.find(self.settings, options)).open()

    @cached_property
    def _recipe(self) -> Recipe:
        settings = self.settings
        return acp_recipe(self.harness_id, settings.source, settings.executable, settings.args, settings.bridge_command)
