"""Runs `harness check` and its suites for tests."""

import json
import sys

from conformance.acp.agent_check import AgentCheck
from conformance.acp.catalogue import checkable
from tests.support.needs import ROOT
from tests.support.programs import harness_command

REFERENCE = [sys.executable, "-m", "conformance.acp.reference"]
AGENTS = ROOT / "tests" / "conformance" / "acp" / "agents"


def faulty(*faults):
    return [*REFERENCE, *(f"--fault={fault}" for fault in faults)]


async def judge(command, *ids, engine="process", **settings):
    """Every requirement's result, after the scenarios for `ids`, or else after all."""
    return await AgentCheck(command, engine=engine, **settings).judge(ids or list(checkable()))


def with_status(results, status):
    return {id: result.detail for id, result in results.items() if result.status == status}


async def check_command(tmp_path, *arguments):
    """The finished command, and its JSON report with the results by id."""
    done = await harness_command("check", "--json", str(tmp_path / "report.json"), *map(str, arguments))
    report = json.loads((tmp_path / "report.json").read_text())
    return done, report | {"results": {result["id"]: result for result in report["results"]}}
