"""`AgentCheck`: the suite for a running agent."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from conformance.acp.drafting import draft_profile
from conformance.acp.findings import MEND, Finding
from conformance.acp.live.environment import CheckEnvironment, open_environment
from conformance.acp.live.scheduler import NO_MODEL, NO_MODEL_REMEDY, Scheduler
from conformance.acp.live.target import Target
from conformance.acp.readiness import FEATURES, Readiness, feature_result
from conformance.acp.scenarios import LANES, lanes_for
from conformance.acp.suite import FilePath, RequirementSuite
from conformance.acp.verdicts import results_of
from conformance.core.results import CaseResult
from harness._util.json_values import as_string
from harness._util.redaction import Secrets
from harness.adapters.acp.profile import Profile
from harness.errors import HarnessError, SettingsError
from mock_sandbox.settings import EngineName

TIMEOUT = 20.0


class AgentCheck(RequirementSuite):
    """Assign one to a name that starts with `test` in a test module. The settings are those of `harness check`."""

    def __init__(
        self,
        command: str | Sequence[FilePath] = (),
        *,
        profile: FilePath | None = None,
        env: Mapping[str, str] | None = None,
        mounts: Sequence[FilePath] = (),
        engine: EngineName = "auto",
        timeout: float = TIMEOUT,
        known_failures: FilePath | None = None,
        emit_profile: FilePath | None = None,
    ) -> None:
        super().__init__(known_failures)
        if not 0 < timeout < float("inf"):
            raise SettingsError("The timeout must be a positive number of seconds.")
        argv = shlex.split(command) if isinstance(command, str) else [str(part) for part in command]
        loaded = None if profile is None else Profile.load(profile)
        self._target = Target(argv, loaded, env or {}, [Path(path) for path in mounts], engine)
        self._timeout, self._profile_file = timeout, emit_profile
        self._secrets = Secrets([env, argv, loaded and loaded.agent])
        self._subject = shlex.join(argv) or f"the profile {profile}"

    def ids(self) -> list[str]:
        return [*super().ids(), *FEATURES]

    async def judge(self, ids: Sequence[str]) -> Mapping[str, CaseResult]:
        self.facts["Command"] = self._secrets.hide(self._subject)
        try:
            self._target.host_command  # noqa: B018
        except SettingsError as error:
            remedy = "Give its path, or put it on PATH."
            missing = Finding("", "not-exercised", str(error), remedy=remedy, essential=True)
            return results_of([], missing) | _no_features(str(error), remedy)
        self.facts["Engine"] = self._target.describe_engine()
        if mounts := self._target.read_only:
            self.facts["Mounted read-only"] = ", ".join(map(str, mounts))
        self.announce(
            "starting the sandbox" if self._target.command else "preparing the agent; the first time takes longer"
        )
        async with open_environment(self._target, self._timeout) as stage:
            wants_all = self._profile_file or FEATURES.keys() & ids
            findings = await Scheduler(stage, self.announce).play(LANES if wants_all else lanes_for(ids))
            results = results_of(findings, _otherwise(stage))
            self._describe(stage)
            if wants_all:
                results |= await self._readiness(stage, {id for id in results if results[id].status == "pass"})
        return {id: self._without_secrets(result) for id, result in results.items()}

    def _describe(self, stage: CheckEnvironment) -> None:
        survey = stage.survey
        if name := as_string(survey.introduction, "agentInfo", "name"):
            agent = f"{name} {as_string(survey.introduction, 'agentInfo', 'version')}"
            self.facts["Agent"] = self._secrets.hide(agent)[:200]
        if survey.has_turn:
            request = survey.request
            self.facts["Model"] = f"{request.api} API, {len(request.tools)} tools" if request else "none was called"

    async def _readiness(self, stage: CheckEnvironment, working: set[str]) -> dict[str, CaseResult]:
        profile = draft_profile(stage, working)
        if self._profile_file:
            try:
                Path(self._profile_file).write_text(profile.to_toml(), "utf-8")
            except OSError as error:
                raise SettingsError(f"Cannot write {self._profile_file}: {error.strerror}") from None
            self.facts["Profile written"] = str(self._profile_file)
        if not stage.survey.has_turn:
            return _no_features("The agent did not complete a turn.", MEND)
        self.announce("driving the agent through the harness")
        try:
            results = await Readiness(stage, profile, working).check()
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


def _otherwise(stage: CheckEnvironment) -> Finding:
    if not stage.survey.has_turn:
        return Finding("", "not-exercised", "The agent did not complete a turn.", (), MEND, True)
    if not stage.survey.request:
        return Finding("", "not-exercised", NO_MODEL, remedy=NO_MODEL_REMEDY)
    remedy = "Save the traffic of a session in which it does, and check that with --log."
    return Finding("", "not-exercised", "The agent sent nothing to which this applies.", remedy=remedy)


def _no_features(detail: str, remedy: str) -> dict[str, CaseResult]:
    return {id: feature_result(id, "not-exercised", detail, remedy) for id in FEATURES}
