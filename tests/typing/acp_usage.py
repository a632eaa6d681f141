"""What a type checker accepts and refuses of `ACP`'s keywords. It is checked, never run.

Each wrong use has a `type: ignore`, which strict mypy reports if there is no such error.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, assert_type

from harness.adapter import BuiltinTool
from harness.adapters import ACP
from harness.adapters.acp.profile import Profile
from harness.sandbox.network.policy import RequestTransformation

Env = Mapping[str, str]


def swap_key(*, env: Env, sandbox_env: Env) -> list[RequestTransformation]:
    return []


async def swap_key_and_headers(*, env: Env, sandbox_env: Env, headers: Env) -> list[dict[str, Any]]:
    return []


def swap_without_sandbox_env(*, env: Env) -> list[RequestTransformation]:
    return []


def login(*, env: Env, sandbox_env: Env, credential_brokering_available: bool) -> list[dict[str, str]]:
    return [{"path": ".agent/auth.json", "content": sandbox_env["KEY"]}]


async def is_mcp_later(call: dict[str, Any]) -> bool:
    return True


def right() -> None:
    ACP(
        harness_id="mine",
        source={"type": "npm-simple", "package_name": "my-agent", "package_version": "1.2.3"},
        executable="my-agent",
        args=["--acp"],
        model_mapping={"type": "session-config-option", "path": "model"},
    )
    ACP(harness_id="a", executable="a", source={"type": "npm-locked", "package_json": "{}", "pnpm_lock_yaml": "a"})
    ACP(harness_id="a", executable="a", source={"type": "python-package", "package_name": "a", "requirements": ["b"]})
    ACP(harness_id="a", executable="a", source={"type": "install-command", "command": "make install"})
    ACP(
        harness_id="a",
        source={"type": "preinstalled"},
        executable="env",
        args=("/opt/agent", "--acp"),
        spawn_early=False,
        env={"LOG": "warn"},
        forward_env=["LANG"],
        auth=os.environ,
        credential_env=["KEY"],
        credential_brokering=swap_key,
        credential_forwarding=lambda *, credential, environment_variable_name: credential.strip(),
        provider_authentication={"gateway": {"env": {"KEY": {"$source": "gateway-api-key", "prefix": "Bearer "}}}},
        authentication={"method_id": "api-key", "meta": {"tries": 1}},
        authentication_files=login,
        client_app={"name": "app", "version": "1"},
        client_capabilities={"_meta": {"picker": True}},
        session={"meta": {"a": [1]}},
        instruction_mapping={"type": "session-meta", "path": ["rules"]},
        output_schema_mapping={"type": "session-prompt-meta", "path": ["outputSchema"]},
        permission_mode_mapping={
            "allow-reads": None,
            "allow-edits": {"type": "session-config-option", "config_id": "edits", "value": True},
            "allow-all": {"type": "session-mode", "mode_id": "yolo"},
        },
        builtin_tools={"bash": {"native_name": "Bash", "tool_use_kind": "bash"}, "read": BuiltinTool(title="Read")},
        mcp_servers={"docs": {"type": "http", "url": "https://docs.example", "headers": []}},
        is_mcp_tool_call=lambda call: call["title"] == "Search",
        host_tool_mcp_transport="http",
        ask_user_questions={
            "request_method": "_ask",
            "from_native_request": lambda *, native_request, native_tool_call: None,
            "to_native_response": lambda *, native_request, tool_result: tool_result["output"]["value"],
            "is_native_tool_call": lambda *, native_tool_call: "title" in native_tool_call,
            "matches_native_request": lambda *, previous_native_request, native_request: False,
        },
        port=4000,
        port_endpoint={"url": "ws://localhost:4000"},
        startup_timeout_ms=5000,
        reconnect={"max_elapsed_ms": 1000},
        mint_bridge_token=lambda sandbox_id: sandbox_id.upper(),
    )
    assert_type(ACP.from_profile("codex", env={"RUST_LOG": "warn"}), ACP)
    ACP.from_profile(Path("mine.toml"), credential_brokering=swap_key_and_headers, auth="direct")
    ACP.from_profile("codex", instruction_mapping={"type": "launch-env-json", "variable": "CONFIG", "path": ["a"]})
    ACP.from_profile("codex", authentication_files=lambda **_: [{"path": "a", "content": "b"}])
    assert_type(Profile.load("codex").aimed_at("http://localhost").adapter(executable="other"), ACP)


def wrong(profile: Profile) -> None:
    ACP(harness_id="a", source={"type": "preinstalled"})  # type: ignore[call-arg]
    ACP(harness_id="a", source={"type": "preinstalled"}, executable="a", arguments=[])  # type: ignore[call-arg]
    ACP(harness_id=1, source={"type": "preinstalled"}, executable="a")  # type: ignore[arg-type]
    ACP(harness_id="a", source={"type": "brew"}, executable="a")  # type: ignore[typeddict-item]
    ACP(harness_id="a", source={"type": "npm-simple", "package": "a"}, executable="a")  # type: ignore[arg-type]
    ACP(harness_id="a", source={"type": "install-command", "command": 1}, executable="a")  # type: ignore[typeddict-item]
    ACP.from_profile("codex", executible="a")  # type: ignore[call-arg]
    ACP.from_profile("codex", args="--acp")  # type: ignore[arg-type]
    ACP.from_profile("codex", auth="oauth")  # type: ignore[arg-type]
    ACP.from_profile("codex", env={"PORT": 80})  # type: ignore[dict-item]
    profile.adapter(spawn_erly=False)  # type: ignore[call-arg]
    profile.adapter(host_tool_mcp_transport="sse")  # type: ignore[arg-type]
    profile.adapter(model_mapping={"type": "session-model", "path": ["a"]})  # type: ignore[arg-type]
    profile.adapter(instruction_mapping={"type": "session-meta", "path": "rules"})  # type: ignore[arg-type]
    profile.adapter(permission_mode_mapping={"allow-all": None})  # type: ignore[arg-type]
    profile.adapter(builtin_tools={"bash": {"tool_use_kind": "shell"}})  # type: ignore[dict-item]
    profile.adapter(reconnect={"max_delay": 1})  # type: ignore[arg-type]
    profile.adapter(credential_brokering=swap_without_sandbox_env)  # type: ignore[arg-type]
    profile.adapter(authentication_files=swap_key)  # type: ignore[arg-type]
    profile.adapter(is_mcp_tool_call=is_mcp_later)  # type: ignore[arg-type]
    profile.adapter(ask_user_questions={"request_method": "_ask"})  # type: ignore[arg-type]
