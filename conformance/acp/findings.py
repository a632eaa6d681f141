"""What a rule or a scenario has to say about one requirement."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from conformance.acp.traffic import Traffic, TrafficEntry
from conformance.core.results import Status

MEND = "Mend that first."


@dataclass(frozen=True, slots=True)
class Finding:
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
def kept(id: str) -> Finding:
    """The requirement was put to the test. A breach found elsewhere overrules this."""
    return Finding(id, "pass")


def broken(id: str, detail: str, *marked: TrafficEntry | None) -> Finding:
    return Finding(id, "fail", detail, [entry for entry in marked if entry])


def judged(id: str, ok: object, detail: str, *marked: TrafficEntry | None) -> Finding:
    return kept(id) if ok else broken(id, detail, *marked)
