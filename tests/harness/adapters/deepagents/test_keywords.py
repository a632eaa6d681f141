"""What a type checker is told of `DeepAgents` must be what is checked at run time, and what its docstring explains."""

import re
from typing import get_args, get_type_hints

import pytest

from harness.adapters import DeepAgents
from harness.adapters.deepagents import keywords, settings

# A type checker is told more exactly what these take, and they may be written as dictionaries.
TYPED_OTHERWISE = {
    "auth",
    "credential_forwarding",
    "thinking",
    "mcp_servers",
    "port_endpoint",
    "reconnect",
    "subagents",
}


def types_of(model):
    return {name: field.annotation for name, field in model.model_fields.items()}


def explained_in(cls):
    return set(re.findall(r"^ {4,8}(\w+): ", cls.__doc__, re.MULTILINE))


def test_the_keywords_are_the_settings():
    hints = get_type_hints(keywords.DeepAgentsKeywords)
    fields = types_of(settings.DeepAgentsSettings)
    assert hints.keys() == fields.keys()
    assert {name for name in hints if hints[name] != fields[name]} == TYPED_OTHERWISE


@pytest.mark.parametrize("written", get_args(keywords.ThinkingDict))
def test_each_form_of_thinking_is_its_setting(written):
    checked = getattr(settings, written.__name__.removesuffix("Dict"))
    assert get_type_hints(written) == types_of(checked)
    assert written.__required_keys__ == {name for name, field in checked.model_fields.items() if field.is_required()}


def test_each_keyword_and_each_key_of_a_server_is_explained():
    assert explained_in(DeepAgents) - {"settings", "SettingsError"} == set(keywords.DeepAgentsKeywords.__annotations__)
    for server in (*get_args(keywords.McpServerDict), keywords.SubagentDict):
        assert explained_in(server) == set(server.__annotations__)
