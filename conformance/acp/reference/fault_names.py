"""The names by which a user asks for the faults of ACP v2."""

from conformance.acp.catalogue import id_in
from conformance.acp.reference.faults import NAMES
from conformance.acp.reference.faults_v2 import ONLY_V1, OWN_NAMES


def v2_faults() -> dict[str, str]:
    """Return each name, such as `v2.mcp.stdio`, with the one that the agent's code asks `has_fault` for."""
    names = {}
    for name in NAMES:
        requirement, colon, variant = name.partition(":")
        if id_in(2, requirement) and name not in ONLY_V1:
            names[id_in(2, requirement) + colon + variant] = name
    return dict(sorted((names | {name: name for name in OWN_NAMES}).items()))
