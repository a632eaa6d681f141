"""Suites that check bridges and ACP agents. Assign one to a name that starts with `test`, and pytest collects it."""

from typing import TYPE_CHECKING

from harness._util.lazy import lazy_exports

if TYPE_CHECKING:
    from conformance.acp.agent_check import AgentCheck as AgentCheck
    from conformance.acp.log_check import LogCheck as LogCheck
    from conformance.bridge.suite import ConformanceSuite as ConformanceSuite

__getattr__, __all__ = lazy_exports(
    __name__,
    {".acp.agent_check": ["AgentCheck"], ".acp.log_check": ["LogCheck"], ".bridge.suite": ["ConformanceSuite"]},
)
