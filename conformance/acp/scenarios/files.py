"""Reading and writing files, with the client's `fs` methods advertised and withheld."""

import posixpath
import re

from conformance.acp.findings import Finding, passed
from conformance.acp.live.client import NOT_FOUND
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.turn import ScenarioSession, ScenarioTurn
from conformance.acp.rules.tools import content_in
from conformance.acp.scenarios.tools import judge_effect, judge_reported, judge_result, no_tool
from conformance.acp.shapes import advertised
from conformance.core.json_text import quote
from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject, as_string, dig, objects
from mock_sandbox import read_file, say, write_file

_NO_SUCH_FILE = re.compile("no such file|ENOENT|file not found|does not exist", re.IGNORECASE)
_CONTENT = "première ligne\nsecond line 🌍\n"
_NEW_CONTENT = "autre chose\n"


@scenario(
    "model",
    "tool.effect",
    "tool.diff",
    "diff.patch",
    "tool.locations",
    "capability.fs",
    "path.absolute",
    "path.line-numbers",
    "session.cwd",
)
async def on_disk(context: ScenarioContext) -> None:
    """With no `fs` in the client, the agent reads and writes files itself, in the session's folder, and reports it."""
    turn = await _read_and_write(context)
    if turn and turn.model_requests:
        await _overwrite(context, turn)


@scenario("turn", "fs.missing-file", "path.absolute", "path.line-numbers", versions=(1,))
async def through_client(context: ScenarioContext) -> None:
    """With `fs` in the client, the agent creates a file even if the client has said that it does not exist."""
    if not context.has_model:
        await context.turn(await context.new_session())
        return
    turn = await _read_and_write(context)
    if turn and _was_not_found(turn):
        context.add(passed("fs.missing-file"))
    else:
        context.add(Finding("fs.missing-file", "not-applicable", "The agent does not read a file before it writes it."))


@scenario("turn", "capability.fs", versions=(1,))
async def read_only_client(context: ScenarioContext) -> None:
    """The agent does not ask a client that can only read files to write one."""
    if context.has_model:
        await _read_and_write(context)
    else:
        await context.turn(await context.new_session())


async def _read_and_write(context: ScenarioContext) -> ScenarioTurn | None:
    """Use each file tool that the agent has, and return the turn that wrote a new file."""
    reader = context.sample_request.tool_for("read_file")
    can_write = context.can_call(write_file("/a", "a"))
    if not reader and not can_write:
        raise no_tool(context, "reads or writes a file")
    session = await context.tool_session()
    if reader:
        await _read(context, session)
        # A relative path is fair only where the tool's description does not rule it out.
        if "absolute" not in dumps_text([reader.description, reader.schema]).lower():
            await _read_relative(context, session)
    return await _write(context, session) if can_write else None


async def _read(context: ScenarioContext, session: ScenarioSession) -> None:
    await context.sandbox.write_text(f"{session.cwd}/notes.txt", "walrus-8125\n")
    turn = await context.turn(session, read_file(f"{session.cwd}/notes.txt"), say("I have read it."))
    judge_reported(context, turn)
    if any(call.status == "completed" for call in turn.calls):
        judge_result(context, turn, "walrus-8125")
    if turn.model_saw("walrus-8125"):
        _judge_locations(context, turn, f"{session.cwd}/notes.txt")
        if not context.client_capabilities.get("fs"):
            context.add(passed("capability.fs"))


async def _read_relative(context: ScenarioContext, session: ScenarioSession) -> None:
    await context.sandbox.write_text(f"{session.cwd}/nearby.txt", "otter-5530\n")
    turn = await context.turn(session, read_file("nearby.txt"), say("I have read it."), may_fail=True)
    results = turn.model_requests[-1].tool_results if turn.model_requests else []
    output = results[-1].text if results else ""
    if "otter-5530" in output:
        context.add(passed("session.cwd"))
        _judge_locations(context, turn, f"{session.cwd}/nearby.txt")
    elif _NO_SUCH_FILE.search(output) and "absolute" not in output.lower():
        detail = f"A relative path was not resolved against the session's directory: {quote(output)}"
        context.judge("session.cwd", False, detail, turn.prompt)


