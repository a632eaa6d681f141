"""Running the rule cases, and finding out what kind of bridge someone else's is."""

from dataclasses import replace

from conformance.bridge.compare.invariants import malformed_frames
from conformance.bridge.drivers.message_log import MessageLog
from conformance.bridge.drivers.sandbox import SuiteSandbox
from conformance.bridge.rules import link, process, turns  # noqa: F401 (they fill the list of rules)
from conformance.bridge.rules.host import HostDrill
from conformance.bridge.rules.registry import Rule
from conformance.bridge.rules.scripted_peer import DRILLS, AcpDrill, Unmet
from conformance.bridge.transcript.format import AdapterName
from conformance.core.results import CaseResult
from harness.errors import BridgeError, HarnessError


async def check_bridge_rule(stage: SuiteSandbox, case_id: str, rule: Rule, adapter: AdapterName) -> CaseResult:
    result = CaseResult(id=case_id, title=rule.title, status="not-applicable")
    if rule.adapter not in (None, adapter):
        return replace(result, detail=f"It can be provoked only through {rule.adapter}.")
    drill = DRILLS[adapter](stage)
    async with drill.prepared():
        checked = await _check(result, rule, drill)
        if checked.status == "pass":
            return checked
        if stage.command and not rule.binds_everyone:
            return replace(result, detail=f"Not asked of other bridges. {checked.detail}")
        return replace(checked, stderr=await drill.stderr())


async def check_host_rule(stage: SuiteSandbox, case_id: str, rule: Rule) -> CaseResult:
    drill = HostDrill(stage)
    async with drill.serving() as drill.link:
        return await _check(CaseResult(id=case_id, title=rule.title, status="pass"), rule, drill)


async def _check(result: CaseResult, rule: Rule, drill: MessageLog) -> CaseResult:
    try:
        await rule.check(drill)
        for breach in malformed_frames(drill.lines) if drill.subject == "bridge" else ():
            raise Unmet(f"{breach.rule}: {breach.problem}", breach.diff)
    except (HarnessError, LookupError) as error:
        detail = str(error) if isinstance(error, HarnessError) else f"The {drill.subject} left something out: {error!r}"
        messages = [line.as_message() for line in drill.lines]
        return replace(result, status="fail", detail=detail, diff=getattr(error, "diff", ""), messages=messages)
    return replace(result, status="pass")


async def identify(stage: SuiteSandbox) -> AdapterName:
    """Launch the bridge as for ACP. One for Deep Agents ignores the extra flags, and says what it is (BR-08)."""
    drill = AcpDrill(stage)
    async with drill.prepared():
        try:
            await drill.launch()
        except BridgeError as error:
            raise BridgeError(f"{error}\n{await drill.stderr()}".strip()) from None
        async for _ in drill.looks(seconds=2):
            if meta := await drill.sandbox.read_text(f"{drill.state_dir}/bridge-meta.json"):
                return "deepagents" if '"deepagents"' in meta else "acp"
    return "acp"
