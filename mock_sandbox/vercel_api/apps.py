"""The environment that aims an unmodified Node or Python app at the server."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from harness.adapters.acp.profile import DUMMY_KEY, Scripted
from mock_sandbox.vercel_api.server import PROJECT_ID, TEAM_ID, VercelApi

MODEL_HOSTS = (*Scripted().hosts, "ai-gateway.vercel.sh")

_PRELOAD = Path(__file__).with_name("preload")
_TOKEN_VARIABLES = ("VERCEL_TOKEN", "VERCEL_OIDC_TOKEN")
_MODEL_SETTINGS = re.compile(r"(ANTHROPIC|OPENAI|CODEX|GEMINI|GOOGLE|AI_GATEWAY|CLAUDE)_\w*(KEY|TOKEN|BASE_URL|BASE)")


def app_variables(api: VercelApi, inherited: Mapping[str, str]) -> dict[str, str]:
    """What to set on top of `inherited`."""

    def extended(name: str, ours: str, separator: str) -> str:
        return separator.join(filter(None, (ours, inherited.get(name))))

    script = re.sub(r'[\\"]', r"\\\g<0>", str(_PRELOAD / "node.cjs"))
    direct = extended("no_proxy" if "no_proxy" in inherited else "NO_PROXY", "127.0.0.1", ",")
    return {
        **dict.fromkeys(_TOKEN_VARIABLES, api.token),
        "VERCEL_OIDC_TOKEN_FILE": "",
        "VERCEL_TEAM_ID": TEAM_ID,
        "VERCEL_PROJECT_ID": PROJECT_ID,
        "HARNESS_VERCEL_URL": api.url,
        "HARNESS_VERCEL_TOKEN": api.token,
        "NODE_OPTIONS": extended("NODE_OPTIONS", f'--require "{script}"', " "),
        "PYTHONPATH": extended("PYTHONPATH", str(_PRELOAD), os.pathsep),
        "NO_PROXY": direct,
        "no_proxy": direct,
    }


def with_dummy_model_keys(env: Mapping[str, str]) -> dict[str, str]:
    """No real key, and no base URL that would lead round the scripted model."""
    keys = {name: value for name, value in Scripted().env_for("").items() if value == DUMMY_KEY}
    return {**{name: value for name, value in env.items() if not _MODEL_SETTINGS.fullmatch(name)}, **keys}
