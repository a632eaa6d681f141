"""Run coding agents in sandboxes."""

from typing import TYPE_CHECKING

from harness._lazy import lazy_exports

if TYPE_CHECKING:
    from harness.errors import HarnessError as HarnessError
else:
    __getattr__, __all__ = lazy_exports(__name__, {".errors": ["HarnessError"]})
