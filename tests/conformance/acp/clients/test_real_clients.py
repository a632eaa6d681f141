"""Clients that others wrote, and our own bridge, against the table in docs/check-client.md."""

import re
import sys

import pytest

from conformance.acp.catalogue import all_checkable
from tests.support import needs
from tests.support.check import with_status
from tests.support.check_client import judge_client
from tests.support.marks import soak

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

MODULES = needs.PEERS / "node_modules"
SDK_CLIENT = [sys.executable, needs.ROOT / "tests/conformance/acp/clients/programs/sdk_client.py"]
OUR_BRIDGE = [sys.executable, "-c", "import sys, harness.adapters.acp.bridge.main as m; m.main(sys.argv[1:])"]


def bridge(*command):
    return [needs.node(), needs.PEERS / "bridge-client.mjs", "{agent}", "{prompt}", *command]


def acpx():
    return [needs.node(), MODULES / ".bin/acpx", "--approve-all", "--agent", "{agent}", "exec", "{prompt}"]


# Each client's command, and some of what it must be seen to do right.
CLIENTS = {
    "acpx": (acpx, ["client.fs.create", "client.terminal.boundary", "client.terminal.kill"]),
    "Python SDK, v1": (lambda: [*SDK_CLIENT, "1", "{agent}"], ["client.fs.range", "client.permission.option"]),
    "Python SDK, v2": (lambda: [*SDK_CLIENT, "2", "{agent}"], ["v2.client.turn.end", "v2.client.permission.option"]),
    "Upstream's ACP bridge": (
        lambda: bridge(needs.node(), MODULES / "@ai-sdk/harness-acp/dist/bridge/index.mjs"),
        ["client.permission.option", "client.turn.updates"],
    ),
    "Our ACP bridge": (
        lambda: bridge(*OUR_BRIDGE),
        ["client.permission.option", "client.cancel.permissions", "client.cancel.late-updates"],
    ),
}


def documented():
    """For each client in the page's table, the requirements that it breaks."""
    table = (needs.ROOT / "docs/check-client.md").read_text().partition("## Real clients")[2].partition("\n## ")[0]
    rows = [row.split(" | ") for row in re.findall(r"(?m)^\| (.*) \|$", table)[1:]]
    return {name: set(re.findall(r"`((?:v2\.)?client\.[\w.-]+)`", breaks)) for name, _, breaks, *_ in rows}


def test_the_table_lists_each_client_and_no_breach_by_our_bridge():
    assert set(CLIENTS) <= set(documented())
    assert documented()["Our ACP bridge"] == set()
    assert set().union(*documented().values()) <= set(all_checkable("client"))


# The SDK's models for v2 take seconds to import, once for each scenario.
@pytest.mark.parametrize("name", [soak(name) if "v2" in name else name for name in CLIENTS])
async def test_a_real_client_breaks_what_the_table_says(name):
    command, passes = CLIENTS[name]
    # Asked to step down, the client of v2 would only be started once more.
    results = await judge_client(command(), protocol=2 if name.endswith("v2") else None)
    failures = with_status(results, "fail")
    assert set(failures) == documented()[name], failures
    assert {id: results[id].detail for id in passes if results[id].status != "pass"} == {}
    assert [id for id, result in results.items() if result.verdict == "incomplete"] == []
