"""Loaded before a Python app, through PYTHONPATH. It aims `vercel-sandbox` at `harness sandbox serve`.

It runs in the app's interpreter, where harness-kit may be absent, and adapts the SDK and `subprocess` only once the app
imports them. The proxy variables redirect most apps by themselves; this is for a client or child denied them.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from typing import Any

_PLAN_VARIABLE = "HARNESS_VERCEL_REDIRECT"
_PLAN = os.environ.get(_PLAN_VARIABLE, "")
_ENV_POSITION = 10  # among the arguments of Popen


class _Finder:
    """An import hook that adapts each module in `_ON_IMPORT` just after it has loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _ON_IMPORT:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve other modules too
                    _ON_IMPORT[name](module)

            spec.loader.exec_module = execute_and_adapt
        return spec  # type: ignore[no-any-return]


def _aim_sdk(sdk: Any) -> None:
    plan = import_module("json").loads(_PLAN)
    if not hasattr(sdk, "SandboxServiceOptions"):
        raise ImportError(
            "`harness sandbox serve` cannot redirect this version of vercel-sandbox; 0.10 is known to work"
        )
    for options in (sdk.SandboxServiceOptions, import_module("vercel.sandbox.sync").SandboxServiceOptions):
        _aim_options(options, plan)
    initialise = sdk.SandboxCredentials.__init__

    def with_our_token(self: Any, token: str, team_id: str, project_id: str) -> None:
        """A token from the app's own variables is replaced. No other token is sent on either."""
        initialise(self, plan["token"] if token in os.environ.values() else "unknown", team_id, project_id)

    sdk.SandboxCredentials.__init__ = with_our_token


def _aim_options(options: Any, plan: dict[str, Any]) -> None:
    initialise = options.__init__

    def with_our_url(self: Any, *, base_url: str | None = None, **rest: Any) -> None:
        host = import_module("urllib.parse").urlsplit(base_url or "").hostname
        is_vercel = not host or host.rstrip(".") in plan["hosts"]
        initialise(self, base_url=plan["url"] if is_vercel else base_url, **rest)

    options.__init__ = with_our_url


def _redirect_children(subprocess: Any) -> None:
    initialise = subprocess.Popen.__init__

    def with_redirect(self: Any, *arguments: Any, **options: Any) -> None:
        if len(arguments) > _ENV_POSITION:
            env = _redirected(arguments[_ENV_POSITION])
            arguments = (*arguments[:_ENV_POSITION], env, *arguments[_ENV_POSITION + 1 :])
        else:
            options["env"] = _redirected(options.get("env"))
        initialise(self, *arguments, **options)

    subprocess.Popen.__init__ = import_module("functools").update_wrapper(with_redirect, initialise)


def _redirected(given: Any) -> dict[str, str]:
    """A child's variables, with those that redirect it."""
    plan = import_module("json").loads(_PLAN)
    if given is None:
        given = os.environ
    own = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    if own.get(_PLAN_VARIABLE, _PLAN) != _PLAN:  # another server, started under this one, is aiming its own app
        return own
    env = {**plan["trust"], **own, **plan["proxy"], _PLAN_VARIABLE: _PLAN}
    for name, (ours, separator) in plan["lists"].items():
        if ours not in env.get(name, ""):
            env[name] = separator.join(filter(None, (ours, env.get(name))))
    if env.get("PATH") and plan["launchers"] not in env["PATH"]:
        env["PATH"] = os.pathsep.join([plan["launchers"], env["PATH"]])
    return env


def _hide_launchers() -> None:
    """An app that looks for Node, as the local sandbox does, finds the real one."""
    launchers = import_module("json").loads(_PLAN)["launchers"]
    if launchers in os.environ.get("PATH", ""):
        os.environ["PATH"] = os.pathsep.join(folder for folder in os.get_exec_path() if folder != launchers)


def _run_the_hidden_sitecustomize() -> None:
    """Run the app's own `sitecustomize`, if it has one: Python loads only the first, which is this."""
    here = os.path.dirname(os.path.abspath(__file__))
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if os.path.abspath(entry) != here])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


_ON_IMPORT = {"vercel.sandbox": _aim_sdk, "subprocess": _redirect_children}

if _PLAN:
    _hide_launchers()
    sys.meta_path.insert(0, _Finder())
    if "subprocess" in sys.modules:
        _redirect_children(sys.modules["subprocess"])
_run_the_hidden_sitecustomize()
