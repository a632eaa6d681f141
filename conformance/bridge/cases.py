"""Running the rule cases, and finding out what kind of bridge someone else's is."""

from dataclasses import replace

from conformance.bridge.drill import DRILLS, AcpDrill, Unmet
from conformance.bridge.rules import link, process, turns  # noqa: F401 (they fill the lists)
from conformance.bridge.rules.registry import BRIDGE_RULES, Rule
from conformance.bridge.stage import Stage
from conformance.results import Result
from conformance.transcripts.audit import malformed_frames
from conformance.transcripts.transcript import AdapterName, Transcript
from harness.errors import BridgeError, HarnessError

RULES = sorted(BRIDGE_RULES, key=lambda rule: rule.ids)


async def check_rule(stage: Stage, case_id: str, rule: Rule, adapter: AdapterName) -> Result:
    result = Result(id=case_id, title=rule.title, status="pass")
    if rule.adapter not in (None, adapter):
        return replace(result, status="not-applicable", detail=f"It can be provoked only through {rule.adapter}.")
    drill = DRILLS[adapter](stage)
    async with drill.prepared():
        try:
            await rule.check(drill)
            for breach in malformed_frames(Transcript("", drill.header, drill.lines)):
                raise Unmet(f"{breach.rule}: {breach.problem}", breach.diff)
        except (HarnessError, TimeoutError, LookupError) as error:
            detail = str(error) if isinstance(error, HarnessError) else f"The bridge left something out: {error!r}"
            if stage.command and not rule.binds_everyone:
                return replace(result, status="not-applicable", detail=f"Not asked of other bridges. {detail}")
            messages = [line.as_message() for line in drill.lines]
            diff = error.diff if isinstance(error, Unmet) else ""
            return replace(
                result, status="fail", detail=detail, diff=diff, messages=messages, stderr=await drill.stderr()
            )
    return result


async def identify(stage: Stage) -> AdapterName:
    """Launch the bridge as for ACP. One for Deep Agents ignores the extra flags, and says what it is (BR-08)."""
    drill = AcpDrill(stage)
    async with drill.prepared():
        try:
            await drill.launch()
        except BridgeError as error:
            raise BridgeError(f"{error}\n{await drill.stderr()}".strip()) from None
        async for _ in drill.looks():
            if meta := await drill.sandbox.read_text(f"{drill.state_dir}/bridge-meta.json"):
                return "deepagents" if '"deepagents"' in meta else "acp"
    return "acp"
