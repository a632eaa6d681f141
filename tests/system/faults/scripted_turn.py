"""One turn that passes through every phase, the same on both adapters, and the parts that it must give."""

import asyncio
import shlex
from pathlib import Path

from harness import HarnessAgent
from harness.adapters import DeepAgents
from mock_sandbox import LocalSandbox, call_tool, reply, say, shell
from mock_sandbox.model.steps import Hold
from tests.support.acp import script, scripted_acp

CODEWORD = "marmalade"
BEFORE, AFTER = ([f"{number} " for number in numbers] for numbers in (range(5), range(5, 10)))
TRACE = [
    *BEFORE,
    *AFTER,
    *("tool-call", "tool-approval-request", "tool-approval-response", "tool-result", "allow_once"),
    *("tool-call", "tool-result", "42"),
]
PHASE_AT = {len(BEFORE): "mid-text", TRACE.index("tool-approval-request") + 1: "approval"}

# One job stays in its process group and one leaves it, as the commands of real agents do.
JOBS = "sleep 600 >/dev/null 2>&1 & setsid sleep 600 >/dev/null 2>&1 &"


def mark_of(part):
    """What stands for a part in a trace. Steps and blocks are left out, as a pause or an error may close them."""
    if part.type == "text-delta":
        return part.text
    return part.type if part.type in TRACE else None


def prompt_for(adapter, gate, jobs=JOBS):
    """The text stops half way until the file `gate` exists."""
    if adapter == "deepagents":
        return f"\nplay {shlex.join([str(gate), jobs])}"
    return script(
        *(("say", text) for text in BEFORE),
        ("await_file", str(gate)),
        *(("say", text) for text in AFTER),
        ("permission", {"toolCallId": "c", "kind": "execute", "rawInput": {"command": jobs}}),
        ("shell", jobs),
        ("host_tool", "answer", {}),
    )


def recall_for(adapter):
    """A prompt whose answer has the conversation so far, and shows that host tools still work."""
    return "\nrecall" if adapter == "deepagents" else script(["report"], ("host_tool", "answer", {}))


def _words(request):
    """A prompt that got no answer is sent again in front of the next."""
    return shlex.split(request.prompt.splitlines()[-1])


class _UntilFile(Hold):
    async def keep(self, request):
        while not Path(_words(request)[1]).exists():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def model_step(request):
    """What the model tells Deep Agents, so that it does what the ACP agent does."""
    roles = [message.role for message in request.messages]
    results = roles[len(roles) - roles[::-1].index("user") :].count("tool")
    word, *arguments = _words(request)
    match word, results:
        case "play", 0:
            return reply(say(*BEFORE), _UntilFile(), say(*AFTER), shell(arguments[1]))
        case "play", 1:
            return reply(say("allow_once"), call_tool("answer"))
        case "recall", 0:
            return reply(say(CODEWORD if CODEWORD in request.text else "nothing"), call_tool("answer"))
        case "play" | "recall", _:
            return say(request.tool_results[-1].text)
    return say(request.prompt)


def agent_for(adapter, engine, *, model_url, standby, link, mounts=(), **settings):
    """`link` has settings of the bridge link. `standby` starts the Deep Agents bridge on the process engine."""
    auth, box = {"ANTHROPIC_API_KEY": "dummy-model-key"}, {}
    if adapter == "acp":
        harness = scripted_acp(**link)
    elif engine == "process":
        harness = DeepAgents(auth=auth | {"ANTHROPIC_BASE_URL": model_url}, bridge_command=standby, **link)
    else:
        harness, box = DeepAgents(auth=auth, **link), {"routes": {"api.anthropic.com": model_url}}
    if engine != "process":
        box |= {"network": "routes-only", "mounts": mounts}
    return HarnessAgent(
        harness=harness,
        sandbox=LocalSandbox(engine=engine, **box),
        forward_credentials=engine == "process",
        **{"permission_mode": "allow-edits", **settings},
    )
