"""Which of the host's variables a session gets."""

import pytest

from harness.adapters.deepagents.auth import model_variables, preload_variable

ANTHROPIC = {"ANTHROPIC_API_KEY": "a"}
OPENAI = {"OPENAI_API_KEY": "o", "OPENAI_BASE_URL": "http://localhost:1/v1"}


@pytest.fixture(autouse=True)
def both_apis_in_the_environment(monkeypatch):
    for name in ("AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    for name, value in (ANTHROPIC | OPENAI).items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("auth", "model", "given"),
    [
        ("auto", None, ANTHROPIC),
        ("auto", "openai/gpt-5", ANTHROPIC),
        ("auto", "openai:qwen3:8b", OPENAI),
        ("anthropic", "openai:qwen3", ANTHROPIC),
        ("openai", None, OPENAI),
        (ANTHROPIC | OPENAI, None, ANTHROPIC | OPENAI),
        ({"OPENAI_API_KEY": ""}, "openai:qwen3", {}),
    ],
)
def test_the_environment_gives_one_api_and_a_map_gives_all_that_it_holds(auth, model, given):
    credentials, urls = model_variables(auth, model)
    assert credentials | urls == given


def test_an_openai_model_does_not_take_the_gateways_key(monkeypatch):
    monkeypatch.setenv("AI_GATEWAY_API_KEY", "g")
    assert model_variables("auto", "openai:qwen3").credentials == {"OPENAI_API_KEY": "o"}


@pytest.mark.parametrize(
    ("auth", "model", "openai"),
    [
        ("auto", "openai:qwen3", True),
        ("auto", None, False),
        ("openai", None, True),
        (OPENAI, None, True),
        (ANTHROPIC | OPENAI, "claude-haiku-4-5", False),
        ({}, None, False),
    ],
)
def test_the_client_that_will_be_used_is_preloaded(auth, model, openai):
    assert bool(preload_variable(auth, model)) is openai
