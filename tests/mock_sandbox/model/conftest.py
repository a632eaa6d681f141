import pytest

from mock_sandbox import ScriptedModel


@pytest.fixture
async def model():
    async with ScriptedModel() as model:
        yield model
