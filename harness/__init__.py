"""Run coding agents in sandboxes."""

from typing import TYPE_CHECKING

from harness._util.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.adapter import Adapter as Adapter
    from harness.adapter import BuiltinTool as BuiltinTool
    from harness.adapter import Runtime as Runtime
    from harness.agent.agent import HarnessAgent as HarnessAgent
    from harness.agent.answers import ApprovalAnswer as ApprovalAnswer
    from harness.agent.answers import ToolAnswer as ToolAnswer
    from harness.agent.output import Output as Output
    from harness.agent.parts import AbortPart as AbortPart
    from harness.agent.parts import ApprovalRequestPart as ApprovalRequestPart
    from harness.agent.parts import ApprovalResponsePart as ApprovalResponsePart
    from harness.agent.parts import BlockPart as BlockPart
    from harness.agent.parts import ContextUsagePart as ContextUsagePart
    from harness.agent.parts import DeltaPart as DeltaPart
    from harness.agent.parts import ErrorPart as ErrorPart
    from harness.agent.parts import FilePart as FilePart
    from harness.agent.parts import FinishPart as FinishPart
    from harness.agent.parts import FinishStepPart as FinishStepPart
    from harness.agent.parts import Part as Part
    from harness.agent.parts import PlanPart as PlanPart
    from harness.agent.parts import RawPart as RawPart
    from harness.agent.parts import SourcePart as SourcePart
    from harness.agent.parts import StartPart as StartPart
    from harness.agent.parts import StartStepPart as StartStepPart
    from harness.agent.parts import TextPart as TextPart
    from harness.agent.parts import ToolCallPart as ToolCallPart
    from harness.agent.parts import ToolErrorPart as ToolErrorPart
    from harness.agent.parts import ToolInputDeltaPart as ToolInputDeltaPart
    from harness.agent.parts import ToolInputEndPart as ToolInputEndPart
    from harness.agent.parts import ToolInputStartPart as ToolInputStartPart
    from harness.agent.parts import ToolResultPart as ToolResultPart
    from harness.agent.parts import UpdatePart as UpdatePart
    from harness.agent.provision import SandboxConfig as SandboxConfig
    from harness.agent.provision import prepare_harness_sandbox_template as prepare_harness_sandbox_template
    from harness.agent.provision import prepare_sandbox_for_harness as prepare_sandbox_for_harness
    from harness.agent.results import Result as Result
    from harness.agent.results import Step as Step
    from harness.agent.results import has_tool_call as has_tool_call
    from harness.agent.results import is_step_count as is_step_count
    from harness.agent.session import Session as Session
    from harness.agent.states import ContinueState as ContinueState
    from harness.agent.states import ResumeState as ResumeState
    from harness.agent.stream import Stream as Stream
    from harness.agent.telemetry.callbacks import CallInfo as CallInfo
    from harness.agent.telemetry.callbacks import Listener as Listener
    from harness.agent.telemetry.callbacks import StepInfo as StepInfo
    from harness.agent.telemetry.callbacks import Telemetry as Telemetry
    from harness.agent.telemetry.diagnostics import Diagnostic as Diagnostic
    from harness.agent.telemetry.otel import OpenTelemetry as OpenTelemetry
    from harness.agent.telemetry.reporters import FileReporter as FileReporter
    from harness.agent.telemetry.reporters import TraceTreeReporter as TraceTreeReporter
    from harness.agent.tools.questions import Questions as Questions
    from harness.agent.tools.tool import Tool as Tool
    from harness.agent.tools.tool import ToolContext as ToolContext
    from harness.agent.turn.planning import Call as Call
    from harness.agent.ui import UI_MESSAGE_STREAM_HEADERS as UI_MESSAGE_STREAM_HEADERS
    from harness.agent.ui import from_ui_messages as from_ui_messages
    from harness.agent.usage import Usage as Usage
    from harness.agent.watch import Watch as Watch
    from harness.chat.service import ChatService as ChatService
    from harness.chat.statuses import http_error as http_error
    from harness.chat.store import ChatStore as ChatStore
    from harness.chat.store import SqliteChatStore as SqliteChatStore
    from harness.errors import BootstrapError as BootstrapError
    from harness.errors import BridgeError as BridgeError
    from harness.errors import CapabilityUnsupportedError as CapabilityUnsupportedError
    from harness.errors import GitError as GitError
    from harness.errors import HarnessError as HarnessError
    from harness.errors import LimitError as LimitError
    from harness.errors import OutputError as OutputError
    from harness.errors import ProtocolError as ProtocolError
    from harness.errors import SandboxAuthenticationError as SandboxAuthenticationError
    from harness.errors import SandboxError as SandboxError
    from harness.errors import SessionStateError as SessionStateError
    from harness.errors import SettingsError as SettingsError
    from harness.errors import TurnAbortedError as TurnAbortedError
    from harness.errors import TurnError as TurnError
    from harness.errors import TurnLostError as TurnLostError
    from harness.errors import TurnTimeoutError as TurnTimeoutError
    from harness.errors import harness_error_message as harness_error_message
    from harness.sandbox.contract import NetworkSandbox as NetworkSandbox
    from harness.sandbox.contract import RunResult as RunResult
    from harness.sandbox.contract import Sandbox as Sandbox
    from harness.sandbox.contract import SandboxInfo as SandboxInfo
    from harness.sandbox.contract import SandboxProvider as SandboxProvider
    from harness.sandbox.project.source import Patch as Patch
    from harness.sandbox.project.source import ProjectSource as ProjectSource
    from harness.sandbox.skills import Skill as Skill
    from harness.sandbox.skills import SkillFile as SkillFile
    from harness.sandbox.vercel.provider import VercelSandbox as VercelSandbox
