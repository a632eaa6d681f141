"""A user's program, which the first release runs to save a session. It uses documented names only.

python first_release_program.py ADAPTER ENGINE MODEL_URL SESSION_ID PROMPT stop|detach
"""

import asyncio
import sys
from pathlib import Path

from harness import HarnessAgent
from harness.adapters import ACP, DeepAgents
from mock_sandbox import LocalSandbox

KEY = "sk-ant-dummy-key-of-this-test"
ACP_AGENT = (Path(__file__).parents[1] / "support" / "acp_agent.py").read_text()


def look_up(word: str) -> str:
    """Look a word up."""
    return f"{word} is a fruit"


def agent_for(adapter, engine, model_url):
    if adapter == "acp":
        arguments = ["-I", "-S", "-c", ACP_AGENT]
        harness = ACP(harness_id="scripted", source={"type": "preinstalled"}, executable="python3", args=arguments)
    else:
        harness = DeepAgents(auth={"ANTHROPIC_API_KEY": KEY})
    sandbox = LocalSandbox(engine=engine, network="routes-only", routes={"api.anthropic.com": model_url})
    return HarnessAgent(harness=harness, sandbox=sandbox, tools=[look_up], tool_approval={"look_up": "user-approval"})


async def main(adapter, engine, model_url, session_id, prompt, ending):
    async with agent_for(adapter, engine, model_url).create_session(session_id=session_id) as session:
        await session.generate(prompt)
        state = await (session.stop() if ending == "stop" else session.detach())
    print(state.model_dump_json())


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
