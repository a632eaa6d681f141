"""`LogCheck`: the suite for a saved log."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from conformance.acp.findings import Finding
from conformance.acp.log import read_log
from conformance.acp.rules import apply_rules
from conformance.acp.suite import FilePath, RequirementSuite
from conformance.acp.traffic import Traffic
from conformance.acp.verdicts import results_of
from conformance.core.results import CaseResult


class LogCheck(RequirementSuite):
    """Checks saved ACP traffic against the specification, as `harness check --log` does.

    Assign one to a name that starts with `test` in a test module, and pytest makes each requirement a test. What the
    log does not show is skipped, unless the log is cut short or is not of ACP v1: that fails.

    Args:
        log: A file with one `{"dir": "client>agent" or "agent>client", "msg": ...}` on each line, or a golden
            transcript of the ACP adapter. It is read when the check runs.
        known_failures: A TOML file of the requirements that are allowed to fail.
    """

    def __init__(self, log: FilePath, *, known_failures: FilePath | None = None) -> None:
        super().__init__(known_failures)
        self._path = Path(log)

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
        findings = [finding for traffic in connections for finding in apply_rules(traffic, saved=True)]
        return results_of(findings, _why_not_exercised(connections[0]))


def _why_not_exercised(traffic: Traffic) -> Finding:
    remedy = "Check the running agent."
    if type(traffic.version) is int and traffic.version != 1:
        detail = f"The log is of protocol version {traffic.version}, not 1."
    elif not any(traffic.sent_by("agent", "response")):
        detail = "The agent answers nothing in the log."
    else:
        return Finding("", "not-exercised", "The log does not show this.", remedy=remedy)
    return Finding("", "not-exercised", detail, remedy=remedy, essential=True)
