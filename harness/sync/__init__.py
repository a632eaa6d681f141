"""`HarnessAgent` for code with no `async`. It takes the same adapters, providers and settings."""

from harness.sync.agent import HarnessAgent, SandboxConfig, Session, ToolContext, run
from harness.sync.chat import ChatService
from harness.sync.project import ProjectSource
from harness.sync.sandbox import NetworkSandbox, Process, Sandbox
from harness.sync.stream import Stream
from harness.sync.watch import Watch

__all__ = [
    "ChatService",
    "HarnessAgent",
    "NetworkSandbox",
    "Process",
    "ProjectSource",
    "Sandbox",
    "SandboxConfig",
    "Session",
    "Stream",
    "ToolContext",
    "Watch",
    "run",
]
