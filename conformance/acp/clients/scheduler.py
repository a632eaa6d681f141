"""Runs the scenarios: side by side for a client with a command, and one after another for a person."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from itertools import chain, count
from pathlib import Path

from typing_extensions import override

from conformance.acp.catalogue import checkable
from conformance.acp.clients.live.context import ClientContext, ClientTraits
from conformance.acp.clients.live.drivers import ClientDriver
from conformance.acp.clients.live.endpoint import AgentEndpoint
from conformance.acp.clients.rules import apply_client_rules
from conformance.acp.clients.scenarios import FIRST, groups_for
from conformance.acp.findings import FIX_FIRST, Finding
from conformance.acp.live.base_scheduler import BaseScheduler
from conformance.acp.live.scenario import Prerequisite, Scenario
from conformance.acp.live.timeouts import Timeouts
from conformance.acp.traffic import Traffic
from conformance.core.results import ProgressStep

DriverMaker = Callable[[Path, AgentEndpoint], ClientDriver]


class ClientScheduler(BaseScheduler[ClientContext]):
    """Checks a client in the newest version that it asks for, and then in version 1 if it steps down to that."""

    def __init__(
        self, root: Path, make_driver: DriverMaker, timeout: float, announce: Callable[[str, ProgressStep], None]
    ) -> None:
        super().__init__(announce)
        self.traits: dict[int, ClientTraits] = {}
        """For each version that was checked."""
        self.findings: dict[int, list[Finding]] = {}
        self._root = root
        self._make_driver = make_driver
        self._timeouts = Timeouts(timeout)
        self._start_slots = asyncio.Semaphore(os.cpu_count() or 1)
        self._numbers = count(1)
        self._contexts: list[ClientContext] = []

    @property
    def all_traffic(self) -> list[Traffic]:
        """That of every connection so far."""
        return [traffic for context in self._contexts for traffic in context.all_traffic]

    async def run(self, ids: Collection[str], highest_version: int) -> None:
        """Run the scenarios that these requirements need."""
        traits = ClientTraits(highest_version)
        self._keep(traits, await self._run_version(traits, ids))
        if traits.version == 1 or self._contexts[0].driver.has_person or not checkable(1, "client").keys() & ids:
            return
        # One that goes on whatever the answer would only break the rules of a version that it does not speak.
        if any(each.id == "client.initialize.unsupported" and each.status == "fail" for each in self.findings[2]):
            return
        older = ClientTraits(1)
        findings = await self._run_version(older, ids)
        if older.prompts:
            self._keep(older, findings)

    def _keep(self, traits: ClientTraits, findings: list[Finding]) -> None:
        self.traits[traits.version] = traits
        self.findings[traits.version] = findings

    async def _run_version(self, traits: ClientTraits, ids: Collection[str]) -> list[Finding]:
        earlier = len(self._contexts)
        self._planned = max(self._planned, self._ended) + 1
        async with asyncio.TaskGroup() as running, self._new_context(traits) as context:
            await self._run_scenario(context, FIRST)
            groups = groups_for(ids, traits.version)
            self._planned += sum(map(len, groups))
            if context.driver.has_person:
                for scenario in chain.from_iterable(groups):
                    await self._run_scenario(context, scenario)
            else:
                for group in groups:
                    running.create_task(self._run_group(traits, group))
            await context.finish()
        findings = []
        for context in self._contexts[earlier:]:
            findings += apply_client_rules(context.all_traffic, traits.version) + context.findings
        return findings

    async def _run_group(self, traits: ClientTraits, group: Sequence[Scenario[ClientContext]]) -> None:
        async with self._new_context(traits) as context:
            for scenario in group:
                await self._run_scenario(context, scenario)
            await context.finish()

    @asynccontextmanager
    async def _new_context(self, traits: ClientTraits) -> AsyncIterator[ClientContext]:
        folder = self._root / str(next(self._numbers))
        (folder / "project").mkdir(parents=True)
        endpoint = AgentEndpoint(folder)
        await endpoint.open()
        try:
            driver = self._make_driver(folder, endpoint)
            self._contexts.append(ClientContext(folder, endpoint, driver, traits, self._timeouts, self._start_slots))
            try:
                yield self._contexts[-1]
            finally:
                await driver.stop()
        finally:
            endpoint.close()

    @override
    def _why_not_run(self, context: ClientContext, needed: Prerequisite) -> Finding | None:
        if needed != "nothing" and not context.traits.prompts:
            return why_not_exercised(context.traits)
        if needed == "turn" and not context.traits.stays:
            return Finding(
                "", "not-exercised", "The client did not stay for a whole turn.", remedy=FIX_FIRST, essential=True
            )
        return None


def why_not_exercised(traits: ClientTraits) -> Finding:
    """The finding for a requirement of which no rule or scenario has said anything."""
    if not traits.prompts:
        return traits.failed_start or Finding("", "not-exercised", "The client sent no prompt.", essential=True)
    return Finding("", "not-exercised", "The client did nothing to which this applies.")
