"""Codex in Docker, with an API key that never enters the sandbox.

A scripted model stands in for api.openai.com. To use the real one, drop `auth`, `network` and `routes`, and set
OPENAI_API_KEY. `ACP.from_profile("codex")` holds these same settings, and more.
"""

import asyncio

from harness import HarnessAgent
from harness.adapters import ACP
from harness.sandbox.credentials import credential_transformation
from mock_sandbox import LocalSandbox, ScriptedModel, say, shell


def swap_key(*, env, sandbox_env, **_):
    rule = credential_transformation(
        match_url="https://api.openai.com/v1",
        match_headers={"authorization": f"Bearer {sandbox_env['OPENAI_API_KEY']}"},
        transform_headers={"authorization": f"Bearer {env['OPENAI_API_KEY']}"},
    )
    return [rule]


codex = ACP(
    harness_id="acp-codex",
    source={"type": "npm-simple", "package_name": "@agentclientprotocol/codex-acp", "package_version": "2.14.1"},
    executable="codex-acp",
    authentication={"method_id": "api-key"},
    permission_mode_mapping={
        "allow-reads": None,
        "allow-edits": None,
        "allow-all": {"type": "session-mode", "mode_id": "agent-full-access"},
    },
    auth={"OPENAI_API_KEY": "sk-stays-on-the-host"},
    credential_env=["OPENAI_API_KEY"],
    credential_brokering=swap_key,
)


async def main():
    async with ScriptedModel([shell("cat ~/.codex/auth.json; printenv OPENAI_API_KEY"), say("Done.")]) as model:
        sandbox = LocalSandbox(engine="docker", network="routes-only", routes={"api.openai.com": model.url})
        async with HarnessAgent(harness=codex, sandbox=sandbox).create_session() as session:
            result = await session.generate("Which key do you have?")
        print("The sandbox holds:", result.tool_results[0].output)
        print("The model received:", model.requests[0].api_key)


asyncio.run(main())