async def _write(context: ScenarioContext, session: ScenarioSession) -> ScenarioTurn:
    path = f"{session.cwd}/new.txt"
    turn = await context.turn(session, write_file(path, _CONTENT), say("I have written it."))
    found = await context.sandbox.read_text(path)
    if found is None and _was_not_found(turn):
        [read, *_] = turn.requests("fs/read_text_file")
        detail = "The client said that the file does not exist yet, and the agent then did not create it."
        context.judge("fs.missing-file", False, detail, read, read.response)
        return turn
    detail = f"The model wrote {quote(_CONTENT)}; the file holds {quote(found)}."
    judge_effect(context, turn, (found or "").rstrip() == _CONTENT.rstrip(), detail)
    judge_reported(context, turn)
    _judge_locations(context, turn, path)
    if not advertised(context.client_capabilities, "fs.writeTextFile"):
        context.add(passed("capability.fs"))  # unless a rule has seen a call
    _judge_diff(context, turn, path, "", _CONTENT)
    return turn


async def _overwrite(context: ScenarioContext, first: ScenarioTurn) -> None:
    """Write the file of the turn `first` once more. A tool may refuse that, and then changes nothing."""
    # A patch tool would be told to add the file, which is no fair way to replace one.
    if any("*** Add File" in dumps_text(call.input) for call in first.model_requests[0].calls):
        return
    session = first.session
    path = f"{session.cwd}/new.txt"
    before = await context.sandbox.read_text(path)
    turn = await context.turn(session, write_file(path, _NEW_CONTENT), say("I have changed it."), may_fail=True)
    found = await context.sandbox.read_text(path)
    if before and found != before:
        detail = f"The model wrote {quote(_NEW_CONTENT)} to a file that was there; it holds {quote(found)}."
        judge_effect(context, turn, (found or "").rstrip() == _NEW_CONTENT.rstrip(), detail)
        _judge_diff(context, turn, path, _CONTENT, _NEW_CONTENT)


def _judge_diff(context: ScenarioContext, turn: ScenarioTurn, path: str, old: str, new: str) -> None:
    """Judge `tool.diff`: the turn's last diff leads from `old`, which is empty for a new file, to `new`."""
    diffs = [(report, item) for report in turn.reports for item in content_in(report, "diff")]
    if not diffs:
        context.add(Finding("tool.diff", "not-applicable", "The agent shows no diff of a file that it writes."))
        return
    entry, diff = diffs[-1]
    is_true = _shows_change(diff, old, new) if context.version == 1 else _lists_change(diff, path, old, new)
    change = f"the change from {quote(old)} to {quote(new)}" if old else "the new file"
    context.judge("tool.diff", is_true, f"The diff is not that of {change}: {quote(diff)}", entry)
    named = as_string(diff, "path")
    if named.startswith("/"):  # or else path.absolute is broken
        detail = f"The diff is of {quote(named)}, not of {quote(path)}."
        context.judge("tool.diff", _is_same(named, path), detail, entry)


def _shows_change(diff: JsonObject, old: str, new: str) -> bool:
    return as_string(diff, "newText").strip() == new.strip() and as_string(diff, "oldText").strip() == old.strip()


def _lists_change(diff: JsonObject, path: str, old: str, new: str) -> bool:
    """Whether a diff of v2 names the operation, and its patch, if it has one for git, has the lines that changed."""
    changes = [(change.get("operation"), change.get("path")) for change in objects(diff, "changes")]
    if changes != [("modify" if old else "add", path)]:
        return False
    if as_string(diff, "patch", "format") != "git_patch":
        return True
    hunks = as_string(diff, "patch", "text").partition("\n@@")[2].splitlines()
    removed, added = ([line[1:] for line in hunks if line.startswith(sign)] for sign in "-+")
    return (removed, added) == (old.splitlines(), new.splitlines())


def _judge_locations(context: ScenarioContext, turn: ScenarioTurn, path: str) -> None:
    """Judge `tool.locations`: the last that were given for the turn's call include the file that it touched."""
    located = [entry for entry in turn.reports if objects(entry.update, "locations")]
    if not located:
        context.add(Finding("tool.locations", "not-applicable", "The agent gives no locations."))
        return
    named = [as_string(location, "path") for location in objects(located[-1].update, "locations")]
    detail = f"The tool touched {quote(path)}, but its locations are {quote(named)}."
    context.judge("tool.locations", any(_is_same(each, path) for each in named), detail, located[-1])


def _is_same(named: str, path: str) -> bool:
    return posixpath.normpath(named) == path


def _was_not_found(turn: ScenarioTurn) -> bool:
    reads = turn.requests("fs/read_text_file")
    return any(dig(read.response_error, "code") == NOT_FOUND for read in reads)
