"""Each fault of the reference client is caught under its own requirement, and under no other."""

import asyncio

import pytest

from conformance.acp.catalogue import all_checkable, id_in
from conformance.acp.clients.reference.faults import NAMES
from conformance.acp.clients.scenarios import SCENARIOS
from tests.support.check import with_status
from tests.support.check_client import judge_client, reference_client
from tests.support.marks import soak

pytestmark = pytest.mark.slow

# The first scenario shows a fault that no scenario names, and selecting its own id would run them all.
NAMED = {id_in(version, name) for version in (1, 2) for scenario in SCENARIOS for name in scenario.checks}
SHOWN_BY = {
    "client.rpc.answers:id-0": "client.extension.unknown-notification",
    "client.path.absolute:mcp": "client.capability.mcp",
    "client.extension.prefix:sign-in": "client.auth.method",
    "client.capability.served": "client.elicitation.form",
}
IN_CI = [*NAMES][::4]
WAITS = 5  # seconds, since some faults show only by a wait running out
AT_ONCE = 8
CAUGHT = "test_client_fault_is_caught_once"


def requirement_of(fault):
    return fault.partition(":")[0]


def selection_for(fault):
    version, id = 2 if fault.startswith("v2.") else 1, requirement_of(fault)
    return id_in(version, SHOWN_BY.get(fault.removeprefix("v2."), id if id in NAMED else "client.turn.end"))


@pytest.fixture(scope="module")
def outcomes(request):
    """The selected faults run side by side, because most of a run is spent listening."""
    faults = [item.callspec.params["fault"] for item in request.session.items if item.name.startswith(CAUGHT)]
    slots = asyncio.Semaphore(AT_ONCE)

    async def run(fault):
        async with slots:
            return await judge_client(reference_client(f"--fault={fault}"), selection_for(fault), timeout=WAITS)

    async def run_all():
        return dict(zip(faults, await asyncio.gather(*map(run, faults)), strict=True))

    return asyncio.run(run_all())


def test_every_requirement_on_clients_has_a_fault():
    assert set(map(requirement_of, NAMES)) == set(all_checkable("client"))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("fault", [fault if fault in IN_CI else soak(fault) for fault in NAMES])
def test_client_fault_is_caught_once(fault, outcomes):
    results, id = outcomes[fault], requirement_of(fault)
    assert list(failures := with_status(results, "fail")) == [id], failures or results[id].detail
    assert any(message.marked for message in results[id].messages)


@pytest.mark.soak
@pytest.mark.parametrize("fault", NAMES)
async def test_client_fault_is_reported_once_by_all_scenarios_together(fault):
    failures = with_status(await judge_client(reference_client(f"--fault={fault}"), timeout=WAITS), "fail")
    assert list(failures) == [requirement_of(fault)], failures
