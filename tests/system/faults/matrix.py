"""The fault matrix: what is promised for each fault, and why some cells cannot exist, as in docs/reliability.md."""

import os
import random
from itertools import product
from typing import NamedTuple

ADAPTERS = ("acp", "deepagents")
PHASES = ("bootstrap", "start", "mid-text", "mid-tool", "approval", "saving")
CALLS = ("bootstrap", "create", "resume", "generate", "continue", "suspend", "detach", "stop", "destroy")
EXITS = ("break", "close", "unread")

TIMEOUT = 30  # the `timeout` of a turn, where nothing else can tell a frozen part from one that is thinking


def seed():
    return os.environ.get("HARNESS_FAULT_SEED", "1")


class Promise(NamedTuple):
    seconds: float
    """No call goes on for longer after the fault."""
    errors: tuple[str, ...] = ()
    """With none, the caller must get the right result."""
    cause: str = ""


_LOST = ("SandboxError", "BridgeError")
_TIMED_OUT = Promise(TIMEOUT, ("TurnTimeoutError",), "timeout of")

PROMISES = {
    ("host", "kill"): Promise(5),
    ("host", "freeze"): Promise(5),
    ("supervisor", "kill"): Promise(5, _LOST, "supervisor has gone"),
    ("supervisor", "freeze"): Promise(65, _LOST, "supervisor has not answered"),
    ("guest", "kill"): Promise(5, _LOST, "guest has gone"),
    ("guest", "freeze"): Promise(40, _LOST, "guest has not answered"),
    ("container", "kill"): Promise(5, _LOST, "guest has gone"),
    ("container", "freeze"): Promise(40, _LOST, "guest has not answered"),
    ("bridge", "kill"): Promise(5, ("BridgeError",), "bridge (exited with code 137|has exited)"),
    ("bridge", "freeze"): Promise(60, ("BridgeError",), "reconnect to the bridge|was not ready|cannot be reached"),
    ("agent", "kill"): Promise(5, ("TurnError",), "agent was killed by signal 9"),
    ("agent", "freeze"): _TIMED_OUT,
    ("relay", "kill"): Promise(5, ("TurnError",), "MCP server .* has died"),
    ("relay", "freeze"): _TIMED_OUT,
    ("model", "cut"): Promise(5, ("TurnError",), "reply broke off"),
    ("model", "freeze"): _TIMED_OUT,
    ("websocket", "cut"): Promise(5),
    ("websocket", "freeze"): Promise(30),
    ("websocket", "kill"): Promise(35, ("BridgeError",), "reconnect to the bridge|cannot be reached"),
    ("disk", "fill"): Promise(5, ("SandboxError", "BridgeError", "TurnError"), "No space left|disk is full"),
    ("call", "cancel"): Promise(20),
    ("stream", "leave"): Promise(20),
}

ENDS_THE_SANDBOX = ("supervisor", "guest", "container")
_MOMENTS = {"call": CALLS, "stream": EXITS}
_ENGINES = {
    "host": ("process", "bubblewrap", "docker"),
    "supervisor": ("process", "bubblewrap", "docker"),
    "guest": ("process", "bubblewrap"),  # in Docker the guest is the container's first process
    "container": ("docker",),
    "call": ("process", "docker"),
}


class Cell(NamedTuple):
    part: str
    fault: str
    phase: str
    adapter: str
    engine: str

    def __str__(self):
        return "/".join(self)

    @property
    def promise(self):
        return PROMISES[self.part, self.fault]

    def dice(self):
        return random.Random(f"{seed()} {self}")

    @property
    def attached(self):
        """Whether the session has been detached and resumed, so that the bridge is not this handle's child."""
        return self.phase not in ("bootstrap", "start") and self.dice().random() < 0.5

    @property
    def impossible(self):
        """Why there is no such cell, if there is none."""
        if self.phase == "bootstrap" and self.part in ("bridge", "agent", "relay", "model", "websocket"):
            return "a template is built before this part exists"
        if self.phase == "bootstrap" and self.adapter == "deepagents":
            return "the same code installs every adapter"
        if self.adapter == "deepagents" and self.part == "agent":
            return "Deep Agents runs inside the bridge"
        if self.adapter == "deepagents" and self.part == "relay":
            return "Deep Agents calls host tools without MCP"
        if self.adapter == "acp" and self.part == "model":
            return "an ACP agent talks to its model by itself"
        return None


def _cells():
    for (part, fault), adapter in product(PROMISES, ADAPTERS):
        engines = _ENGINES.get(part, ("process",))
        # Deep Agents is slow to load in a sandbox, so ACP stands for both where only the engine differs.
        for phase, engine in product(_MOMENTS.get(part, PHASES), engines if adapter == "acp" else engines[:1]):
            yield Cell(part, fault, phase, adapter, engine)


MATRIX = list(_cells())
CELLS = [cell for cell in MATRIX if not cell.impossible]


def sample():
    """One seeded cell for each promise, and for each call and way of leaving a stream."""
    dice, groups = random.Random(seed()), {}
    for cell in CELLS:
        if (cell.adapter, cell.engine) != ("deepagents", "docker"):
            groups.setdefault((cell.part, cell.fault, cell.part in _MOMENTS and cell.phase), []).append(cell)
    return [dice.choice(group) for group in groups.values()]
