"""A local sandbox and a scripted model, for running agents offline."""

from typing import TYPE_CHECKING

from harness._util.lazy import lazy_exports

if TYPE_CHECKING:
    from mock_sandbox.engines import choose_engine as choose_engine
    from mock_sandbox.engines import engine_problem as engine_problem
    from mock_sandbox.local.provider import LocalSandbox as LocalSandbox
    from mock_sandbox.local.session import LocalSession as LocalSession
    from mock_sandbox.model.recorded.errors import CassetteError as CassetteError
    from mock_sandbox.model.recorded.errors import CassetteMismatchError as CassetteMismatchError
    from mock_sandbox.model.recorded.model import RecordedModel as RecordedModel
    from mock_sandbox.model.request import ModelRequest as ModelRequest
    from mock_sandbox.model.rules.refusal import RefusedRequestError as RefusedRequestError
    from mock_sandbox.model.script import load_script as load_script
    from mock_sandbox.model.server import ScriptedModel as ScriptedModel
    from mock_sandbox.model.steps import call_mcp_tool as call_mcp_tool
    from mock_sandbox.model.steps import call_tool as call_tool
    from mock_sandbox.model.steps import drop as drop
    from mock_sandbox.model.steps import edit_file as edit_file
    from mock_sandbox.model.steps import fail as fail
    from mock_sandbox.model.steps import hold as hold
    from mock_sandbox.model.steps import read_file as read_file
    from mock_sandbox.model.steps import replay as replay
    from mock_sandbox.model.steps import reply as reply
    from mock_sandbox.model.steps import say as say
    from mock_sandbox.model.steps import shell as shell
    from mock_sandbox.model.steps import think as think
    from mock_sandbox.model.steps import write_file as write_file
    from mock_sandbox.model.tools import NoSuchToolError as NoSuchToolError
    from mock_sandbox.model.tools import ScriptError as ScriptError
    from mock_sandbox.settings import Mount as Mount
    from mock_sandbox.vercel_api.server import VercelApi as VercelApi
else:
    __getattr__, __all__ = lazy_exports(
        __name__,
        {
            ".engines": ["choose_engine", "engine_problem"],
            ".local.provider": ["LocalSandbox"],
            ".local.session": ["LocalSession"],
            ".settings": ["Mount"],
            ".model.recorded.errors": ["CassetteError", "CassetteMismatchError"],
            ".model.recorded.model": ["RecordedModel"],
            ".model.request": ["ModelRequest"],
            ".model.rules.refusal": ["RefusedRequestError"],
            ".model.script": ["load_script"],
            ".model.server": ["ScriptedModel"],
            ".model.steps": [
                "call_mcp_tool",
                "call_tool",
                "drop",
                "edit_file",
                "fail",
                "hold",
                "read_file",
                "replay",
                "reply",
                "say",
                "shell",
                "think",
                "write_file",
            ],
            ".model.tools": ["NoSuchToolError", "ScriptError"],
            ".vercel_api.server": ["VercelApi"],
        },
    )
