import asyncio

import pytest

from harness.adapters import ACP
from harness.errors import SettingsError

BASE = {"harness_id": "demo", "source": {"type": "preinstalled"}, "executable": "agent"}
MODE = {"type": "session-mode", "mode_id": "m"}


def ai_gateway(expression):
    return {"provider_authentication": {"gateway": {"env": {"KEY": expression}}}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"harness_id": "Not_Kebab"}, "lower-case words"),
        ({"harness_id": "demo\n"}, "lower-case words"),
        ({"version": "v2"}, "'v1'"),
        ({"executable": "../agent"}, "bare name"),
        ({"executible": "agent"}, "did you mean 'executable'"),
        ({"args": "--acp"}, "valid list"),
        ({"source": {"type": "brew"}}, "npm-simple"),
        ({"source": {"type": "npm-simple", "package_name": "Upper"}}, "npm package name"),
        ({"source": {"type": "npm-simple", "package_name": "a", "package_version": "^1.0.0"}}, "exact version"),
        ({"source": {"type": "npm-locked", "package_json": "{}", "pnpm_lock_yaml": ""}}, "blank"),
        ({"source": {"type": "install-command", "command": " \n"}}, "blank"),
        ({"source": {"type": "python-package", "package_name": "--index-url=x"}}, "package name"),
        ({"source": {"type": "python-package", "package_name": "a", "requirements": ["b\n-e ."]}}, "requirement"),
        ({"env": {"1X": "a"}}, "environment variable"),
        ({"env": {"X": "a\0"}}, "NUL"),
        ({"forward_env": ["A-B"]}, "environment variable"),
        ({"env": {"X": "a"}, "forward_env": ["X"]}, "X may be in only one"),
        ({"credential_env": ["X"], "credential_brokering": print, "forward_env": ["X"]}, "X may be in only one"),
        ({"credential_env": ["X"]}, "together"),
        ({"credential_brokering": print}, "together"),
        ({"auth": "ai-gateway"}, "needs provider_authentication"),
        ({"auth": "oauth"}, "'direct'"),
        (ai_gateway({"a": [{"$source": "secret"}]}), "gateway-api-key"),
        (ai_gateway({"$source": "client-app", "sufix": "x"}), "'sufix'"),
        ({"model_mapping": {"type": "session-model", "path": ["a"]}}, "valid string"),
        ({"instruction_mapping": {"type": "session-meta", "path": []}}, "one or more keys"),
        ({"instruction_mapping": {"type": "launch-env-json", "variable": "X", "path": ["__proto__"]}}, "__proto__"),
        ({"instruction_mapping": {"type": "filesystem", "path": "../AGENTS.md"}}, "below the agent's home"),
        ({"output_schema_mapping": {"type": "session-prompt-meta", "path": [""]}}, "empty"),
        ({"permission_mode_mapping": {"allow-all": MODE}}, "lacks allow-reads, allow-edits"),
        ({"permission_mode_mapping": {"allow-all": {"type": "session-mode"}}}, "required"),
        ({"mcp_servers": {"ai-sdk-harness-tools": {}}}, "reserved"),
        ({"mcp_servers": {"a": "http://localhost"}}, "dictionary"),
        ({"mcp_servers": {"a": {"type": "acp"}}}, "not supported"),
        ({"is_mcp_tool_call": asyncio.sleep}, "must not be async"),
        ({"host_tool_mcp_transport": "sse"}, "'http'"),
        ({"ask_user_questions": {"request_method": "_ask"}}, "required"),
        *(({"skills_directory": path}, "below the agent's home") for path in (".", "/x", "a/../b", "a\\b")),
    ],
)
def test_a_faulty_setting_is_refused_at_construction(settings, message):
    with pytest.raises(SettingsError, match=message):
        ACP(**BASE | settings)


def test_upstreams_json_shapes_are_accepted():
    source = {"type": "npm-simple", "packageName": "@a/b", "packageVersion": "1.2.3-beta.1"}
    adapter = ACP(harnessId="demo", source=source, executable="b", modelMapping={"type": "session-model", "path": "m"})
    manifest = adapter.recipe().files[".harness-bootstrap/demo/implementation/package.json"]
    assert '"@a/b":"1.2.3-beta.1"' in manifest


def test_secrets_are_in_no_repr_error_or_recipe():
    secret = "sk-very-secret"
    holders = {
        "auth": {"KEY": secret},
        "env": {"TOKEN": secret},
        "mcp_servers": {"a": {"headers": [secret]}},
        "authentication": {"method_id": "m", "meta": {"key": secret}},
    }
    adapter = ACP(**BASE | holders)
    with pytest.raises(SettingsError) as raised:
        ACP(**BASE | holders | {"env": {"TOKEN": f"{secret}\0"}})
    assert secret not in f"{adapter!r} {adapter.settings!r} {adapter.recipe()} {raised.value}"


def test_variables_do_not_change_the_template():
    assert ACP(**BASE, env={"A": "1"}).recipe().identity == ACP(**BASE, forward_env=["B"]).recipe().identity
