"""An engine starts a sandbox's guest, stops it and saves its files. Everything else goes through the guest."""

from functools import cache
from importlib import import_module

from harness.errors import SandboxError
from mock_sandbox.engine_names import EngineName
from mock_sandbox.engines.base import Engine

ISOLATING: tuple[EngineName, ...] = ("docker", "bubblewrap")
ENGINES: tuple[EngineName, ...] = (*ISOLATING, "process")


@cache
def engine_named(name: str) -> Engine:
    engine: Engine = getattr(import_module(f"{__name__}.{name}"), f"{name.title()}Engine")()
    return engine


def engine_problem(name: str) -> str | None:
    """Why that engine cannot be used here and what to do about it, or None if it can."""
    return engine_named(name).problem()


def choose_engine(name: EngineName = "auto") -> EngineName:
    """The engine that `name` stands for on this machine. `auto` never means `process`, which isolates nothing."""
    problems = []
    for candidate in ISOLATING if name == "auto" else (name,):
        if not (problem := engine_problem(candidate)):
            return candidate
        problems.append(problem)
    if name == "auto":
        unsafe = 'To run with no isolation at all, ask for engine="process" (--engine process).'
        raise SandboxError("\n- ".join(["No sandbox engine works here.", *problems, unsafe]))
    raise SandboxError(problems[0])
