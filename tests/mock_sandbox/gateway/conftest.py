import asyncio

import pytest

from tests.support.gateway import World


@pytest.fixture
async def world(tmp_path, caplog):
    before = asyncio.all_tasks()
    async with World(tmp_path) as made:
        yield made
    await asyncio.sleep(0)
    assert [task for task in asyncio.all_tasks() - before if "mock_sandbox" in repr(task)] == []
    assert [
        r.getMessage()
        for r in caplog.get_records("call")
        if r.name.startswith(("mock_sandbox", "asyncio")) and r.levelname == "ERROR"
    ] == []
