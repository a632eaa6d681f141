"""`ClientCheck` and `EditorCheck`: the suites for a running client."""

import os
import re
import shlex
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from typing_extensions import override

from conformance.acp.catalogue import VERSION_NAMES, VERSIONS, checkable
from conformance.acp.clients.live.drivers import ClientDriver, EditorDriver, HeadlessDriver
from conformance.acp.clients.live.endpoint import AgentEndpoint
from conformance.acp.clients.scheduler import ClientScheduler, why_not_exercised
from conformance.acp.findings import Finding
from conformance.acp.live.command import locate
from conformance.acp.log import write_log
from conformance.acp.suite import FilePath, RequirementSuite
from conformance.acp.verdicts import results_of
from conformance.core.results import CaseResult
from harness._util.json_values import as_object, as_string
from harness._util.redaction import Secrets
from harness.errors import SettingsError

TIMEOUT = 20.0
# A socket's path is short, and a client may split the agent's path as a command line.
_USABLE_TEMPORARY_FOLDER = re.compile(r"[\w/.-]{1,64}", re.ASCII)


class _ClientSuite(RequirementSuite):
    title = "ACP client conformance"

    def __init__(
        self,
        protocol: int | None,
        timeout: float,
        known_failures: FilePath | None,
        save_log: FilePath | None,
        secrets: Secrets,
    ) -> None:
        super().__init__(known_failures)
        if not 0 < timeout < float("inf"):
            raise SettingsError("The timeout must be a positive number of seconds.")
        if protocol not in (None, *VERSIONS):
            raise SettingsError(f"The protocol must be 1 or 2, not {protocol!r}.")
        self._versions = [protocol] if protocol else list(VERSIONS)
        self._timeout = timeout
        self._log_file = save_log
        self._secrets = secrets
        self._left_out: set[str] = set()

    @override
    def ids(self) -> list[str]:
        return [id for version in self._versions for id in checkable(version, "client")]

    @override
    def is_reported(self, id: str) -> bool:
        return id not in self._left_out

    @abstractmethod
    def _make_driver(self, folder: Path, endpoint: AgentEndpoint) -> ClientDriver: ...

    async def judge(self, ids: Sequence[str]) -> Mapping[str, CaseResult]:
        """Play scenarios to the client, and remove all that they made.

        Args:
            ids: The requirements of interest, which decide the scenarios that run.

        Returns:
            The result of each requirement, by id. Known failures are not marked.

        Raises:
            SettingsError: The log cannot be written.
        """
        usual = os.path.realpath(tempfile.gettempdir())
        parent = usual if _USABLE_TEMPORARY_FOLDER.fullmatch(usual) else os.path.realpath("/tmp")
        with tempfile.TemporaryDirectory(prefix="harness-", dir=parent, ignore_cleanup_errors=True) as root:
            scheduler = ClientScheduler(Path(root), self._make_driver, self._timeout, self.announce)
            try:
                await scheduler.run(ids, max(self._versions))
            finally:
                if self._log_file:
                    write_log(Path(self._log_file), scheduler.all_traffic, self._secrets)
                    self.facts["Log written"] = str(self._log_file)
        self._describe(scheduler)
        return {id: self._without_secrets(result) for id, result in self._results_of(scheduler, ids).items()}

    def _results_of(self, scheduler: ClientScheduler, ids: Sequence[str]) -> dict[str, CaseResult]:
        """A version that the client does not speak is left out, unless nothing else was asked for."""
        spoken = scheduler.traits
        has_answer = any(checkable(version, "client").keys() & ids for version in spoken)
        first = next(iter(spoken.values()))
        results: dict[str, CaseResult] = {}
        for version in VERSIONS:
            if version in spoken:
                results |= results_of(
                    scheduler.findings[version], why_not_exercised(spoken[version]), version, "client"
                )
                continue
            reason = Finding("", "not-applicable", f"The client did not speak {VERSION_NAMES[version]}.")
            if has_answer:
                self._left_out.update(checkable(version, "client"))
            elif first.prompts:
                reason = replace(reason, status="not-exercised", remedy="See --protocol and -k.", essential=True)
            else:
                reason = why_not_exercised(first)
            results |= results_of([], reason, version, "client")
        return results

    def _describe(self, scheduler: ClientScheduler) -> None:
        spoken = {version: traits for version, traits in sorted(scheduler.traits.items()) if traits.initialize_params}
        if not spoken:
            return
        self.facts["Protocol"] = " and ".join(VERSION_NAMES[version] for version in spoken)
        params = spoken[max(spoken)].initialize_params
        info = as_object(params, "info") or as_object(params, "clientInfo")
        if name := as_string(info, "name"):
            self.facts["Client"] = self._secrets.hide(f"{name} {as_string(info, 'version')}")[:200]

    def _without_secrets(self, result: CaseResult) -> CaseResult:
        hide = self._secrets.hide
        messages = [replace(message, body=hide(message.body)) for message in result.messages]
        return replace(result, detail=hide(result.detail), stderr=hide(result.stderr), messages=messages)


