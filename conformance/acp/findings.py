"""What a rule or a scenario has to say about one requirement."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from conformance.acp.traffic import Traffic, TrafficEntry
from conformance.core.results import Status

FIX_FIRST = "Mend that first."
NO_MODEL = "The agent did not call the scripted model."
NO_MODEL_REMEDY = "If it has a model, aim it there with --env 'NAME={url}' or a profile."


@dataclass(frozen=True, slots=True)
class Finding:
    """One observation about the requirement `id`. There may be many, and any breach among them decides."""

    id: str
    status: Status
    detail: str = ""
    marked: Sequence[TrafficEntry] = ()
    """The messages that show a fault. The last is the one at fault."""
    remedy: str = ""
    essential: bool = False
    """For one that was not exercised: whether that leaves the verdict incomplete."""
    stderr: str = ""
    traffic: Traffic | None = None


@cache
def passed(id: str) -> Finding:
    """Record that the requirement was put to the test and met. A breach found elsewhere overrules this."""
    return Finding(id, "pass")


def failed(id: str, detail: str, *marked: TrafficEntry | None) -> Finding:
    """Record a breach. `marked` are the messages that show it, with the one at fault last."""
    return Finding(id, "fail", detail, [entry for entry in marked if entry])


def judged(id: str, ok: object, detail: str, *marked: TrafficEntry | None) -> Finding:
    """Record a pass if `ok` is true, and otherwise a breach."""
    return passed(id) if ok else failed(id, detail, *marked)
