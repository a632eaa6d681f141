"""`AgentCheck`: the suite for a running agent."""

import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

from typing_extensions import override

from conformance.acp.catalogue import VERSION_NAMES, VERSIONS, checkable, id_in
from conformance.acp.drafting import draft_profile
from conformance.acp.failed_start import explain_failed_start
from conformance.acp.findings import FIX_FIRST, NO_MODEL, NO_MODEL_REMEDY, Finding
from conformance.acp.live.dialects import DIALECTS
from conformance.acp.live.environment import AgentTraits, CheckEnvironment, open_environment
from conformance.acp.live.scheduler import Scheduler
from conformance.acp.live.target import Target
from conformance.acp.log import write_log
from conformance.acp.readiness import FEATURES, Readiness, feature_result
from conformance.acp.scenarios import groups_for
from conformance.acp.suite import FilePath, RequirementSuite
from conformance.acp.verdicts import results_of
from conformance.acp.versions import CheckedVersions
from conformance.core.results import CaseResult
from harness._util.json_values import as_object, as_string
from harness._util.redaction import Secrets
from harness.adapters.acp.profile import Profile
from harness.errors import HarnessError, SettingsError
from mock_sandbox.settings import EngineName

TIMEOUT = 20.0
_OTHER_VERSION = "Check a version that it speaks: see --protocol and -k."


