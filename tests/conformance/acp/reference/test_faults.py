"""Each fault of the reference agent is caught under its own requirement, and under no other."""

import asyncio

import pytest

from conformance.acp.catalogue import all_checkable, checkable, id_in
from conformance.acp.reference.fault_names import v2_faults
from conformance.acp.reference.faults import NAMES
from tests.support.check import faulty, judge, with_status
from tests.support.marks import soak

pytestmark = pytest.mark.slow

# No scenario names these requirements, so selecting them would run all. These are enough to show the fault.
FIRST_TURN = ["transport.stdout", "transport.utf8", "rpc.envelope", "rpc.response-id", "rpc.request-id"]
FIRST_TURN += ["schema.custom-fields", "extension.prefix", "extension.trace-keys", "capability.updates"]
SHOWN_BY = dict.fromkeys([*FIRST_TURN, "rpc.answers:exit", "rpc.answers:flood", "turn.text"], "prompt.text") | {
    "schema.valid": "tool.output",
    "schema.valid:stop-reason": "cancel.stops-model",
    "rpc.answers": "rpc.unknown-method",
    "cancel.stop-reason": "cancel.stops-model",
    "cancel.late-update": "cancel.stops-model",
}
SHOWN_BY |= {f"v2.{fault}": id_in(2, id) for fault, id in SHOWN_BY.items()}
SHOWN_BY |= dict.fromkeys(["v2.command.names", "v2.state.background"], "v2.prompt.text") | {
    "v2.extension.values": "v2.tool.output",
    "v2.prompt.inserted": "v2.prompt.key-invalid",
}
FAULTS = [*NAMES, *v2_faults()]
IN_CI = FAULTS[::4]
WAITS = 3  # seconds, since some faults show only by a wait running out
AT_ONCE = 6
CAUGHT = "test_fault_is_caught_once"


def requirement_of(fault):
    return fault.partition(":")[0]


@pytest.fixture(scope="module")
def outcomes(request):
    """The selected faults run side by side, because most of a run is spent listening."""
    faults = [item.callspec.params["fault"] for item in request.session.items if item.name.startswith(CAUGHT)]
    slots = asyncio.Semaphore(AT_ONCE)

    async def run(fault):
        id = requirement_of(fault)
        async with slots:
            return await judge(faulty(fault), SHOWN_BY.get(fault) or SHOWN_BY.get(id, id), timeout=WAITS)

    async def run_all():
        return dict(zip(faults, await asyncio.gather(*map(run, faults)), strict=True))

    return asyncio.run(run_all())


def test_every_requirement_has_a_fault():
    assert set(map(requirement_of, FAULTS)) == set(all_checkable())


@pytest.mark.timeout(900)
@pytest.mark.parametrize("fault", [fault if fault in IN_CI else soak(fault) for fault in FAULTS])
def test_fault_is_caught_once(fault, outcomes):
    results, id = outcomes[fault], requirement_of(fault)
    assert list(failures := with_status(results, "fail")) == [id], failures or results[id].detail
    assert any(message.marked for message in results[id].messages)
    assert results[id].verdict == ("pass" if all_checkable()[id].level == "should" else "fail")


@pytest.mark.soak
@pytest.mark.parametrize("fault", FAULTS)
async def test_fault_is_reported_once_by_all_scenarios_together(fault):
    ids = checkable(all_checkable()[requirement_of(fault)].version)
    failures = with_status(await judge(faulty(fault), *ids, timeout=WAITS), "fail")
    assert list(failures) == [requirement_of(fault)], failures
