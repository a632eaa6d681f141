"""Runs cells of the matrix. HARNESS_FAULT_SEED varies them, and HARNESS_FAULT_CELLS is a pattern that picks some."""

import asyncio
import os
import re
from collections import Counter

import pytest

from harness import prepare_harness_sandbox_template
from harness.adapters import DeepAgents
from mock_sandbox import LocalSandbox, engine_problem
from tests.support.acp import scripted_acp
from tests.support.needs import ROOT, require
from tests.system.faults import oracle
from tests.system.faults.environment import CellEnvironment, can_mount
from tests.system.faults.matrix import CELLS, MATRIX, PROMISES, sample, seed

pytestmark = pytest.mark.slow

CELL_SECONDS = 180
STAGGER_SECONDS = 0.7
AT_ONCE = 24


async def run_cell(cell, folder, hosts, standby):
    async with CellEnvironment(cell, folder, hosts, standby) as environment:
        try:
            async with asyncio.timeout(CELL_SECONDS):
                await environment.run()
            return oracle.judge(cell, environment.journal, environment.complaints(), await environment.leftovers())
        except Exception as error:
            began = environment.journal[0]["at"] if environment.journal else 0
            story = [
                f"  {entry['at'] - began:5.1f} {entry['kind']} {entry.get('name', '')} {entry.get('message', '')}"
                for entry in environment.journal
                if entry["kind"] not in ("part", "call", "saved")
            ]
            raise AssertionError("\n".join([f"{cell}: {error!r}", *story, environment.complaints()])) from error


async def run_cells(cells, tmp_path, hosts, standby):
    """Cells mostly wait, so they run side by side, the slowest first."""
    if pattern := os.environ.get("HARNESS_FAULT_CELLS"):
        cells = [cell for cell in CELLS if re.search(pattern, str(cell))]
    missing = {engine: problem for engine in {cell.engine for cell in cells} if (problem := engine_problem(engine))}
    if not can_mount(tmp_path):
        missing["disk"] = "filling a disk needs the right to mount a tmpfs"
    cells = [cell for cell in cells if not missing.keys() & {cell.engine, cell.part}]
    for adapter, engine in {(cell.adapter, cell.engine) for cell in cells} - {("deepagents", "process")}:
        harness = scripted_acp() if adapter == "acp" else DeepAgents()
        await prepare_harness_sandbox_template(harness=harness, sandbox_provider=LocalSandbox(engine=engine))
    slots, starting = asyncio.Semaphore(AT_ONCE), asyncio.Lock()

    async def in_turn(cell):
        async with slots:
            async with starting:
                await asyncio.sleep(STAGGER_SECONDS)
            return await run_cell(cell, tmp_path / "-".join(cell), hosts, standby)

    cells = sorted(cells, key=lambda cell: (cell.fault != "freeze", -cell.promise.seconds))
    outcomes = await asyncio.gather(*map(in_turn, cells), return_exceptions=True)
    failures = [str(outcome) for outcome in outcomes if not isinstance(outcome, str)]
    print(f"{len(cells)} cells:", dict(Counter(outcome for outcome in outcomes if isinstance(outcome, str))))
    if failures:
        pytest.fail(f"{len(failures)} of {len(cells)} cells, seed {seed()}:\n\n" + "\n\n".join(failures), pytrace=False)
    require(not missing, f"some cells were left out: {missing}")


@pytest.mark.timeout(600)
async def test_a_seeded_cell_of_each_fault(tmp_path, hosts, standby):
    await run_cells(sample(), tmp_path, hosts, standby)


@pytest.mark.soak
async def test_every_cell(tmp_path, hosts, standby):
    await run_cells(CELLS, tmp_path, hosts, standby)


def test_the_docs_give_each_deadline_and_each_reason_for_a_missing_cell():
    page = (ROOT / "docs/reliability.md").read_text()
    rows = {tuple(row[:2]): row[2:] for row in (line.lower().strip("| ").split(" | ") for line in page.splitlines())}
    for key, promise in PROMISES.items():
        outcome, deadline = rows[key][:2]
        assert deadline.startswith(f"{promise.seconds} s"), key
        assert all(f"`{error.lower()}`" in outcome for error in promise.errors), key
    assert all(cell.impossible in page for cell in MATRIX if cell.impossible)