class AgentCheck(RequirementSuite):
    """Checks a running ACP agent against the specification, offline, as `harness check` does.

    Assign one to a name that starts with `test` in a test module, and pytest makes each requirement a test. The agent
    runs in a sandbox, and its model is scripted. Nothing starts until the check runs.

    Args:
        command: The agent's command, as a list or as a string that is split as a shell would.
        profile: A profile's name or file. Without a command, it installs and starts the agent. With one, only its
            settings are used.
        protocol: The version of ACP to check, 1 or 2. By default each that the agent speaks is checked.
        env: Variables for the agent. In a value, `{url}` is the scripted model's URL and `{key}` a dummy key.
        mounts: More paths of this machine to show the agent, read-only.
        model_hosts: More hosts to route to the scripted model, besides those of Anthropic, OpenAI and Gemini.
        engine: The sandbox engine. For a command, `auto` is `bubblewrap`, or `process` where that does not work.
        timeout: How many seconds the agent has to answer a request. A busy machine or a slow start stretches it.
        known_failures: A TOML file of the requirements that are allowed to fail.
        emit_profile: Where to write a starting profile for the agent.
        save_log: Where to write the traffic, for `LogCheck`.

    Raises:
        SettingsError: There is neither a command nor a profile, the profile cannot be used, a mount does not exist, a
            model host is no host's name, the protocol is unknown, or the timeout is not a positive number.
    """

    def __init__(
        self,
        command: str | Sequence[FilePath] = (),
        *,
        profile: FilePath | None = None,
        protocol: int | None = None,
        env: Mapping[str, str] | None = None,
        mounts: Sequence[FilePath] = (),
        model_hosts: Sequence[str] = (),
        engine: EngineName = "auto",
        timeout: float = TIMEOUT,
        known_failures: FilePath | None = None,
        emit_profile: FilePath | None = None,
        save_log: FilePath | None = None,
    ) -> None:
        super().__init__(known_failures)
        if not 0 < timeout < float("inf"):
            raise SettingsError("The timeout must be a positive number of seconds.")
        if protocol not in (None, *VERSIONS):
            raise SettingsError(f"The protocol must be 1 or 2, and not {protocol!r}.")
        self._versions = [protocol] if protocol else list(VERSIONS)
        self._left_out: set[str] = set()
        self.title = "ACP conformance"  # until the versions are known
        argv = shlex.split(command) if isinstance(command, str) else [str(part) for part in command]
        loaded = None if profile is None else Profile.load(profile)
        self._target = Target(argv, loaded, env or {}, [Path(path) for path in mounts], engine, model_hosts)
        self._timeout = timeout
        self._profile_file = emit_profile
        self._log_file = save_log
        self._secrets = Secrets([env, argv, loaded.agent if loaded else None])
        self._subject = shlex.join(argv) or f"the profile {profile}"

    @override
    def ids(self) -> list[str]:
        return [*chain.from_iterable(map(checkable, self._versions)), *FEATURES]

    @override
    def is_reported(self, id: str) -> bool:
        return id not in self._left_out

    async def judge(self, ids: Sequence[str]) -> Mapping[str, CaseResult]:
        """Start the agent, run scenarios against it, and remove its sandbox.

        Args:
            ids: The requirements and `harness.*` features of interest, which decide the scenarios that run.

        Returns:
            By id, the result of each requirement in the versions that `ids` touch, and of each feature if one was asked
            for. Known failures are not marked. If the command is not found, all are `not-exercised`.

        Raises:
            HarnessError: The sandbox cannot be started, the agent cannot be installed, or the profile cannot be
                written.
        """
        self.facts["Command"] = self._secrets.hide(self._subject)
        wants_features = bool(self._profile_file or FEATURES.keys() & ids)
        wanted = {*ids, *checkable(1)} if wants_features else set(ids)
        selected = [version for version in self._versions if checkable(version).keys() & wanted] or self._versions[:1]
        try:
            command = self._target.host_command
        except SettingsError as error:
            remedy = "Give its path, or put it on PATH."
            missing = Finding("", "not-exercised", str(error), remedy=remedy, essential=True)
            return self._results_without_agent(selected, missing) | _no_features(str(error), remedy)
        self.facts["Engine"] = self._target.describe_engine()
        if mounts := self._target.read_only:
            self.facts["Mounted read-only"] = ", ".join(map(str, mounts))
        self.announce("starting the sandbox" if command else "preparing the agent; the first time takes longer")
        async with open_environment(self._target, self._timeout) as environment, self._saving_log(environment):
            wanted.update(id_in(version, "initialize.answer") for version in selected)
            groups = [group for group in groups_for(wanted) if group.version in selected]
            findings = await Scheduler(environment, self.announce).run(groups)
            versions = CheckedVersions(selected, environment.traits)
            results = await self._results_by_version(environment, versions, findings, ids)
            self._describe(environment, versions)
            if wants_features:
                results |= await self._features(environment, versions, results)
        return {id: self._without_secrets(result) for id, result in results.items()}

    def _results_without_agent(self, versions: Sequence[int], reason: Finding) -> dict[str, CaseResult]:
        results = results_of([], reason, versions[0])
        for version in versions[1:]:
            results |= self._leave_out(version, reason)
        return results

    def _leave_out(self, version: int, reason: Finding) -> dict[str, CaseResult]:
        """Keep a version out of the reports. Pytest, which has listed its cases by now, shows `reason` for each."""
        self._left_out.update(checkable(version))
        return results_of([], reason, version)

    async def _results_by_version(
        self,
        environment: CheckEnvironment,
        versions: CheckedVersions,
        findings: Mapping[int, list[Finding]],
        ids: Sequence[str],
    ) -> dict[str, CaseResult]:
        results: dict[str, CaseResult] = {}
        for version in versions.selected:
            traits = environment.traits[version]
            reason = versions.why_not(version)
            if reason and version not in versions.reported:
                results |= self._leave_out(version, reason)
            elif reason:  # nothing that was selected could be checked
                stop = replace(reason, status="not-exercised", remedy=_OTHER_VERSION, essential=True)
                results |= results_of([], stop, version)
            else:
                found = results_of(findings[version] + versions.breaches(version), _why_not_exercised(traits), version)
                results |= (
                    found if traits.model_request else await explain_failed_start(found, ids, environment.sandbox)
                )
        return results

    @asynccontextmanager
    async def _saving_log(self, environment: CheckEnvironment) -> AsyncIterator[None]:
        """The log is also written after an interrupt, when it shows where the agent was stuck."""
        try:
            yield
        finally:
            if self._log_file:
                write_log(Path(self._log_file), environment.all_traffic, self._secrets)
                self.facts["Log written"] = str(self._log_file)

    def _describe(self, environment: CheckEnvironment, versions: CheckedVersions) -> None:
        self.title = f"{' and '.join(VERSION_NAMES[version] for version in versions.reported)} conformance"
        self.facts["Protocol"] = self._secrets.hide(versions.describe())
        version = versions.reported[0]
        traits = environment.traits[version]
        info = as_object(traits.initialize_result, DIALECTS[version].info_key)
        if name := as_string(info, "name"):
            self.facts["Agent"] = self._secrets.hide(f"{name} {as_string(info, 'version')}")[:200]
        if traits.completes_turns:
            request = traits.model_request
            self.facts["Model"] = f"{request.api} API, {len(request.tools)} tools" if request else "none was called"

    async def _features(
        self, environment: CheckEnvironment, versions: CheckedVersions, results: Mapping[str, CaseResult]
    ) -> dict[str, CaseResult]:
        if 1 in versions.selected and not versions.refusal(1):
            return await self._readiness(environment, {id for id in results if results[id].status == "pass"})
        which = "the agent does not speak" if 1 in versions.selected else "was not checked"
        detail = f"The harness drives agents over ACP v1, which {which}."
        self.facts["Harness features"] = f"none. {detail}"
        if self._profile_file:
            self.facts["Profile written"] = f"none. {detail}"
        return {id: feature_result(id, "not-applicable", detail) for id in FEATURES}

    async def _readiness(self, environment: CheckEnvironment, passed_ids: set[str]) -> dict[str, CaseResult]:
        profile = draft_profile(self._target, environment.traits[1], passed_ids)
        if self._profile_file:
            try:
                Path(self._profile_file).write_text(profile.to_toml(), "utf-8")
            except OSError as error:
                raise SettingsError(f"Cannot write {self._profile_file}: {error.strerror}") from None
            self.facts["Profile written"] = str(self._profile_file)
        if not environment.traits[1].completes_turns:
            return _no_features("The agent did not complete a turn.", FIX_FIRST)
        self.announce("driving the agent through the harness")
        try:
            results = await Readiness(environment, profile, passed_ids).check()
        except HarnessError as error:
            return _no_features(f"The harness could not start: {error}", "Run `harness doctor`.")
        for label, status in (("Harness features that work", "pass"), ("And that do not", "not-applicable")):
            if names := [id.partition(".")[2] for id, result in results.items() if result.status == status]:
                self.facts[label] = ", ".join(names)
        return results

    def _without_secrets(self, result: CaseResult) -> CaseResult:
        """An agent may print a secret that it was given."""
        hide = self._secrets.hide
        messages = [replace(message, body=hide(message.body)) for message in result.messages]
        return replace(result, detail=hide(result.detail), stderr=hide(result.stderr), messages=messages)


def _why_not_exercised(traits: AgentTraits) -> Finding:
    if not traits.completes_turns:
        return Finding("", "not-exercised", "The agent did not complete a turn.", remedy=FIX_FIRST, essential=True)
    if not traits.model_request:
        return Finding("", "not-exercised", NO_MODEL, remedy=NO_MODEL_REMEDY)
    remedy = "Save the traffic of a session in which it does, and check that with --log."
    return Finding("", "not-exercised", "The agent sent nothing to which this applies.", remedy=remedy)


def _no_features(detail: str, remedy: str) -> dict[str, CaseResult]:
    return {id: feature_result(id, "not-exercised", detail, remedy) for id in FEATURES}
