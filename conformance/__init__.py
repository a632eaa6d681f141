"""Suites that check bridges, ACP agents and clients. Pytest collects one whose name starts with `test`."""

from typing import TYPE_CHECKING

from harness._util.lazy import lazy_exports

if TYPE_CHECKING:
    from conformance.acp.agent_check import AgentCheck as AgentCheck
    from conformance.acp.clients.check import ClientCheck as ClientCheck
    from conformance.acp.log_check import LogCheck as LogCheck
    from conformance.bridge.suite import ConformanceSuite as ConformanceSuite

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        ".acp.agent_check": ["AgentCheck"],
        ".acp.clients.check": ["ClientCheck"],
        ".acp.log_check": ["LogCheck"],
        ".bridge.suite": ["ConformanceSuite"],
    },
)