class ClientCheck(_ClientSuite):
    """Checks a headless ACP client against the specification, as `harness check-client` does.

    Assign one to a name that starts with `test` in a test module, and pytest makes each requirement a test. The client
    is run once for each scenario, with a temporary home and directory, but in no sandbox. Nothing starts until the
    check runs.

    Args:
        command: The client's command, as a list or as a string that is split as a shell would. `{agent}` becomes the
            path of the agent that it is to start, and `{prompt}` a prompt. With no `{prompt}`, that is its input.
        env: Variables for the client, which gets no other of yours but `PATH`. They take the same placeholders.
        protocol: The version of ACP to check, 1 or 2. By default each that the client speaks is checked.
        timeout: How many seconds the client has to answer a request. A busy machine or a slow start stretches it.
        known_failures: A TOML file of the requirements that are allowed to fail.
        save_log: Where to save the traffic, in the form that `LogCheck` reads.

    Raises:
        SettingsError: `{agent}` is nowhere, the protocol is unknown, or the timeout is not a positive number.
    """

    def __init__(
        self,
        command: str | Sequence[FilePath],
        *,
        env: Mapping[str, str] | None = None,
        protocol: int | None = None,
        timeout: float = TIMEOUT,
        known_failures: FilePath | None = None,
        save_log: FilePath | None = None,
    ) -> None:
        self._argv = shlex.split(command) if isinstance(command, str) else [str(part) for part in command]
        self._env = dict(env or {})
        super().__init__(protocol, timeout, known_failures, save_log, Secrets([self._env, self._argv]))
        if len(self._argv) == 1 and "{agent}" in self._argv[0] and " " in self._argv[0]:
            raise SettingsError("The client's command is one word. Leave out the quotes around it.")
        if not self._argv or not any("{agent}" in part for part in (*self._argv[1:], *self._env.values())):
            raise SettingsError(
                "The client must be told which agent to start: put {agent} in its command or a variable."
            )
        self.facts["Command"] = self._secrets.hide(shlex.join(self._argv))

    @override
    async def judge(self, ids: Sequence[str]) -> Mapping[str, CaseResult]:
        try:
            self._command = locate(self._argv)
        except SettingsError as error:
            missing = Finding(
                "", "not-exercised", str(error), remedy="Give its path, or put it on PATH.", essential=True
            )
            return {id: each for v in VERSIONS for id, each in results_of([], missing, v, "client").items()}
        return await super().judge(ids)

    @override
    def _make_driver(self, folder: Path, endpoint: AgentEndpoint) -> ClientDriver:
        # The client runs in another directory, and must still find its own code.
        argv = [os.path.abspath(part) if _is_relative_path(part) else part for part in self._command.argv]
        env = {"PATH": os.pathsep.join([*self._command.path, os.environ.get("PATH", os.defpath)]), "LANG": "C.UTF-8"}
        if "-m" in argv and Path(argv[0]).name.startswith("python"):
            env["PYTHONPATH"] = os.getcwd()
        return HeadlessDriver(argv, env | self._env, folder, endpoint)


class EditorCheck(_ClientSuite):
    """Checks a client that a person works, step by step. `driver` takes the person's wish to skip or to finish."""

    def __init__(
        self,
        tell: Callable[[str], None],
        *,
        protocol: int | None = None,
        timeout: float = TIMEOUT,
        known_failures: FilePath | None = None,
        save_log: FilePath | None = None,
    ) -> None:
        super().__init__(protocol, timeout, known_failures, save_log, Secrets())
        self.driver = EditorDriver(tell)

    @override
    def _make_driver(self, folder: Path, endpoint: AgentEndpoint) -> ClientDriver:
        self.driver.introduce(endpoint, folder / "project")
        return self.driver


def _is_relative_path(argument: str) -> bool:
    return argument.startswith(("./", "../")) and argument != "./" and os.path.exists(argument)
