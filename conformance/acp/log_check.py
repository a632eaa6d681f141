"""`LogCheck`: the suite for a saved log."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from typing_extensions import override

from conformance.acp.catalogue import VERSION_NAMES, VERSIONS, all_checkable
from conformance.acp.clients.in_logs import client_results, describe_sides, has_our_agent
from conformance.acp.findings import Finding
from conformance.acp.log import read_log
from conformance.acp.rules import apply_rules
from conformance.acp.suite import FilePath, RequirementSuite
from conformance.acp.traffic import Traffic
from conformance.acp.verdicts import results_of
from conformance.core.results import CaseResult


class LogCheck(RequirementSuite):
    """Checks both sides of saved ACP traffic against the specification, as `harness check --log` does.

    Assign one to a name that starts with `test` in a test module, and pytest makes each requirement a test. What the
    log does not show is skipped, as is a version of ACP that it is not of. A log that is cut short, or that has only
    the handshake, fails.

    Args:
        log: A file with one `{"dir": "client>agent" or "agent>client", "msg": ...}` on each line, or a golden
            transcript of the ACP adapter. It is read when the check runs.
        known_failures: A TOML file of the requirements that are allowed to fail.
    """

    def __init__(self, log: FilePath, *, known_failures: FilePath | None = None) -> None:
        super().__init__(known_failures)
        self._path = Path(log)
        self._left_out: set[str] = set()

    @override
    def ids(self) -> list[str]:
        return [*all_checkable("agent"), *all_checkable("client")]

    @override
    def is_reported(self, id: str) -> bool:
        return id not in self._left_out

    async def judge(self, ids: Sequence[str]) -> Mapping[str, CaseResult]:
        """Read the log, and apply the rules to it.

        Args:
            ids: The requirements of interest. It makes no difference, since all are judged.

        Returns:
            The result of each requirement, by id. Known failures are not marked.

        Raises:
            SettingsError: The file cannot be read, or is not a log.
            LimitError: The file or one of its lines is too large, or is nested too deeply.
        """
        connections = read_log(self._path)
        self.facts["Log"] = f"{self._path}, {sum(len(traffic.entries) for traffic in connections):,} messages"
        names = " and ".join(VERSION_NAMES[version] for version in _versions(connections))
        self.title = f"{names} conformance"
        self.facts["Protocol"] = names
        results = _agent_results([traffic for traffic in connections if not has_our_agent(traffic)])
        results |= client_results(connections)
        self.facts |= describe_sides(connections, results)
        self._left_out = set(self.ids()) - results.keys()
        absent = "The log has no such side or version to judge."
        return {id: CaseResult(id=id, status="not-applicable", detail=absent) for id in self._left_out} | results


def _agent_results(connections: Sequence[Traffic]) -> dict[str, CaseResult]:
    results: dict[str, CaseResult] = {}
    for version in _versions(connections):
        # A connection in a version that does not exist shows a fault of the handshake.
        own = [traffic for traffic in connections if traffic.version == version or traffic.version not in VERSIONS]
        findings = [finding for traffic in own for finding in apply_rules(traffic, saved=True)]
        results |= results_of(findings, _why_not_exercised(own), version)
    return results


def _versions(connections: Sequence[Traffic]) -> list[int]:
    """The protocol versions that the log is of. A handshake alone counts only if there is nothing else."""
    telling = [traffic for traffic in connections if _goes_past_handshake(traffic)] or connections[:1]
    return sorted({2 if traffic.version == 2 else 1 for traffic in telling})


def _goes_past_handshake(traffic: Traffic) -> bool:
    return any(entry.method not in ("initialize", "") for entry in traffic.sent_by("agent", "response"))


def _why_not_exercised(connections: Sequence[Traffic]) -> Finding:
    remedy = "Check the running agent."
    version = connections[0].version
    if type(version) is int and not any(traffic.version in VERSIONS for traffic in connections):
        detail = f"The log is of protocol version {version}, not 1 or 2."
    elif not any(map(_goes_past_handshake, connections)):
        detail = "The agent answers nothing in the log, or only the handshake."
    else:
        return Finding("", "not-exercised", "The log does not show this.", remedy=remedy)
    return Finding("", "not-exercised", detail, remedy=remedy, essential=True)
