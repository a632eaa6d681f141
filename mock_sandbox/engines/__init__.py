"""An engine starts a sandbox's guest, stops it and saves its files. Everything else goes through the guest."""

from functools import cache

from harness._util.models import suggestion
from harness.errors import SandboxError, SettingsError
from mock_sandbox.engine_names import ENGINE_NAMES, EngineName
from mock_sandbox.engines.base import Engine

ISOLATING: tuple[EngineName, ...] = ("docker", "bubblewrap")
ENGINES: tuple[EngineName, ...] = tuple(name for name in ENGINE_NAMES if name != "auto")


@cache
def engine_named(name: str) -> Engine:
    """The one instance of that engine. Each is imported on first use, as Docker's SDK is slow to load."""
    match name:
        case "docker":
            from mock_sandbox.engines.docker import DockerEngine

            return DockerEngine()
        case "bubblewrap":
            from mock_sandbox.engines.bubblewrap import BubblewrapEngine

            return BubblewrapEngine()
        case "process":
            from mock_sandbox.engines.process import ProcessEngine

            return ProcessEngine()
    raise SettingsError(f"There is no sandbox engine {name!r}{suggestion(name, ENGINES)}")


def engine_problem(name: str) -> str | None:
    """Find out whether an engine can be used on this machine. It blocks while the engine is tried.

    Args:
        name: `"docker"`, `"bubblewrap"` or `"process"`.

    Returns:
        Why it cannot be used and what to do about it, or None if it can.

    Raises:
        SettingsError: There is no such engine.
    """
    return engine_named(name).problem()


def choose_engine(name: EngineName = "auto") -> EngineName:
    """Pick an engine that works on this machine. It blocks while engines are tried.

    Args:
        name: An engine, or `"auto"` for Docker, else bubblewrap. It never means `process`, which isolates nothing.

    Returns:
        The engine's name, which is never `"auto"`.

    Raises:
        SandboxError: The engine does not work, or for `"auto"` neither does. The message has the remedies.
        SettingsError: There is no such engine.
    """
    candidates = ISOLATING if name == "auto" else (name,)
    problems = []
    for candidate in candidates:
        problem = engine_problem(candidate)
        if not problem:
            return candidate
        problems.append(problem)
    if name == "auto":
        unsafe = 'To run with no isolation at all, ask for engine="process" (--engine process).'
        raise SandboxError("\n- ".join(["No sandbox engine works here.", *problems, unsafe]))
    raise SandboxError(problems[0])
