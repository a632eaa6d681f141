"""An adapter that wraps another."""

from typing_extensions import override

from harness.adapter import Adapter, Runtime, StartOptions


class AdapterProxy(Adapter):
    """Starts the wrapped adapter, but installs nothing: it has no recipe unless a subclass gives it one."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.harness_id = adapter.harness_id
        self.builtin_tools = adapter.builtin_tools
        self.supports_builtin_approvals = adapter.supports_builtin_approvals
        self.supports_builtin_filtering = adapter.supports_builtin_filtering
        self.has_unlisted_tools = adapter.has_unlisted_tools

    @override
    async def start(self, options: StartOptions) -> Runtime:
        return await self.adapter.start(options)
