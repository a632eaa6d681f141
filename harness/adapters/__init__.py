"""The adapters that ship with the harness."""

from typing import TYPE_CHECKING

from harness._util.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.adapters.acp.adapter import ACP as ACP
    from harness.adapters.deepagents.adapter import DeepAgents as DeepAgents
else:
    __getattr__, __all__ = lazy_exports(__name__, {".acp.adapter": ["ACP"], ".deepagents.adapter": ["DeepAgents"]})
