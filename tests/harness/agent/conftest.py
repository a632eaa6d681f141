import asyncio

import pytest


@pytest.fixture
async def no_stray_tasks():
    before = asyncio.all_tasks()
    yield
    await asyncio.sleep(0)
    assert asyncio.all_tasks() - before - {asyncio.current_task()} == set()