else:
    __getattr__, __all__ = lazy_exports(
        __name__,
        {
            ".adapter": ["Adapter", "BuiltinTool", "Runtime"],
            ".agent.agent": ["HarnessAgent"],
            ".agent.answers": ["ApprovalAnswer", "ToolAnswer"],
            ".agent.telemetry.callbacks": ["CallInfo", "Listener", "StepInfo", "Telemetry"],
            ".agent.telemetry.diagnostics": ["Diagnostic"],
            ".agent.telemetry.otel": ["OpenTelemetry"],
            ".agent.output": ["Output"],
            ".agent.parts": [
                "AbortPart",
                "ApprovalRequestPart",
                "ApprovalResponsePart",
                "BlockPart",
                "ContextUsagePart",
                "DeltaPart",
                "ErrorPart",
                "FilePart",
                "FinishPart",
                "FinishStepPart",
                "Part",
                "PlanPart",
                "RawPart",
                "SourcePart",
                "StartPart",
                "StartStepPart",
                "TextPart",
                "ToolCallPart",
                "ToolErrorPart",
                "ToolInputDeltaPart",
                "ToolInputEndPart",
                "ToolInputStartPart",
                "ToolResultPart",
                "UpdatePart",
            ],
            ".agent.turn.planning": ["Call"],
            ".agent.provision": ["SandboxConfig", "prepare_harness_sandbox_template", "prepare_sandbox_for_harness"],
            ".agent.tools.questions": ["Questions"],
            ".agent.telemetry.reporters": ["FileReporter", "TraceTreeReporter"],
            ".agent.results": ["Result", "Step", "has_tool_call", "is_step_count"],
            ".agent.session": ["Session"],
            ".agent.states": ["ContinueState", "ResumeState"],
            ".agent.stream": ["Stream"],
            ".agent.watch": ["Watch"],
            ".agent.tools.tool": ["Tool", "ToolContext"],
            ".agent.ui": ["UI_MESSAGE_STREAM_HEADERS", "from_ui_messages"],
            ".agent.usage": ["Usage"],
            ".chat.service": ["ChatService"],
            ".chat.statuses": ["http_error"],
            ".chat.store": ["ChatStore", "SqliteChatStore"],
            ".errors": [
                "BootstrapError",
                "BridgeError",
                "CapabilityUnsupportedError",
                "GitError",
                "HarnessError",
                "LimitError",
                "ProtocolError",
                "SandboxAuthenticationError",
                "SandboxError",
                "SessionStateError",
                "SettingsError",
                "TurnError",
                "TurnLostError",
                "TurnAbortedError",
                "TurnTimeoutError",
                "OutputError",
                "harness_error_message",
            ],
            ".sandbox.contract": ["NetworkSandbox", "RunResult", "Sandbox", "SandboxInfo", "SandboxProvider"],
            ".sandbox.project.source": ["Patch", "ProjectSource"],
            ".sandbox.skills": ["Skill", "SkillFile"],
            ".sandbox.vercel.provider": ["VercelSandbox"],
        },
    )
    __all__.remove("VercelSandbox")  # it needs an extra, without which `import *` and `help` must still work
