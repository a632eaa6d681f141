"""Running the rule cases, and finding out what kind of bridge someone else's is."""

from dataclasses import replace

from conformance.bridge.compare.invariants import malformed_frames
from conformance.bridge.drivers.environment import SuiteEnvironment
from conformance.bridge.drivers.message_log import MessageLog
from conformance.bridge.rules import host, link, process, turns  # noqa: F401 (they fill the lists of rules)
from conformance.bridge.rules.expectations import RuleBrokenError
from conformance.bridge.rules.host_under_test import HostUnderTest
from conformance.bridge.rules.registry import Rule
from conformance.bridge.rules.scripted_bridge import SCRIPTED_BRIDGES, ScriptedAcpBridge
from conformance.bridge.transcript.format import AdapterName
from conformance.core.results import CaseResult
from harness.errors import BridgeError, HarnessError


async def check_bridge_rule(
    environment: SuiteEnvironment, case_id: str, rule: Rule, adapter: AdapterName
) -> CaseResult:
    """Check a rule on the bridge under test, which is a bridge for `adapter`."""
    result = CaseResult(id=case_id, title=rule.title, status="not-applicable")
    if rule.adapter not in (None, adapter):
        return replace(result, detail=f"It can be provoked only through {rule.adapter}.")
    bridge = SCRIPTED_BRIDGES[adapter](environment)
    async with bridge.prepared():
        checked = await _check(result, rule, bridge)
        if checked.status == "pass":
            return checked
        if environment.command and not rule.applies_to_other_bridges:
            return replace(result, detail=f"Not asked of other bridges. {checked.detail}")
        return replace(checked, stderr=await bridge.stderr())


async def check_host_rule(environment: SuiteEnvironment, case_id: str, rule: Rule) -> CaseResult:
    """Check a rule on our host."""
    driver = HostUnderTest(environment)
    async with driver.serving():
        return await _check(CaseResult(id=case_id, title=rule.title, status="pass"), rule, driver)


async def _check(result: CaseResult, rule: Rule, driver: MessageLog) -> CaseResult:
    try:
        await rule.check(driver)
        if driver.subject == "bridge":
            _expect_well_formed_frames(driver)
    except RuleBrokenError as error:
        return _failed(result, driver, str(error), error.diff)
    except HarnessError as error:
        return _failed(result, driver, str(error))
    except LookupError as error:
        return _failed(result, driver, f"The {driver.subject} left something out: {error!r}")
    return replace(result, status="pass")


def _expect_well_formed_frames(driver: MessageLog) -> None:
    if breach := next(malformed_frames(driver.lines), None):
        raise RuleBrokenError(f"{breach.rule}: {breach.problem}", breach.diff)


def _failed(result: CaseResult, driver: MessageLog, detail: str, diff: str = "") -> CaseResult:
    messages = [line.as_message() for line in driver.lines]
    return replace(result, status="fail", detail=detail, diff=diff, messages=messages)


async def identify_bridge(environment: SuiteEnvironment) -> AdapterName:
    """Find out which adapter someone else's bridge is for. Raises `BridgeError` if it does not start.

    It is launched as an ACP bridge. One for Deep Agents ignores the extra flags, and says what it is (BR-08).
    """
    bridge = ScriptedAcpBridge(environment)
    async with bridge.prepared():
        try:
            await bridge.launch()
        except BridgeError as error:
            raise BridgeError(f"{error}\n{await bridge.stderr()}".strip()) from None
        async for _ in bridge.poll(seconds=2):
            if meta := await bridge.sandbox.read_text(f"{bridge.state_dir}/bridge-meta.json"):
                return "deepagents" if '"deepagents"' in meta else "acp"
    return "acp"
