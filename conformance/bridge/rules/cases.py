"""Running the rule cases, and finding out what kind of bridge someone else's is."""

from dataclasses import replace

from conformance.bridge.compare.invariants import malformed_frames
from conformance.bridge.drivers.environment import SuiteEnvironment
from conformance.bridge.drivers.message_log import MessageLog
from conformance.bridge.rules import link, process, turns  # noqa: F401 (they fill the list of rules)
from conformance.bridge.rules.host import ScriptedHost
from conformance.bridge.rules.registry import Rule
from conformance.bridge.rules.scripted_bridge import SCRIPTED_BRIDGES, ScriptedAcpBridge, Unmet
from conformance.bridge.transcript.format import AdapterName
from conformance.core.results import CaseResult
from harness.errors import BridgeError, HarnessError


async def check_bridge_rule(
    environment: SuiteEnvironment, case_id: str, rule: Rule, adapter: AdapterName
) -> CaseResult:
    result = CaseResult(id=case_id, title=rule.title, status="not-applicable")
    if rule.adapter not in (None, adapter):
        return replace(result, detail=f"It can be provoked only through {rule.adapter}.")
    bridge = SCRIPTED_BRIDGES[adapter](environment)
    async with bridge.prepared():
        checked = await _check(result, rule, bridge)
        if checked.status == "pass":
            return checked
        if environment.command and not rule.binds_everyone:
            return replace(result, detail=f"Not asked of other bridges. {checked.detail}")
        return replace(checked, stderr=await bridge.stderr())


async def check_host_rule(environment: SuiteEnvironment, case_id: str, rule: Rule) -> CaseResult:
    bridge = ScriptedHost(environment)
    async with bridge.serving() as bridge.link:
        return await _check(CaseResult(id=case_id, title=rule.title, status="pass"), rule, bridge)


async def _check(result: CaseResult, rule: Rule, bridge: MessageLog) -> CaseResult:
    try:
        await rule.check(bridge)
        for breach in malformed_frames(bridge.lines) if bridge.subject == "bridge" else ():
            raise Unmet(f"{breach.rule}: {breach.problem}", breach.diff)
    except (HarnessError, LookupError) as error:
        detail = (
            str(error) if isinstance(error, HarnessError) else f"The {bridge.subject} left something out: {error!r}"
        )
        messages = [line.as_message() for line in bridge.lines]
        return replace(result, status="fail", detail=detail, diff=getattr(error, "diff", ""), messages=messages)
    return replace(result, status="pass")


async def identify_bridge(environment: SuiteEnvironment) -> AdapterName:
    """Launch the bridge as for ACP. One for Deep Agents ignores the extra flags, and says what it is (BR-08)."""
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
