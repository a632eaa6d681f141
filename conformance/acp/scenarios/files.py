"""Reading and writing files, with the client's `fs` methods offered and withheld."""

from conformance.acp.findings import Finding, kept
from conformance.acp.live.client import NOT_FOUND
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scheduler import scenario
from conformance.acp.live.turn import ScenarioSession, ScenarioTurn
from conformance.acp.scenarios.tools import can, judge_effect, judge_reported, judge_result, no_tool
from conformance.core.json_text import quote
from harness._util.codec import dumps_text
from harness._util.json_values import as_string, dig, objects
from mock_sandbox import read_file, say, write_file

_CONTENT = "première ligne\nsecond line 🌍\n"


@scenario("model", "tool.effect", "tool.diff", "capability.fs", "path.absolute", "path.line-numbers", "session.cwd")
async def on_disk(scene: ScenarioContext) -> None:
    await _read_and_write(scene)


@scenario("turn", "fs.missing-file", "path.absolute", "path.line-numbers")
async def through_client(scene: ScenarioContext) -> None:
    if not scene.survey.request:
        await scene.turn(await scene.new_session())
    elif not (turn := await _read_and_write(scene)) or not _was_not_found(turn):
        scene.add(Finding("fs.missing-file", "not-applicable", "The agent does not read a file before it writes it."))
    else:
        scene.add(kept("fs.missing-file"))


@scenario("turn", "capability.fs")
async def read_only_client(scene: ScenarioContext) -> None:
    await (_read_and_write(scene) if scene.survey.request else scene.turn(await scene.new_session()))


async def _read_and_write(scene: ScenarioContext) -> ScenarioTurn | None:
    """Returns the turn that wrote a new file."""
    reader, can_write = scene.offer.tool_for("read_file"), can(scene, write_file("/a", "a"))
    if not reader and not can_write:
        raise no_tool(scene, "reads or writes a file")
    session = await scene.working_session()
    if reader:
        await _read(scene, session)
        # A relative path is fair only where the tool's description does not rule it out.
        if "absolute" not in dumps_text([reader.description, reader.schema]).lower():
            await _read_relative(scene, session)
    return await _write(scene, session) if can_write else None


async def _read(scene: ScenarioContext, session: ScenarioSession) -> None:
    await scene.box.write_text(f"{session.cwd}/notes.txt", "walrus-8125\n")
    turn = await scene.turn(session, read_file(f"{session.cwd}/notes.txt"), say("I have read it."))
    judge_reported(scene, turn)
    if any(call.status == "completed" for call in turn.calls):
        judge_result(scene, turn, "walrus-8125")


async def _read_relative(scene: ScenarioContext, session: ScenarioSession) -> None:
    await scene.box.write_text(f"{session.cwd}/nearby.txt", "otter-5530\n")
    turn = await scene.turn(session, read_file("nearby.txt"), say("I have read it."), may_fail=True)
    results = (
        " ".join(result.text for result in turn.script.requests[-1].tool_results[-1:]) if turn.script.requests else ""
    )
    if "otter-5530" in results:
        scene.add(kept("session.cwd"))
    elif "no such file" in results.lower() and "absolute" not in results.lower():
        detail = f"A relative path was not resolved against the session's directory: {quote(results)}"
        scene.judge("session.cwd", False, detail, turn.prompt)


async def _write(scene: ScenarioContext, session: ScenarioSession) -> ScenarioTurn:
    path = f"{session.cwd}/new.txt"
    turn = await scene.turn(session, write_file(path, _CONTENT), say("I have written it."))
    found = await scene.box.read_text(path)
    if found is None and _was_not_found(turn):
        [read, *_] = turn.requests("fs/read_text_file")
        detail = "The client said that the file does not exist yet, and the agent then did not create it."
        scene.judge("fs.missing-file", False, detail, read, read.response)
        return turn
    detail = f"The model wrote {quote(_CONTENT)}; the file holds {quote(found)}."
    judge_effect(scene, turn, (found or "").rstrip() == _CONTENT.rstrip(), detail)
    judge_reported(scene, turn)
    reports = [entry for call in turn.calls for entry in call.reports]
    diffs = [
        (entry, item) for entry in reports for item in objects(entry.update, "content") if item.get("type") == "diff"
    ]
    for entry, diff in diffs[-1:]:
        is_true = as_string(diff, "newText").strip() == _CONTENT.strip() and not as_string(diff, "oldText").strip()
        scene.judge("tool.diff", is_true, f"The diff is not that of the new file: {quote(diff)}", entry)
    return turn


def _was_not_found(turn: ScenarioTurn) -> bool:
    reads = turn.requests("fs/read_text_file")
    return any(read.response and dig(read.response.error, "code") == NOT_FOUND for read in reads)
