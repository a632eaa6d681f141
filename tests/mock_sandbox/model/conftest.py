import anthropic
import openai
import pytest

from mock_sandbox import ScriptedModel


@pytest.fixture
async def model():
    async with ScriptedModel() as model:
        yield model


@pytest.fixture
async def anthropic_client(model):
    async with anthropic.AsyncAnthropic(base_url=model.url, api_key="sk-dummy", max_retries=0) as client:
        yield client


@pytest.fixture
async def openai_client(model):
    async with openai.AsyncOpenAI(base_url=f"{model.url}/v1", api_key="sk-dummy", max_retries=0) as client:
        yield client
