"""Runs a test on the sandbox engines: `@on_every_engine` or `@on_isolating_engines` gives it an `engine` argument."""

import asyncio
import functools
import inspect
import secrets

import pytest

from mock_sandbox import engine_problem
from mock_sandbox.engines import ENGINES, ISOLATING
from tests.support.needs import require

_problem = functools.cache(engine_problem)


def need_engine(name):
    require(not _problem(name), _problem(name))
    return name


def need_isolating_engine():
    """What `LocalSandbox()` needs."""
    require(not all(map(_problem, ISOLATING)), "needs Docker or bubblewrap")


@pytest.fixture
def engine(request):
    """Import this fixture beside the marks."""
    return need_engine(request.param)


def on_engines(*names):
    return pytest.mark.parametrize("engine", names, indirect=True)


on_every_engine = on_engines(*ENGINES)
on_isolating_engines = on_engines(*ISOLATING)


def unique(prefix="test"):
    return f"{prefix}-{secrets.token_hex(6)}"


async def eventually(condition, seconds=60):
    """For what gives no event to wait on, such as another process's end."""
    async with asyncio.timeout(seconds):
        while True:
            result = condition()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await asyncio.sleep(0.02)
