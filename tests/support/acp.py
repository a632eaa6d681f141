"""The scripted ACP agent as an adapter. It runs on every engine, and all its uses share one template."""

import json
from pathlib import Path

import psutil

from harness import HarnessAgent
from harness.adapters import ACP
from mock_sandbox import LocalSandbox

SOURCE = Path(__file__).with_name("acp_agent.py").read_text()


def scripted_acp(behaviour=None, *, env=None, **settings):
    """`behaviour` may have these keys.

    initialize, session: fields to add to those replies
    errors: {method: JSON-RPC error}
    ignores: methods that get no answer; the agent makes the file `started`, and later `ignoring` with its pid
    commands: the commands to list
    steering_outcomes: {message: outcome}, for those that are not to be injected
    banner: text to print at the start
    replays_late: "after the answer", or "by script" to replay nothing unasked
    mcp: "eager" (the default), "lazy", "http-only" or "never"
    """
    command = {"source": {"type": "preinstalled"}, "executable": "python3", "args": ["-I", "-S", "-c", SOURCE]}
    env = {"SCRIPTED_ACP": json.dumps(behaviour or {}), **(env or {})}
    return ACP(**{"harness_id": "scripted", **command, "env": env, **settings})


def agent_for(harness=None, *, engine="process", **settings):
    return HarnessAgent(harness=harness or scripted_acp(), sandbox=LocalSandbox(engine=engine), **settings)


def script(*steps):
    """A prompt that makes the agent take steps such as `("say", "hi")`: the methods of `acp_agent.Turn`."""
    return json.dumps(steps)


def tool_call(id, **fields):
    return "update", {"sessionUpdate": "tool_call", "toolCallId": id, "title": id, "status": "in_progress", **fields}


def tool_update(id, **fields):
    return "update", {"sessionUpdate": "tool_call_update", "toolCallId": id, **fields}


async def report(session):
    """Run a turn in which the agent tells all: `received`, `env`, `pid` and `history`."""
    return json.loads((await session.generate(script(["report"]))).text)


def params_of(told, method):
    return [message["params"] for message in told["received"] if message["method"] == method]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
