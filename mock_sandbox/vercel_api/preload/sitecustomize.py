"""Loaded before a Python app, through PYTHONPATH. It aims `vercel-sandbox` at `harness sandbox serve`.

It runs in the app's interpreter, where harness-kit may be absent, and loads nothing until the app imports the SDK.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from typing import Any

_SERVER = os.environ.get("HARNESS_VERCEL_URL")
_TOKEN = os.environ.get("HARNESS_VERCEL_TOKEN")


class _SdkFinder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "vercel.sandbox":
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_aim(module: Any) -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve other modules too
                    _aim()

            spec.loader.exec_module = execute_and_aim
        return spec  # type: ignore[no-any-return]


def _aim() -> None:
    options: Any = import_module("vercel.sandbox._internal.options")
    if not hasattr(options, "DEFAULT_SANDBOX_API_BASE_URL"):
        raise ImportError(
            "`harness sandbox serve` cannot redirect this version of vercel-sandbox; 0.10 is known to work"
        )
    options.DEFAULT_SANDBOX_API_BASE_URL = _SERVER
    initialise = options.SandboxCredentials.__init__

    def with_our_token(self: Any, token: str, team_id: str, project_id: str) -> None:
        """A token from the app's own variables is replaced. No other token is sent on either."""
        initialise(self, _TOKEN if token in os.environ.values() else "unknown", team_id, project_id)

    options.SandboxCredentials.__init__ = with_our_token


def _run_the_hidden_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if os.path.abspath(entry) != here])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


sys.meta_path.insert(0, _SdkFinder())
_run_the_hidden_sitecustomize()
