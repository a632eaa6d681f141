import asyncio
from contextlib import AsyncExitStack

import pytest

from mock_sandbox import LocalSandbox
from tests.support.bridge_rig import Rig


@pytest.fixture
async def rig():
    async with LocalSandbox(engine="process").create_session() as box, AsyncExitStack() as stack:
        yield Rig(box, stack)
    assert len(asyncio.all_tasks()) == 1
