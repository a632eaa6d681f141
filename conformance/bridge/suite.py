"""The suite behind `harness conformance`: golden transcripts from both ends, and the protocol's rules."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from typing_extensions import override

from conformance.bridge.defaults import DEADLINE_SECONDS
from conformance.bridge.drivers.environment import SuiteEnvironment, cancel_all
from conformance.bridge.replay.cases import check_bridge, check_host
from conformance.bridge.rules.cases import check_bridge_rule, check_host_rule, identify_bridge
from conformance.bridge.rules.registry import BRIDGE_RULES, HOST_RULES, Rule
from conformance.bridge.transcript.files import BUNDLED, find_transcripts, read_transcript
from conformance.bridge.transcript.format import AdapterName, Transcript
from conformance.core.results import CaseResult
from conformance.core.suite import Case, Suite
from mock_sandbox.settings import EngineName


class ConformanceSuite(Suite):
    """The cases of `harness conformance`: each transcript from both ends, and the bridge protocol's rules.

    Assign one to a name that starts with `test` in a test module, and pytest collects its cases. A transcript that
    cannot be read is an error of that collection.

    Args:
        transcripts: Files, or folders of `.ndjson` files, to replay in place of the bundled transcripts and the rules.
        bridge: A shell command that starts a bridge to test in place of ours. Our host is then not tested.
        engine: The sandbox engine. By default it is `process` for the bundled transcripts and `auto` for any other,
            because a transcript can run commands.
        deadline: How many seconds a party may stay silent before its case fails.
    """

    title = "Bridge conformance"

    def __init__(
        self,
        *,
        transcripts: Iterable[str | os.PathLike[str]] = (),
        bridge: str | None = None,
        engine: EngineName | None = None,
        deadline: float = DEADLINE_SECONDS,
    ) -> None:
        super().__init__()
        self.concurrency = min(8, 2 * (os.cpu_count() or 1))
        self._given = [Path(path) for path in transcripts]
        self._engine = engine
        self._environment = SuiteEnvironment(engine=engine or "auto", command=bridge, deadline=deadline)
        self._needs: dict[str, AdapterName] = {}
        self._kind: asyncio.Task[AdapterName] | None = None

    @override
    def cases(self) -> Sequence[Case]:
        roots = self._given or [BUNDLED]
        paths = [found for root in roots for found in find_transcripts(root)]
        transcripts = [read_transcript(path) for path in paths]
        # A transcript can run commands, so only those that we ship are trusted with an engine that isolates nothing.
        if not self._engine and all(path.resolve().is_relative_to(BUNDLED.resolve()) for path in paths):
            self._environment.use_engine("process")
        adapters = Counter(transcript.adapter for transcript in transcripts)
        self.facts["transcripts"] = f"{len(paths)} ({', '.join(f'{n} {name}' for name, n in adapters.items())})"
        self.facts["bridge"] = self._environment.command or "ours, installed from its recipe"
        self._needs.clear()
        names = _distinct(f"{one.adapter}/{path.stem}" for one, path in zip(transcripts, paths, strict=True))
        cases = [case for name, one in zip(names, transcripts, strict=True) for case in self._ends_of(name, one)]
        if not self._given:
            cases += (self._case_of(name, rule) for name, rule in _named("rules/bridge", BRIDGE_RULES))
        if not self._given and not self._environment.command:
            for name, rule in _named("rules/host", HOST_RULES):
                cases.append(Case(name, partial(check_host_rule, self._environment, name, rule), "rules, host"))
        # Deep Agents takes seconds to load, so its bridge comes last.
        return sorted(cases, key=lambda case: case.id.startswith("deepagents"))

    @override
    @asynccontextmanager
    async def running(self, selected: Sequence[Case]) -> AsyncIterator[None]:
        environment = self._environment
        ours = set() if environment.command else {self._needs[case.id] for case in selected if case.id in self._needs}
        if ours:
            ours.add("acp")  # it is small, and this leaves two templates to build, not three
        self.announce("Starting a sandbox; the first run also installs the bridges")
        async with environment.opened(ours, self.concurrency):
            self.facts["engine"] = environment.engine + (
                " (isolates nothing)" if environment.engine == "process" else ""
            )
            self._kind = asyncio.create_task(identify_bridge(environment)) if environment.command else None
            try:
                yield
            finally:
                await cancel_all([self._kind] if self._kind else [])

    def _ends_of(self, name: str, transcript: Transcript) -> Iterator[Case]:
        adapter = transcript.adapter
        self._needs[f"{name}/bridge"] = adapter
        check = partial(check_bridge, self._environment, f"{name}/bridge", transcript)
        yield Case(
            f"{name}/bridge", partial(self._if_fitting, f"{name}/bridge", adapter, check), f"{adapter}, bridge end"
        )
        if not self._environment.command:
            yield Case(
                f"{name}/host",
                partial(check_host, self._environment, f"{name}/host", transcript),
                f"{adapter}, host end",
            )

    def _case_of(self, name: str, rule: Rule) -> Case:
        async def run() -> CaseResult:
            return await check_bridge_rule(self._environment, name, rule, await self._bridge_kind("acp"))

        self._needs[name] = "acp"
        return Case(name, run, "rules, bridge")

    async def _if_fitting(
        self, name: str, adapter: AdapterName, check: Callable[[], Awaitable[CaseResult]]
    ) -> CaseResult:
        kind = await self._bridge_kind(adapter)
        if kind == adapter:
            return await check()
        detail = f"This is a transcript of {adapter}, and the bridge is for {kind}."
        return CaseResult(id=name, status="not-exercised" if self._given else "not-applicable", detail=detail)

    async def _bridge_kind(self, ours: AdapterName) -> AdapterName:
        """A bridge that cannot start fails every case at once, with the one error."""
        return await asyncio.shield(self._kind) if self._kind else ours


def _named(prefix: str, rules: list[Rule]) -> Iterator[tuple[str, Rule]]:
    ordered = sorted(rules, key=lambda rule: rule.ids)
    return zip(_distinct(f"{prefix}/{'+'.join(rule.ids)}" for rule in ordered), ordered, strict=True)


def _distinct(names: Iterable[str]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}.{seen[name]}"
