"""An adapter that stands in front of another."""

from harness.adapter import Adapter, Runtime, StartOptions


class AdapterProxy(Adapter):
    """It has no recipe unless a subclass gives it one."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.harness_id, self.builtin_tools = adapter.harness_id, adapter.builtin_tools
        self.supports_builtin_approvals = adapter.supports_builtin_approvals
        self.supports_builtin_filtering = adapter.supports_builtin_filtering
        self.has_unlisted_tools = adapter.has_unlisted_tools

    async def start(self, options: StartOptions) -> Runtime:
        return await self.adapter.start(options)
